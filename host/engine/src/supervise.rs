//! Streams a child's output through its adapter until the whole process tree is dead.

use super::lines;
use super::recorder::Recorder;
use bridge_adapter::contract::{Action, Channel, Invocation, Reaction};
use bridge_adapter::{Guest, Pending};
use bridge_base::failure::{Failure, Kind, OrFail, Result};
use bridge_confine::{Child, Exit, Pipes};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(50);
/// A CLI that has said all it will gets this long to save its session and exit.
const LINGER: Duration = Duration::from_secs(3);
/// A CLI that has been asked on its stdin to stop gets this long before the first signal.
const WIND_DOWN: Duration = Duration::from_secs(2);
/// The key in a reaction's `extra` whose text asks the CLI to stop.
const STOP_STDIN: &str = "stop-stdin";
/// The pipes close when the tree dies, unless an unconfined child has passed them to an outsider.
const DRAIN: Duration = Duration::from_secs(5);

/// Why the host stopped the CLI.
pub enum Stop {
    Done,
    TimedOut,
    Canceled,
    Failed(Failure),
}

pub struct Supervised {
    pub exit: Exit,
    pub stop: Option<Stop>,
}

enum Input {
    Lines(Channel, String),
    TooLong,
    Exited(Option<Exit>),
}

struct Supervisor<'a, 'b> {
    child: &'a Child,
    guest: &'a Guest,
    recorder: &'a mut Recorder<'b>,
    stdin: Stdin,
    /// The adapter parses one batch while the one before it is recorded.
    parsing: Option<(Channel, Pending<Reaction>)>,
    stop: Option<Stop>,
    /// When the adapter said `done`.
    done: Option<Instant>,
    /// When a `done-after` falls due.
    quiet_until: Option<Instant>,
    stop_text: Option<String>,
    /// When a CLI that was asked to stop gets its signal.
    signal_at: Option<Instant>,
}

/// `due` says when the run must stop. `each_tick` runs about twenty times a second, and can fail the run.
pub fn supervise(
    child: &Arc<Child>,
    pipes: Pipes,
    invocation: Invocation,
    guest: &Guest,
    recorder: &mut Recorder<'_>,
    due: &dyn Fn() -> Option<Stop>,
    each_tick: &mut dyn FnMut(&mut Recorder<'_>) -> Option<Failure>,
) -> Result<Supervised> {
    // The channel is short, so a child that writes faster than we parse has to wait.
    let (sender, inputs) = mpsc::sync_channel(4);
    let limits = *recorder.limits();
    let no_thread = "Cannot start a thread";
    let stdin = Stdin::new(pipes.stdin, limits.adapter_return_bytes).or_fail(Kind::Interrupted, no_thread)?;
    let mut this = Supervisor {
        child,
        guest,
        recorder,
        stdin,
        parsing: None,
        stop: None,
        done: None,
        quiet_until: None,
        stop_text: None,
        signal_at: None,
    };
    let first = [Action::WriteStdin(invocation.stdin)].into_iter();
    first.chain((!invocation.keep_stdin_open).then_some(Action::CloseStdin)).try_for_each(|action| this.act(action))?;
    // The CLI has its input, and works while this is stored.
    this.recorder.flush()?;
    let start = || {
        read(pipes.stdout, Channel::Stdout, limits.line_bytes, sender.clone())?;
        read(pipes.stderr, Channel::Stderr, limits.line_bytes, sender.clone())?;
        let child = Arc::clone(child);
        thread::Builder::new().spawn(move || sender.send(Input::Exited(child.wait())))
    };
    start().or_fail(Kind::Interrupted, no_thread)?;

    let (mut exit, mut exited_at, mut ticked) = (None, None, Instant::now());
    while exited_at.is_none_or(|at: Instant| at.elapsed() < DRAIN) {
        let input = inputs.try_recv().or_else(|_| {
            this.catch_up(None);
            inputs.recv_timeout(TICK)
        });
        if !matches!(input, Ok(Input::Lines(..))) {
            this.catch_up(None);
        }
        let handled = match input {
            Ok(Input::Lines(channel, lines)) => {
                this.feed(channel, lines);
                Ok(())
            }
            Ok(Input::TooLong) => Err(Kind::BadOutput
                .because(format!("The CLI wrote a line of over {} bytes (limits.line_bytes).", limits.line_bytes))),
            Ok(Input::Exited(status)) => {
                (exit, exited_at) = (status, Some(Instant::now()));
                status
                    .map(drop)
                    .ok_or_else(|| Kind::Interrupted.because("The run's warden was killed; start the run again."))
            }
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => break,
        };
        this.fail_on(handled);
        if exited_at.is_none() && ticked.elapsed() >= TICK {
            ticked = Instant::now();
            this.catch_up(None);
            let failed = each_tick(this.recorder);
            this.tick(due().or(failed.map(Stop::Failed)));
        }
    }
    this.catch_up(None);
    Ok(Supervised { exit: exit.unwrap_or_default(), stop: this.stop })
}

impl Supervisor<'_, '_> {
    fn feed(&mut self, channel: Channel, lines: String) {
        if channel == Channel::Stderr {
            self.recorder.stderr(&bridge_exec::without_proxy_notice(&lines));
        }
        if !self.has_failed() {
            self.catch_up(Some((channel, self.guest.feed(channel, lines))));
        }
    }

    fn has_failed(&self) -> bool {
        matches!(self.stop, Some(Stop::Failed(_)))
    }

    /// Acts on the batch that the adapter was parsing. `next` takes its place.
    fn catch_up(&mut self, next: Option<(Channel, Pending<Reaction>)>) {
        let Some((channel, pending)) = std::mem::replace(&mut self.parsing, next).filter(|_| !self.has_failed()) else {
            return;
        };
        if channel == Channel::Stdout {
            self.quiet_until = None;
        }
        let handled = self.guest.wait(pending).map_err(Failure::from).and_then(|reaction| {
            let stop_text = reaction.extra.iter().rfind(|(key, _)| key == STOP_STDIN);
            self.stop_text = stop_text.and_then(|(_, json)| serde_json::from_str(json).ok()).or(self.stop_text.take());
            self.recorder.events(reaction.events)?;
            reaction.actions.into_iter().try_for_each(|action| self.act(action))
        });
        self.fail_on(handled);
    }

    fn act(&mut self, action: Action) -> Result<()> {
        match action {
            Action::WriteStdin(text) => self.stdin.write(text)?,
            Action::CloseStdin => self.stdin.queue = None,
            Action::Done => drop(self.done.get_or_insert_with(Instant::now)),
            Action::DoneAfter(milliseconds) => {
                self.quiet_until = Some(Instant::now() + Duration::from_millis(milliseconds.into()))
            }
        }
        Ok(())
    }

    fn tick(&mut self, due: Option<Stop>) {
        let flushed = self.recorder.flush();
        self.fail_on(flushed);
        let lingers = self.done.is_some_and(|at| at.elapsed() >= LINGER)
            || self.quiet_until.is_some_and(|until| Instant::now() >= until);
        // An answer that is already whole is not lost to a time-out or a cancel that comes after it.
        let stop = if lingers || due.is_some() && self.done.is_some() { Some(Stop::Done) } else { due };
        if self.stop.is_none() && stop.is_some() {
            let text = self.stop_text.take().filter(|_| self.done.is_none() && self.stdin.queue.is_some());
            let asked = text.is_some_and(|text| self.stdin.write(text).is_ok());
            (self.stop, self.signal_at) = (stop, Some(Instant::now() + if asked { WIND_DOWN } else { Duration::ZERO }));
        }
        if self.signal_at.take_if(|at| Instant::now() >= *at).is_some() {
            self.child.stop();
        }
    }

    fn fail_on(&mut self, result: Result<()>) {
        if let (Err(failure), None | Some(Stop::Done)) = (result, &self.stop) {
            self.stop = Some(Stop::Failed(failure));
            self.child.stop();
        }
    }
}

fn read(pipe: File, channel: Channel, longest_line: usize, sender: SyncSender<Input>) -> io::Result<()> {
    let read = move || {
        if lines::read(&pipe, longest_line, |lines| sender.send(Input::Lines(channel, lines)).is_ok()).is_err() {
            let _ = sender.send(Input::TooLong);
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}

/// Written from a thread of its own, since the child may never read.
struct Stdin {
    queue: Option<Sender<String>>,
    waiting: Arc<AtomicUsize>,
    most_waiting: usize,
}

impl Stdin {
    /// What a queued text costs beside its bytes.
    const OVERHEAD: usize = 64;

    fn new(mut pipe: File, most_waiting: usize) -> io::Result<Self> {
        let (queue, texts) = mpsc::channel::<String>();
        let waiting = Arc::new(AtomicUsize::new(0));
        let written = Arc::clone(&waiting);
        thread::Builder::new().spawn(move || {
            for text in texts {
                // A child that has closed its stdin says in its own way what it thinks of the run.
                let _ = pipe.write_all(text.as_bytes());
                written.fetch_sub(text.len() + Self::OVERHEAD, Ordering::Relaxed);
            }
        })?;
        Ok(Self { queue: Some(queue), waiting, most_waiting })
    }

    fn write(&self, text: String) -> Result<()> {
        let Some(queue) = &self.queue else { return Ok(()) };
        if self.waiting.fetch_add(text.len() + Self::OVERHEAD, Ordering::Relaxed) > self.most_waiting {
            return Err(
                Kind::AdapterFault.because("The adapter wrote more than the CLI reads; report this to its author.")
            );
        }
        let _ = queue.send(text);
        Ok(())
    }
}
