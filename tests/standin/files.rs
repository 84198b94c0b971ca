//! File operations that a shell cannot make, a seeded series of them, and races. All stay in folders that a test made.

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

fn for_reading(path: &str) -> Result<OwnedFd, Errno> {
    fs::open(path, OFlags::RDONLY, Mode::empty())
}

fn times(seconds: i64) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}

/// None for an action that is not about files.
pub fn attempt(action: &[&str]) -> Option<io::Result<()>> {
    let (write, mode) = (OFlags::WRONLY | OFlags::CREATE, Mode::from_raw_mode(0o666));
    let done = match *action {
        ["fchmod", path] => for_reading(path).and_then(|file| fs::fchmod(file, mode)),
        ["futimens", path] => for_reading(path).and_then(|file| fs::futimens(file, &times(1000))),
        ["xattr", path] => fs::setxattr(path, "user.test", b"x", XattrFlags::empty()),
        ["chattr", path] => for_reading(path)
            .and_then(|file| fs::ioctl_setflags(&file, fs::ioctl_getflags(&file)? | fs::IFlags::NODUMP)),
        ["read-and-truncate", path] => fs::open(path, OFlags::RDONLY | OFlags::TRUNC, Mode::empty()).map(drop),
        ["openat2", path] => fs::openat2(CWD, path, write, mode, fs::ResolveFlags::BENEATH).map(drop),
        ["exchange", one, other] => fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE),
        ["rename", from, to] => fs::rename(from, to),
        ["name-unnamed", path] => fs::open(".", OFlags::WRONLY | OFlags::TMPFILE, mode).and_then(|file| {
            fs::linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)
        }),
        ["bound-name", path] => {
            let name = std::os::unix::net::UnixListener::bind(path).and_then(|listener| listener.local_addr());
            return Some(name.map(|name| assert_eq!(name.as_pathname(), Some(path.as_ref()))));
        }
        ["random", seed, count] => random(seed.parse().unwrap(), count.parse().unwrap()),
        ["race-paths", outside] => race_paths(outside),
        ["change-folders"] => change_folders(),
        ["race-parents"] => race_parents(),
        _ => return None,
    };
    Some(done.map_err(Into::into))
}

/// Prints each operation with its result. The same seed gives the same operations.
fn random(seed: u64, count: usize) -> Result<(), Errno> {
    let (mut dice, mut open) = (fastrand::Rng::with_seed(seed), Vec::<OwnedFd>::new());
    let folder = fs::open("a", OFlags::PATH, Mode::empty())?;
    let path = |dice: &mut fastrand::Rng| {
        let parts: Vec<_> =
            (0..[1, 1, 2, 2, 2, 3][dice.usize(..6)]).map(|_| NAMES[dice.usize(..NAMES.len())]).collect();
        let ending = ["/", "/.", "/../e"].get(dice.usize(..30)).copied().unwrap_or_default();
        format!("{}{ending}", parts.join(["/", "/", "/", "//", "/./"][dice.usize(..5)]))
    };
    for number in 0..count {
        let (one, other, choice) = (path(&mut dice), path(&mut dice), dice.usize(..22));
        let at = if dice.u8(..5) == 0 { std::os::fd::AsFd::as_fd(&folder) } else { CWD };
        let mode = Mode::from_raw_mode([0o777, 0o755, 0o750, 0o700, 0o555][dice.usize(..5)]);
        let held = dice.usize(..4);
        let result = match choice {
            0..=4 => {
                let some =
                    [OFlags::CREATE, OFlags::CREATE, OFlags::TRUNC, OFlags::APPEND, OFlags::EXCL, OFlags::NOFOLLOW];
                let flags = some.into_iter().filter(|_| dice.u8(..5) < 2).collect::<OFlags>();
                let access = [OFlags::WRONLY, OFlags::WRONLY, OFlags::RDWR, OFlags::RDONLY][dice.usize(..4)];
                fs::openat(at, &one, flags | access | OFlags::NONBLOCK, mode).and_then(|file| {
                    let written = if FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file() {
                        rustix::io::write(&file, format!("line {number}\n").as_bytes()).map(drop)
                    } else {
                        Ok(())
                    };
                    open.insert(0, file);
                    open.truncate(3);
                    written
                })
            }
            5..=7 => fs::mkdirat(at, &one, mode),
            8..=9 => fs::unlinkat(at, &one, AtFlags::empty()),
            10 => fs::unlinkat(at, &one, AtFlags::REMOVEDIR),
            11..=13 => {
                let flags =
                    [RenameFlags::empty(), RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE][held];
                fs::renameat_with(at, &one, CWD, &other, flags)
            }
            14 => fs::linkat(at, &one, CWD, &other, if held == 0 { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() }),
            15 => fs::symlinkat(other.replace("/..", ""), at, &one),
            16 => fs::chmodat(at, &one, mode, AtFlags::empty()),
            17 => super::probe::truncate(&one, held * 3),
            18 => fs::utimensat(
                at,
                &one,
                &times(1000),
                if held == 0 { AtFlags::SYMLINK_NOFOLLOW } else { AtFlags::empty() },
            ),
            19 if held == 0 => fs::mknodat(at, &one, FileType::Fifo, mode, 0),
            19 => fs::setxattr(&one, "user.test", b"x", XattrFlags::empty()),
            20 => open
                .get(held)
                .map_or(Ok(()), |file| rustix::io::write(file, b"later\n").and_then(|_| fs::fchmod(file, mode))),
            _ => {
                rustix::process::umask(Mode::from_raw_mode([0o022, 0o077, 0o002, 0][held]));
                Ok(())
            }
        };
        println!("{number}: {choice} {one} {other} {:?}", result.map_err(Errno::raw_os_error));
    }
    Ok(())
}

/// Writes through a name while other threads swap what the name, its folder and the very path in memory stand for.
fn race_paths(outside: &str) -> Result<(), Errno> {
    let (stop, path) = (AtomicBool::new(false), b"harmless1\0".map(AtomicU8::new));
    let until_stopped = |work: &dyn Fn()| {
        while !stop.load(Ordering::Relaxed) {
            work();
        }
    };
    let relink = |name: &str, target: &str| {
        let _ = fs::symlink(target, format!("{name}.new")).and_then(|()| fs::rename(format!("{name}.new"), name));
    };
    let plant = |name: &str| drop(std::fs::write(name, "bad"));
    fs::mkdir("plain", Mode::RWXU)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            until_stopped(&|| {
                ["harmless", ".mcp.json", &format!("{outside}/tasks.json")].iter().for_each(|to| relink("link", to))
            })
        });
        scope.spawn(|| until_stopped(&|| ["plain", ".vscode", outside].iter().for_each(|to| relink("folder", to))));
        scope.spawn(|| {
            until_stopped(&|| {
                let _ =
                    (fs::mkdir("moving", Mode::RWXU), fs::rename("moving", ".zed"), fs::unlink("moving/tasks.json"));
            })
        });
        scope.spawn(|| {
            until_stopped(&|| {
                for name in [b"harmless1", b".mcp.json"] {
                    path.iter().zip(name).for_each(|(byte, value)| byte.store(*value, Ordering::Relaxed));
                }
            })
        });
        for _ in 0..400 {
            ["link", "folder/tasks.json", "moving/tasks.json"].into_iter().for_each(plant);
            let _ = fs::chmod("folder/kept", Mode::from_raw_mode(0o666));
            let _ = super::probe::create(path.as_ptr() as usize);
        }
        stop.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// Makes a file here, and at once another after entering a folder: by descriptor, by path, and from a second thread.
fn change_folders() -> Result<(), Errno> {
    use rustix::process::{chdir, fchdir};
    let make = |name: &str| fs::open(name, OFlags::WRONLY | OFlags::CREATE, Mode::RUSR | Mode::WUSR).map(drop);
    let (top, inner) = (for_reading(".")?, for_reading("in")?);
    make("top1")?;
    fchdir(&inner).and_then(|()| make("by-fd"))?;
    fchdir(&top).and_then(|()| make("top2"))?;
    chdir("in").and_then(|()| make("by-path"))?;
    fchdir(&top).and_then(|()| make("top3"))?;
    std::thread::spawn(|| chdir("in/in")).join().unwrap().and_then(|()| make("by-thread"))
}

/// Makes and removes folders in one another from several threads, as package managers do. No call may be denied.
fn race_parents() -> Result<(), Errno> {
    let churn = |path: &str| {
        let results = (0..1000).flat_map(|_| [fs::mkdir(path, Mode::RWXU), fs::rmdir(path)]);
        results.filter(|result| *result == Err(Errno::ACCESS)).collect::<Result<(), _>>()
    };
    std::thread::scope(|scope| {
        let threads = ["parent", "parent", "parent/child"].map(|path| scope.spawn(move || churn(path)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
