//! The user's terminal while a child draws on it. The child has a terminal of its own, and only bytes pass between the two.

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const ENTER_SECOND_SCREEN: &[u8] = b"\x1b[?1049h";
const LEAVE_SECOND_SCREEN: &[u8] = b"\x1b[?1049l";
/// Ends a sequence that was cut short. Then: plain text, a cursor, usual keys, and no reports of mouse, focus, size or paste.
const PLAIN: &[u8] = b"\x18\x1b\\\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[<99u\x1b[>4m\
    \x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?2026l\x1b[?2031l\x1b[?2048l";
/// Asks for the terminal's status. It answers in order, so its reply comes after those that the child has asked for.
const ARE_YOU_THERE: &[u8] = b"\x1b[5n";
const HERE: &[u8] = b"\x1b[0n";
const REPLY_TIME: Duration = Duration::from_millis(500);
/// The child may have asked for the status too, so more may follow the first reply.
const QUIET_TIME: Duration = Duration::from_millis(50);
const LONGEST_DRAIN: Duration = Duration::from_secs(5);

/// Whether stdin is a terminal on which this process is the foreground job.
pub fn has_keyboard() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group == rustix::process::getpgrp())
}

pub fn is_ours() -> bool {
    io::stdout().is_terminal() && (has_keyboard() || io::stdin().is_terminal() && termios::tcgetpgrp(stdin()).is_err())
}

pub fn size() -> (u16, u16) {
    termios::tcgetwinsize(stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

pub fn is_readable(fd: impl AsFd, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).unwrap_or_default();
    rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&patience)).is_ok_and(|ready| ready > 0)
}

/// Errors are dropped throughout: a terminal that has gone needs no restoring.
pub struct Screen {
    /// The user's modes, while the terminal is raw.
    saved: Option<Termios>,
    has_escapes: bool,
    on_second_screen: bool,
}

impl Screen {
    pub fn take() -> Self {
        let mut screen = Self { saved: None, has_escapes: false, on_second_screen: false };
        screen.take_again();
        screen
    }

    pub fn take_again(&mut self) {
        self.saved = termios::tcgetattr(stdin()).ok();
        if let Some(mut raw) = self.saved.clone() {
            raw.make_raw();
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &raw);
        }
    }

    /// Notes what the child's output does to the terminal.
    pub fn note(&mut self, output: &[u8]) {
        self.has_escapes |= output.iter().any(|byte| b"\x05\x1b\x9b".contains(byte));
        let [entered, left] = [ENTER_SECOND_SCREEN, LEAVE_SECOND_SCREEN].map(|it| memchr::memmem::rfind(output, it));
        self.on_second_screen = if entered == left { self.on_second_screen } else { entered > left };
    }

    /// Discards the terminal's replies to the child. They would arrive as if typed, in the user's shell or at a question.
    pub fn drain(&self) {
        if !self.has_escapes {
            return;
        }
        show(&[b"\x18\x1b\\", ARE_YOU_THERE].concat());
        let (start, mut heard, mut bytes) = (Instant::now(), false, [0; 4096]);
        while start.elapsed() < LONGEST_DRAIN && is_readable(stdin(), if heard { QUIET_TIME } else { REPLY_TIME }) {
            let Ok(length @ 1..) = rustix::io::read(stdin(), &mut bytes) else { break };
            heard |= memchr::memmem::find(&bytes[..length], HERE).is_some();
        }
        let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
    }

    pub fn give_back(&mut self) {
        let Some(saved) = self.saved.take() else { return };
        if self.has_escapes {
            show(&[PLAIN, if std::mem::take(&mut self.on_second_screen) { LEAVE_SECOND_SCREEN } else { b"" }].concat());
        }
        self.drain();
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &saved);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.give_back();
    }
}

fn show(bytes: &[u8]) {
    let _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
}
