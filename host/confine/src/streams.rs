//! The child's stdin, stdout and stderr: pipes, or a terminal that is made for it. It never gets one of the caller's.

use crate::Streams;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct Ends {
    pub callers: [OwnedFd; 3],
    pub childs: [OwnedFd; 3],
    /// The path of the child's terminal.
    pub terminal: Option<PathBuf>,
}

/// The caller's end of a stream that is merged into another is at its end at once.
pub fn open(streams: Streams) -> io::Result<Ends> {
    let pipe = || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
    let ((stdin, to_stdin), (from_stdout, stdout), terminal) = match streams.terminal {
        Some(size) => {
            let (master, slave, path) = terminal(size)?;
            ((slave.try_clone()?, master.try_clone()?), (master, slave), Some(path))
        }
        None => (pipe()?, pipe()?, None),
    };
    let (from_stderr, stderr) =
        if streams.merged { (File::open("/dev/null")?.into(), stdout.try_clone()?) } else { pipe()? };
    Ok(Ends { callers: [to_stdin, from_stdout, from_stderr], childs: [stdin, stdout, stderr], terminal })
}

fn terminal((ws_row, ws_col): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd, PathBuf)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let path = PathBuf::from(OsString::from_vec(pty::ptsname(&master, Vec::new())?.into_bytes()));
    let slave = rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    termios::tcsetwinsize(&slave, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    Ok((master, slave, path))
}
