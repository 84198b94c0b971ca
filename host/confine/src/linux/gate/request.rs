//! The calls that change files, and our own copy of their arguments.

use crate::os::notify::Call;
use crate::os::sockets::Address;
use libc::c_long;
use rustix::fs::{OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use std::ffi::OsString;

pub const SYS_FCHMODAT2: c_long = 452;
const LARGEST_XATTR: usize = 64 << 10;

/// The calls that open a file, each with the index of its flags argument.
pub const OPENS: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// Calls that Landlock judges too. They come to the broker only if the child is gated.
#[rustfmt::skip]
pub const NAMING: &[c_long] = &[
    libc::SYS_openat2, libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_symlinkat, libc::SYS_unlinkat, libc::SYS_linkat,
    libc::SYS_renameat, libc::SYS_renameat2, libc::SYS_bind,
    #[cfg(target_arch = "x86_64")] libc::SYS_creat,
    #[cfg(target_arch = "x86_64")] libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")] libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")] libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")] libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")] libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")] libc::SYS_link,
    #[cfg(target_arch = "x86_64")] libc::SYS_rename,
];

/// Calls that Landlock ignores (`truncate` only below ABI 3). The broker makes or refuses each, and never leaves one to
/// the kernel.
#[rustfmt::skip]
pub const SETTING: &[c_long] = &[
    libc::SYS_truncate, libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat,
    libc::SYS_utimensat, libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, libc::SYS_removexattr,
    libc::SYS_lremovexattr, libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")] libc::SYS_utime,
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat,
];

/// A path as the child gave it.
pub struct At {
    /// The child's descriptor that a relative path starts from, or `AT_FDCWD`.
    pub folder: i32,
    /// Empty if the call acts on the descriptor `folder` itself.
    pub path: OsString,
    /// Whether a link at the end is followed.
    pub follow: bool,
}

impl At {
    pub fn has_final_slash(&self) -> bool {
        self.path.as_encoded_bytes().ends_with(b"/")
    }
}

pub enum Request {
    Open { at: At, flags: OFlags, mode: u32, resolve: ResolveFlags },
    Make(At, New),
    Bind(At),
    Remove { at: At, folder: bool },
    Link(At, At),
    Rename(At, At, RenameFlags),
    Set(At, Attribute),
}

pub enum New {
    Folder(u32),
    Node(u32),
    Link(OsString),
}

pub enum Attribute {
    Length(i64),
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
    Extended(OsString, Vec<u8>, XattrFlags),
    NoExtended(OsString),
}

impl Request {
    /// None for a call that changes no file.
    pub fn read(call: &Call) -> Result<Option<Self>, Errno> {
        let mut request = Self::decode(call)?;
        // In a path to an existing file, a final slash makes the kernel follow a link, whatever the flags say.
        if let Some(Self::Link(at, _) | Self::Set(at, _)) = &mut request {
            at.follow |= at.has_final_slash();
        }
        Ok(request)
    }

    fn decode(call: &Call) -> Result<Option<Self>, Errno> {
        use Attribute::{Extended, Length, Mode, NoExtended, Owner, Times};
        const HERE: i32 = libc::AT_FDCWD;
        const NOFOLLOW: i32 = libc::AT_SYMLINK_NOFOLLOW;
        let (int, unsigned) = (|index| call.int(index), |index| call.int(index).cast_unsigned());
        let at = |folder, index, flags: i32| match call.text(index)? {
            _ if flags & !(NOFOLLOW | libc::AT_EMPTY_PATH) != 0 => Err(Errno::INVAL),
            path if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 => Err(Errno::NOENT),
            path => Ok(At { folder, path, follow: flags & NOFOLLOW == 0 }),
        };
        let name = |folder, index| at(folder, index, NOFOLLOW);
        let descriptor = || match int(0) {
            ..0 => Err(Errno::BADF),
            folder => Ok(At { folder, path: OsString::new(), follow: true }),
        };
        let timed = |flags| if call.long(1) == 0 { descriptor() } else { at(int(0), 1, flags) };
        let open = |folder, index, flags: i32, mode: u32, resolve| {
            let flags = OFlags::from_bits_retain(flags.cast_unsigned());
            let stops = flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
            let writes = flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC);
            let at =
                (writes && !flags.contains(OFlags::PATH)).then(|| at(folder, index, if stops { NOFOLLOW } else { 0 }));
            Ok(at.transpose()?.map(|at| Self::Open { at, flags, mode, resolve }))
        };
        let extended = || match usize::try_from(call.long(3)) {
            Ok(length @ ..=LARGEST_XATTR) => {
                Ok(Extended(call.text(1)?, call.bytes(2, length)?, XattrFlags::from_bits_retain(unsigned(4))))
            }
            _ => Err(Errno::TOOBIG),
        };
        let plain = ResolveFlags::empty();

        Ok(Some(match call.number() {
            libc::SYS_openat => return open(int(0), 1, int(2), unsigned(3), plain),
            libc::SYS_openat2 => {
                let [flags, mode, resolve] = words(call, 2)?;
                return open(int(0), 1, flags as i32, mode as u32, ResolveFlags::from_bits_retain(resolve as u64));
            }
            libc::SYS_mkdirat => Self::Make(name(int(0), 1)?, New::Folder(unsigned(2))),
            libc::SYS_mknodat => Self::Make(name(int(0), 1)?, New::Node(unsigned(2))),
            libc::SYS_symlinkat => Self::Make(name(int(1), 2)?, New::Link(call.text(0)?)),
            libc::SYS_bind => match Address::of(call) {
                Ok(Address::Path(path)) => Self::Bind(At { folder: HERE, path: path.into(), follow: false }),
                _ => return Ok(None),
            },
            libc::SYS_unlinkat if int(2) & !libc::AT_REMOVEDIR != 0 => return Err(Errno::INVAL),
            libc::SYS_unlinkat => Self::Remove { at: name(int(0), 1)?, folder: int(2) != 0 },
            libc::SYS_linkat => {
                let follow = if int(4) & libc::AT_SYMLINK_FOLLOW == 0 { NOFOLLOW } else { 0 };
                Self::Link(at(int(0), 1, int(4) & !libc::AT_SYMLINK_FOLLOW | follow)?, name(int(2), 3)?)
            }
            libc::SYS_renameat => Self::Rename(name(int(0), 1)?, name(int(2), 3)?, RenameFlags::empty()),
            libc::SYS_renameat2 => {
                Self::Rename(name(int(0), 1)?, name(int(2), 3)?, RenameFlags::from_bits_retain(unsigned(4)))
            }
            libc::SYS_truncate => Self::Set(at(HERE, 0, 0)?, Length(call.long(1))),
            libc::SYS_fchmod => Self::Set(descriptor()?, Mode(unsigned(1))),
            libc::SYS_fchmodat => Self::Set(at(int(0), 1, 0)?, Mode(unsigned(2))),
            SYS_FCHMODAT2 => Self::Set(at(int(0), 1, int(3))?, Mode(unsigned(2))),
            libc::SYS_fchown => Self::Set(descriptor()?, Owner(unsigned(1), unsigned(2))),
            libc::SYS_fchownat => Self::Set(at(int(0), 1, int(4))?, Owner(unsigned(2), unsigned(3))),
            libc::SYS_utimensat => Self::Set(timed(int(3))?, Times(times(call, 2, 1)?)),
            libc::SYS_setxattr => Self::Set(at(HERE, 0, 0)?, extended()?),
            libc::SYS_lsetxattr => Self::Set(name(HERE, 0)?, extended()?),
            libc::SYS_fsetxattr => Self::Set(descriptor()?, extended()?),
            libc::SYS_removexattr => Self::Set(at(HERE, 0, 0)?, NoExtended(call.text(1)?)),
            libc::SYS_lremovexattr => Self::Set(name(HERE, 0)?, NoExtended(call.text(1)?)),
            libc::SYS_fremovexattr => Self::Set(descriptor()?, NoExtended(call.text(1)?)),
            // Newer architectures have only the calls above.
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => return open(HERE, 0, int(1), unsigned(2), plain),
                libc::SYS_creat => {
                    return open(HERE, 0, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, unsigned(1), plain);
                }
                libc::SYS_mkdir => Self::Make(name(HERE, 0)?, New::Folder(unsigned(1))),
                libc::SYS_mknod => Self::Make(name(HERE, 0)?, New::Node(unsigned(1))),
                libc::SYS_symlink => Self::Make(name(HERE, 1)?, New::Link(call.text(0)?)),
                libc::SYS_unlink => Self::Remove { at: name(HERE, 0)?, folder: false },
                libc::SYS_rmdir => Self::Remove { at: name(HERE, 0)?, folder: true },
                libc::SYS_link => Self::Link(name(HERE, 0)?, name(HERE, 1)?),
                libc::SYS_rename => Self::Rename(name(HERE, 0)?, name(HERE, 1)?, RenameFlags::empty()),
                libc::SYS_chmod => Self::Set(at(HERE, 0, 0)?, Mode(unsigned(1))),
                libc::SYS_chown => Self::Set(at(HERE, 0, 0)?, Owner(unsigned(1), unsigned(2))),
                libc::SYS_lchown => Self::Set(name(HERE, 0)?, Owner(unsigned(1), unsigned(2))),
                libc::SYS_utime if call.long(1) != 0 => {
                    let [accessed, modified] = words(call, 1)?;
                    Self::Set(at(HERE, 0, 0)?, Times(timestamps([accessed, 0, modified, 0])))
                }
                libc::SYS_utime | libc::SYS_utimes => Self::Set(at(HERE, 0, 0)?, Times(times(call, 1, 1000)?)),
                libc::SYS_futimesat => Self::Set(timed(0)?, Times(times(call, 2, 1000)?)),
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        }))
    }
}

/// Whether Landlock would stop this call if it led outside the grants, whatever the child's memory holds by then.
pub fn landlock_judges(call: &Call, abi: u8) -> bool {
    // Below ABI 3, Landlock lets a read-only open with `O_TRUNC` empty the file.
    let only_truncates = |flags: i32| {
        let opens_no_old_file =
            flags & (libc::O_DIRECTORY | libc::O_PATH) != 0 || !flags & (libc::O_CREAT | libc::O_EXCL) == 0;
        flags & libc::O_TRUNC != 0 && !matches!(flags & libc::O_ACCMODE, 1 | 2) && !opens_no_old_file
    };
    match OPENS.iter().find(|(number, _)| *number == call.number()) {
        Some((_, flags)) => abi >= 3 || !only_truncates(call.int(usize::from(*flags))),
        None => NAMING.contains(&call.number()),
    }
}

pub fn words<const N: usize>(call: &Call, index: usize) -> Result<[i64; N], Errno> {
    let bytes = call.bytes(index, N * 8)?;
    Ok(std::array::from_fn(|at| i64::from_ne_bytes(bytes.as_chunks().0[at])))
}

/// Reads two times, each as seconds and a fraction counted in `unit` nanoseconds. A null pointer means now.
fn times(call: &Call, index: usize, unit: i64) -> Result<Timestamps, Errno> {
    if call.long(index) == 0 {
        return Ok(timestamps([0, libc::UTIME_NOW, 0, libc::UTIME_NOW]));
    }
    let [accessed, part, modified, other] = words(call, index)?;
    Ok(timestamps([accessed, part.saturating_mul(unit), modified, other.saturating_mul(unit)]))
}

fn timestamps([accessed, part, modified, other]: [i64; 4]) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: accessed, tv_nsec: part },
        last_modification: Timespec { tv_sec: modified, tv_nsec: other },
    }
}
