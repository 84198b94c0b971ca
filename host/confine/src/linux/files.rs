//! The Landlock ruleset: the file allowlist, and as much else as the ABI goes to.

use super::{KernelLayers, handle, handle_at};
use crate::error::Step;
use crate::{Error, Mode, Policy};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::os::fd::OwnedFd;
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

pub fn ruleset(policy: &Policy, private: &[PathBuf], kernel: KernelLayers) -> Result<RulesetCreated, Error> {
    let abi = ABI::from(i32::from(kernel.abi));
    let mut rules = Rules { ruleset: deny_all(abi, kernel).step("create the Landlock ruleset")?, abi };
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
    let hidden: Vec<_> = policy.hidden.iter().map(PathBuf::as_path).collect();
    for path in &policy.read {
        rules.allow_reading(path, &hidden)?;
    }
    for path in &policy.list {
        rules.allow(path, AccessFs::ReadDir.into())?;
    }
    for path in &policy.write {
        rules.allow(path, if policy.gated { AccessFs::from_read(abi) } else { write & !AccessFs::IoctlDev })?;
    }
    for path in policy.scratch() {
        rules.allow(path, write & !AccessFs::IoctlDev)?;
    }
    for path in private.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new)) {
        rules.allow(path, write)?;
    }
    for path in &policy.sockets {
        rules.allow(path, AccessFs::ResolveUnix.into())?;
    }
    Ok(rules.ruleset)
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

pub fn enforce(ruleset: RulesetCreated) -> Result<(), Error> {
    match ruleset.restrict_self().step("apply Landlock")?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err("the kernel enforced only a part").step("apply Landlock"),
    }
}

/// Binds this thread, for the rest of its life, by a ruleset that another process has built.
pub fn adopt(ruleset: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    let result =
        unsafe { libc::syscall(libc::SYS_landlock_restrict_self, std::os::fd::AsRawFd::as_raw_fd(ruleset), 0) };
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

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// Landlock has no exceptions, so a folder that holds a hidden path is granted entry by entry.
    fn allow_reading(&mut self, path: &Path, hidden: &[&Path]) -> Result<(), Error> {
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
            if hidden.is_empty() && !entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                if let Some(fd) = handle_at(&folder, name.as_ref())? {
                    self.add(fd, &path, AccessFs::from_read(self.abi))?;
                }
            } else if !hidden.is_empty() && !hidden.contains(&path.as_path()) {
                self.allow_reading(&path, &hidden)?;
            }
        }
        self.add(folder, path, AccessFs::ReadDir.into())
    }

    fn allow(&mut self, path: &Path, wanted: BitFlags<AccessFs>) -> Result<(), Error> {
        handle(path)?.map_or(Ok(()), |fd| self.add(fd, path, wanted))
    }

    fn add(&mut self, fd: OwnedFd, path: &Path, wanted: BitFlags<AccessFs>) -> Result<(), Error> {
        let step = format_args!("grant {}", path.display());
        let access = match FileType::from_raw_mode(rustix::fs::fstat(&fd).step(step)?.st_mode) {
            FileType::Symlink => BitFlags::EMPTY,
            FileType::Directory => wanted & AccessFs::from_all(self.abi),
            _ => wanted & AccessFs::from_file(self.abi),
        };
        if !access.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, access)).step(step)?;
        }
        Ok(())
    }
}
