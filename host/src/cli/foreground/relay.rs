//! Passes bytes and signals between this process and a child in the jail.

use super::screen::{self, Screen};
use crate::cli::question;
use bridge_base::RunId;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_confine::{Child, Exit, Happened, Pipes, Streams};
use bridge_engine::{Attendant, Engine};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, Winsize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(50);
/// How much of the end of the output is searched for the files that the child was refused.
const KEPT_BYTES: usize = 64 << 10;

struct Flag(Arc<AtomicBool>);

impl Flag {
    fn of(signals: &[i32]) -> Result<Self> {
        let flag = Arc::default();
        for signal in signals {
            signal_hook::flag::register(*signal, Arc::clone(&flag))
                .or_fail(Kind::Interrupted, "Cannot catch signals")?;
        }
        Ok(Self(flag))
    }

    fn came(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

pub struct Relay<'a> {
    engine: &'a Engine,
    pub streams: Streams,
    interrupt: Flag,
    end: Flag,
    resize: Flag,
    suspend: Flag,
}

/// Whoever holds this may use the user's terminal.
#[derive(Default)]
struct Console {
    screen: Option<Screen>,
    output: Vec<u8>,
}

fn locked(console: &Mutex<Console>) -> MutexGuard<'_, Console> {
    console.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Relay<'a> {
    pub fn new(engine: &'a Engine) -> Result<Self> {
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        let terminal = screen::is_ours().then(screen::size);
        Ok(Self {
            engine,
            streams: Streams { terminal, merged: identity(stdout()) == identity(stderr()) },
            interrupt: Flag::of(&[SIGINT])?,
            end: Flag::of(&[SIGTERM, SIGHUP, SIGQUIT])?,
            resize: Flag::of(&[SIGWINCH])?,
            suspend: Flag::of(if terminal.is_some() { &[SIGTSTP] } else { &[] })?,
        })
    }

    pub fn can_ask(&self) -> bool {
        question::is_possible()
    }

    /// Runs until the child has ended. `terminal` is the master of the child's, if it has one.
    fn watch(
        &self,
        id: &RunId,
        child: &Arc<Child>,
        console: &Mutex<Console>,
        terminal: Option<&File>,
        each_tick: &mut dyn FnMut(),
    ) -> io::Result<Option<Exit>> {
        let ((sender, happenings), waited) = (mpsc::channel(), Arc::clone(child));
        thread::Builder::new().spawn(move || {
            let ended = std::iter::repeat_with(|| waited.next())
                .find(|it| matches!(it, Happened::Ended(_)) || sender.send(Happened::Suspended).is_err());
            ended.map(|it| sender.send(it))
        })?;
        let resize = |(ws_row, ws_col)| {
            // A terminal that the child has closed has no size.
            let _ =
                terminal.map(|it| termios::tcsetwinsize(it, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }));
        };
        let mut interrupted = false;
        loop {
            let suspended = match happenings.recv_timeout(TICK) {
                Ok(Happened::Ended(exit)) => return Ok(exit),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                happened => happened.is_ok(),
            };
            if suspended || self.suspend.came() {
                // What the child wrote as it left the screen goes first.
                thread::sleep(TICK);
                let mut console = locked(console);
                console.screen.iter_mut().for_each(Screen::give_back);
                signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
                console.screen.iter_mut().for_each(Screen::take_again);
                resize(screen::size());
                child.resume();
            }
            if self.resize.came() {
                resize(screen::size());
            }
            // A second interrupt stops a child that has ignored the first.
            match (self.end.came(), self.interrupt.came()) {
                (false, false) => {}
                (false, true) if terminal.is_none() && !std::mem::replace(&mut interrupted, true) => child.interrupt(),
                _ => child.stop(),
            }
            if let Some(question) = self.engine.runs.question(id) {
                let console = locked(console);
                console.screen.iter().for_each(Screen::drain);
                question::ask(self.engine, &question, &|| {
                    self.end.0.load(Ordering::Relaxed) || self.interrupt.0.load(Ordering::Relaxed)
                });
                // A new size makes the child draw its screen again.
                let (rows, columns) = screen::size();
                resize((rows, columns.saturating_sub(1)));
                self.resize.0.store(true, Ordering::Relaxed);
            }
            each_tick();
        }
    }
}

impl Attendant for Relay<'_> {
    fn attend(
        &mut self,
        id: &RunId,
        child: &Arc<Child>,
        pipes: Pipes,
        each_tick: &mut dyn FnMut(),
    ) -> Result<(Exit, String)> {
        let console =
            Mutex::new(Console { screen: self.streams.terminal.map(|_| Screen::take()), ..Console::default() });
        let ended = AtomicBool::new(false);
        let relay = || {
            let terminal = self.streams.terminal.map(|_| pipes.stdin.try_clone()).transpose()?;
            thread::scope(|scope| {
                let (console, ended) = (&console, &ended);
                thread::Builder::new().spawn_scoped(scope, move || pass_input(pipes.stdin, console, ended))?;
                let outputs = [(pipes.stdout, stdout()), (pipes.stderr, stderr())];
                let watched = outputs
                    .into_iter()
                    .try_for_each(|(from, to)| {
                        thread::Builder::new()
                            .spawn_scoped(scope, move || pass_output(from, to, console, ended))
                            .map(drop)
                    })
                    .and_then(|()| self.watch(id, child, console, terminal.as_ref(), each_tick));
                ended.store(true, Ordering::Relaxed);
                watched.inspect_err(|_| child.stop())
            })
        };
        let exit = relay();
        let Console { output, screen } = std::mem::take(&mut *locked(&console));
        drop(screen);
        let exit = exit.or_fail(Kind::Interrupted, "Cannot follow the command")?;
        let exit = exit.ok_or_else(|| Kind::Interrupted.because("The run's warden was killed; start it again."))?;
        Ok((exit, bridge_base::text::printable(&String::from_utf8_lossy(&output))))
    }
}

/// The other end may have been left in the mode in which a write does not wait.
fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(&to, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// What the child has not read of a file is left for the next reader. A pipe or a terminal cannot take it back.
fn pass_input(to: File, console: &Mutex<Console>, ended: &AtomicBool) {
    let (mut bytes, mut pending, is_terminal) = (vec![0; 64 << 10], 0..0, io::stdin().is_terminal());
    let goes_on = || !ended.load(Ordering::Relaxed);
    // If this fails, a write waits until the child reads or ends.
    let _ = rustix::io::ioctl_fionbio(&to, true);
    while goes_on() {
        let moved = if !pending.is_empty() {
            let patience = Timespec::try_from(TICK).unwrap_or_default();
            rustix::event::poll(&mut [PollFd::new(&to, PollFlags::OUT)], Some(&patience))
                .and_then(|_| rustix::io::write(&to, &bytes[pending.clone()]))
                .map(|length| pending.start += length)
        } else if screen::is_readable(stdin(), TICK) {
            // What is typed may be meant for a question, or for the shell while this is a background job.
            let console = is_terminal.then(|| locked(console));
            let is_ours = console.as_ref().is_none_or(|it| it.screen.is_some() || screen::has_keyboard());
            match (is_ours && goes_on() && screen::is_readable(stdin(), Duration::ZERO))
                .then(|| rustix::io::read(stdin(), &mut bytes[..]))
            {
                Some(Ok(0)) => break,
                Some(read) => read.map(|length| pending = 0..length),
                None => {
                    drop(console);
                    thread::sleep(TICK);
                    Ok(())
                }
            }
        } else {
            Ok(())
        };
        if moved.is_err_and(|error| !matches!(error, Errno::AGAIN | Errno::INTR)) {
            break;
        }
    }
    if !is_terminal && rustix::fs::tell(stdin()).is_ok() {
        let unread = || rustix::io::ioctl_fionread(&to).unwrap_or(0);
        while goes_on() && unread() > 0 {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = rustix::fs::seek(stdin(), SeekFrom::Current(-((unread() + pending.len() as u64) as i64)));
    }
}

/// If the reader goes away, the child's pipe closes too, as in a shell's pipeline.
fn pass_output(mut from: File, to: BorrowedFd<'_>, console: &Mutex<Console>, ended: &AtomicBool) {
    let mut bytes = vec![0; 64 << 10];
    loop {
        // An unconfined child may have passed its end to a process that outlives it.
        let was_over = ended.load(Ordering::Relaxed);
        let length = match screen::is_readable(&from, TICK).then(|| from.read(&mut bytes)) {
            Some(Ok(length @ 1..)) => length,
            None if !was_over => continue,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => continue,
            _ => return,
        };
        let mut console = locked(console);
        let Console { screen, output } = &mut *console;
        screen.iter_mut().for_each(|screen| screen.note(&bytes[..length]));
        output.extend(&bytes[..length]);
        output.drain(..output.len().saturating_sub(KEPT_BYTES));
        // Only the terminal is shared. A pipe that is full must not hold up the other streams.
        let _console = to.is_terminal().then_some(console);
        if write_all(to, &bytes[..length]).is_err() {
            return;
        }
    }
}
