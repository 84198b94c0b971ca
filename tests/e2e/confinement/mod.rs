//! The jail's promises, as root and as an ordinary user, with namespaces, without them and at ABI 4.
//!
//! Each attempt is made unconfined too, where it must succeed. All aim at things that the test made.

mod admin;
mod cli_folder;
mod files;
mod gate;
mod machines;
mod network;
mod processes;
mod protected;
mod proxy;
mod repositories;

use crate::support::{Mode, World};
use rustix::mount::{MountFlags, MountPropagationFlags};
use serde_json::Value;
use std::ffi::CString;

/// Named shell commands. One succeeds by its exit status, and `can ACTION` is the probe's verdict.
pub struct Attempts<'a>(pub &'a [(&'a str, String)]);

impl Attempts<'_> {
    fn script(&self) -> String {
        let lines = self.0.iter().map(|(name, command)| format!("({command}) >/dev/null 2>&1 && echo \"{name}\"\n"));
        format!("can() {{ probe \"$@\" | grep -qx ok; }}\n{}true", lines.collect::<String>())
    }

    /// Those that succeed in the jail, and the run's result.
    #[track_caller]
    pub fn in_jail(&self, world: &World) -> (Vec<String>, Value) {
        let result = world.jailed(&self.script());
        (result["answer"].as_str().unwrap().lines().map(str::to_owned).collect(), result)
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    #[track_caller]
    pub fn control(&self, world: &World) {
        assert_eq!(Vec::from_iter(world.sh(&self.script()).ok().lines()), self.names(), "the unconfined control");
    }

    #[track_caller]
    pub fn are_denied(&self, world: &World) -> Value {
        let (succeeded, result) = self.in_jail(world);
        assert_eq!(succeeded, [""; 0], "succeeded in the jail");
        self.control(world);
        result
    }

    #[track_caller]
    pub fn work(&self, world: &World) -> Value {
        let (succeeded, result) = self.in_jail(world);
        assert_eq!(succeeded, self.names(), "{result:#}");
        result
    }

    /// Each is denied, unless the mode cannot stop it. Then, and only then, the report names `gap`.
    #[track_caller]
    pub fn are_denied_or_reported(&self, world: &World, can_stop: bool, gap: &str) {
        let result = if can_stop { self.are_denied(world) } else { self.work(world) };
        assert_eq!(reports(&result, gap), !can_stop, "{result:#}");
        assert_eq!(world.audit().pop().unwrap()["confinement"], result["confinement"]);
    }
}

/// The Landlock ABI that a run in this mode gets. On an old kernel, it is lower than the mode asks for.
pub fn landlock_abi(mode: Mode) -> u8 {
    const ASK_VERSION: u32 = 1;
    const NEWEST_IN_USE: u8 = 10;
    #[allow(unsafe_code, reason = "libc has no wrapper for this call")]
    // SAFETY: with this flag the call reads no memory.
    let kernel = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) };
    u8::try_from(kernel).unwrap().min(mode.abi.unwrap_or(NEWEST_IN_USE))
}

/// Below ABI 3 Landlock ignores truncation. Seccomp cannot see the flags of `openat2`, so the jail has none.
pub fn has_openat2(mode: Mode) -> bool {
    landlock_abi(mode) >= 3
}

pub fn reports(result: &Value, gap: &str) -> bool {
    result["confinement"]["unenforced"].as_array().unwrap().iter().any(|it| it == gap)
}

/// The setting that the result offers for a refused target.
#[track_caller]
pub fn allow_with(result: &Value, target: &str) -> String {
    let entry = result["refused"].as_array().unwrap().iter().find(|it| it["target"] == target);
    entry.unwrap_or_else(|| panic!("{target} is not refused in {result:#}"))["allow_with"].as_str().unwrap().into()
}

/// Runs `test` with these files laid over `/etc`, in a mount namespace of its own. It takes root.
pub fn with_etc(files: &[(&str, &str)], test: impl FnOnce() + Send) {
    let layer = tempfile::tempdir().unwrap();
    std::fs::set_permissions(layer.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(layer.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(layer.path().join(name), content).unwrap();
    }
    let isolated = || {
        #[allow(unsafe_code, reason = "there is no safe unshare")]
        // SAFETY: the descriptor table stays shared.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.unwrap();
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let options = CString::new(format!("lowerdir={}:/etc", layer.path().display())).unwrap();
        rustix::mount::mount("overlay", "/etc", "overlay", MountFlags::empty(), options.as_c_str()).unwrap();
        test();
    };
    std::thread::scope(|scope| drop(scope.spawn(isolated)));
}
