//! The Landlock ruleset: the file allowlist, and as much else as the ABI goes to.
//!
//! The caller makes it and adds most rules, while the warden builds the rest of the jail. The child adds the places that
//! only it can open, and waits for the caller before it applies the whole.

use super::{KernelLayers, handle, handle_at};
use crate::error::Step;
use crate::{Error, Launch, Mode, Policy};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

/// The newest ABI that the rules below were written against.
const NEWEST: u8 = 10;
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The ABI to use, or 0 for none.
pub fn abi(mode: &Mode) -> u8 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no attributes and only returns a number.
    let kernel = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0, ASK_VERSION) };
    (kernel.clamp(0, NEWEST.into()) as u8).min(mode.landlock_abi.unwrap_or(NEWEST))
}

/// A ruleset that grants nothing yet. None if the child is not confined, or cannot be.
pub fn new_ruleset(launch: &Launch) -> Result<Option<OwnedFd>, Error> {
    let (Some(policy), abi @ 1..) = (&launch.policy, abi(&launch.mode)) else { return Ok(None) };
    let kernel = KernelLayers::new(abi, !launch.mode.no_namespaces, policy);
    deny_all(ABI::from(i32::from(kernel.abi)), kernel).map(Into::into).step("create the Landlock ruleset")
}

/// The caller's part.
pub fn add_rules(ruleset: &OwnedFd, launch: &Launch) -> Result<(), Error> {
    let rules = Rules::new(ruleset, abi(&launch.mode));
    launch.policy.iter().try_for_each(|policy| rules.grant(policy, |path| !only_in_jail(policy, path)))
}

/// The child's part. It may write the `private` places.
pub fn add_own_rules(ruleset: &OwnedFd, policy: &Policy, private: &[PathBuf], abi: u8) -> Result<(), Error> {
    let rules = Rules::new(ruleset, abi);
    rules.grant(policy, |path| only_in_jail(policy, path))?;
    private.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new)).try_for_each(|it| rules.allow(it, rules.write()))
}

/// Whether a path may lead to other files in the child's mounts than in the caller's.
fn only_in_jail(policy: &Policy, path: &Path) -> bool {
    policy.stand_in.is_some() || path.starts_with("/proc")
}

fn deny_all(abi: ABI, kernel: KernelLayers) -> Result<RulesetCreated, landlock::RulesetError> {
    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi))?;
    // The broker makes the child's connections, so the child itself needs no port at all.
    if kernel.brokered_network() && abi >= ABI::V4 {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    ruleset.create()
}

/// Binds this thread, for the rest of its life, by a ruleset.
pub fn adopt(ruleset: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    super::checked(result).map(drop).map_err(super::notify::errno)
}

/// Lets this thread, for the rest of its life, make sockets beneath `folder` and nowhere else.
pub fn only_sockets_in(folder: &OwnedFd) -> Result<(), Errno> {
    let restrict = || {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(AccessFs::MakeSock)?.create()?;
        ruleset.add_rule(PathBeneath::new(folder, AccessFs::MakeSock))?.restrict_self()
    };
    restrict().map(drop).map_err(|_| Errno::ACCESS)
}

struct Rules<'a> {
    ruleset: &'a OwnedFd,
    abi: ABI,
}

impl<'a> Rules<'a> {
    fn new(ruleset: &'a OwnedFd, abi: u8) -> Self {
        Self { ruleset, abi: ABI::from(i32::from(abi)) }
    }

    fn write(&self) -> BitFlags<AccessFs> {
        AccessFs::from_all(self.abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix)
    }

    /// Adds those of the policy's paths that are `wanted`.
    fn grant(&self, policy: &Policy, wanted: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let hidden: Vec<_> = policy.hidden.iter().map(PathBuf::as_path).collect();
        policy.read.iter().filter(|path| wanted(path)).try_for_each(|path| self.allow_reading(path, &hidden))?;
        let write = self.write() & !AccessFs::IoctlDev;
        let in_roots = if policy.gated { AccessFs::from_read(self.abi) } else { write };
        (policy.list.iter().map(|path| (path, AccessFs::ReadDir.into())))
            .chain(policy.write.iter().map(|path| (path, in_roots)))
            .chain(policy.scratch().map(|path| (path, write)))
            .chain(policy.sockets.iter().map(|path| (path, AccessFs::ResolveUnix.into())))
            .filter(|(path, _)| wanted(path))
            .try_for_each(|(path, access)| self.allow(path, access))
    }

    /// Landlock has no exceptions, so a folder that holds a hidden path is granted entry by entry.
    fn allow_reading(&self, path: &Path, hidden: &[&Path]) -> Result<(), Error> {
        let below = hidden.iter().filter_map(|inner| Some((inner.strip_prefix(path).ok()?.iter().next()?, *inner)));
        let below: Vec<_> = below.collect();
        if below.is_empty() {
            return self.allow(path, AccessFs::from_read(self.abi));
        }
        let Some(folder) = handle(path)? else { return Ok(()) };
        // What cannot be listed is not granted, which errs on the side of the jail.
        for entry in path.read_dir().into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let hidden: Vec<_> = below.iter().filter(|(first, _)| *first == name).map(|(_, inner)| *inner).collect();
            if let (true, Ok(kind)) = (hidden.is_empty(), entry.file_type()) {
                if let Some(fd) = (!kind.is_symlink()).then(|| handle_at(&folder, name.as_ref())).transpose()?.flatten()
                {
                    self.add(fd, kind.is_dir(), &path, AccessFs::from_read(self.abi))?;
                }
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !hidden.contains(&path.as_path()) {
                self.allow_reading(&path, &hidden)?;
            }
        }
        self.add(folder, true, path, AccessFs::ReadDir.into())
    }

    fn allow(&self, path: &Path, wanted: BitFlags<AccessFs>) -> Result<(), Error> {
        let Some(fd) = handle(path)? else { return Ok(()) };
        match FileType::from_raw_mode(rustix::fs::fstat(&fd).step(format_args!("grant {}", path.display()))?.st_mode) {
            FileType::Symlink => Ok(()),
            kind => self.add(fd, kind.is_dir(), path, wanted),
        }
    }

    fn add(&self, fd: OwnedFd, is_folder: bool, path: &Path, wanted: BitFlags<AccessFs>) -> Result<(), Error> {
        const PATH_BENEATH: u32 = 1;
        #[repr(C, packed)]
        struct Rule(u64, i32);

        let access = wanted & if is_folder { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        if !access.is_empty() {
            let (ruleset, rule) = (self.ruleset.as_raw_fd(), Rule(access.bits(), fd.as_raw_fd()));
            // SAFETY: the kernel reads one rule of this kind. The crate cannot add to a ruleset from another process.
            let added = unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &rule, 0) };
            super::checked(added).step(format_args!("grant {}", path.display()))?;
        }
        Ok(())
    }
}
