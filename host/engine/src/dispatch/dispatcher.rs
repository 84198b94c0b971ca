//! The dispatcher's process. It never polls: a connection wakes it, or the lock of a run in front coming free.

use crate::detached::{self, Detached, Stage};
use crate::orders::Orders;
use crate::{Engine, conclude, runner};
use bridge_base::RunId;
use bridge_base::failure::Failure;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_base::outcome::Status;
use bridge_store::{Ending, Run};
use rustix::process::{Resource, Rlimit};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

/// After an error, such as a full disk, nothing would wake it. It tries this often, and then its runs fail.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MOST_RETRIES: u32 = 30;
/// Once no run waits, it stays this long for starters that are in the middle of a hand-over.
const LINGER: Duration = Duration::from_millis(250);
/// The descriptors that waiting runs must leave for the database, the sockets and each start.
const SPARE_DESCRIPTORS: u64 = 16;
/// macOS refuses a higher limit on open files.
const MOST_DESCRIPTORS_ON_MACOS: u64 = 10_240;

struct Waiting {
    lock: File,
    orders: Orders,
    /// As it was stored, so that it can be audited even if the database is lost.
    run: Run,
}

enum Event {
    /// A run is handed over. Its starter waits for a byte on the stream.
    Run {
        id: RunId,
        lock: File,
        orders: Orders,
        starter: UnixStream,
    },
    Knock,
    /// Nobody has this run any more.
    Released(RunId),
}

struct Dispatcher<'a> {
    socket: &'a Path,
    /// That of the first run. It serves for the store, and for concluding runs that have no runner.
    engine: Option<Arc<Engine>>,
    waiting: HashMap<RunId, Waiting>,
    parts: HashSet<Arc<[u8]>>,
    watched: HashSet<RunId>,
    most_descriptors: u64,
    events: Sender<Event>,
    /// Shared by the threads that are concluding a dead run.
    concluding: Arc<RwLock<()>>,
}

/// Its stdin is the listener that is bound at `socket`.
pub fn main(socket: &Path) -> Result<()> {
    detached::detach();
    let (events, incoming) = mpsc::channel();
    let listener = io::stdin().as_fd().try_clone_to_owned().map(UnixListener::from);
    listener.and_then(|listener| listen(listener, events.clone())).or_fail(Kind::Interrupted, "Cannot listen")?;
    let mut this = Dispatcher {
        socket,
        engine: None,
        waiting: HashMap::new(),
        parts: HashSet::new(),
        watched: HashSet::new(),
        most_descriptors: raise_descriptor_limit(),
        events,
        concluding: Arc::default(),
    };
    let mut retries = 0;
    loop {
        let first = match (retries, this.waiting.is_empty()) {
            (_, true) => incoming.recv_timeout(LINGER).ok(),
            (0, false) => incoming.recv().ok(),
            (_, false) => incoming.recv_timeout(RETRY_PAUSE).ok(),
        };
        let idle = first.is_none();
        if idle && this.waiting.is_empty() {
            break;
        }
        first.into_iter().chain(incoming.try_iter()).for_each(|event| this.take(event));
        match this.advance() {
            Ok(()) => retries = 0,
            Err(failure) if retries == MOST_RETRIES => this.fail(|_| true, &failure),
            Err(failure) => {
                retries += u32::from(idle || retries == 0);
                // A cancel does not wait for the database to come back.
                if let Some(engine) = this.engine.clone() {
                    this.fail(|id| engine.runs.folder(id).cancel_requested(), &failure);
                }
            }
        }
    }
    // A starter that has connected meanwhile gets no answer, and starts another dispatcher.
    let removed = std::fs::remove_file(socket).or_fail(Kind::Interrupted, "Cannot remove the socket");
    // The guard is never given back, so no thread begins a conclusion that the exit would cut short.
    std::mem::forget(this.concluding.write().unwrap_or_else(PoisonError::into_inner));
    removed
}

/// Each waiting run takes a descriptor. Returns the limit.
fn raise_descriptor_limit() -> u64 {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let on_macos = limit.maximum.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS_ON_MACOS).max(limit.current.unwrap_or(0));
    let current = if cfg!(target_os = "macos") { Some(on_macos) } else { limit.maximum };
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit })
        .map_or(limit.current, |()| current)
        .unwrap_or(u64::MAX)
}

/// Each connection is read on a thread of its own, since a starter may be suspended halfway.
fn listen(listener: UnixListener, events: Sender<Event>) -> io::Result<()> {
    let read = |stream: UnixStream| {
        let (id, mut descriptors) = bridge_confine::receive(&stream).ok()?;
        Some(Event::Run { id, lock: descriptors.pop()?.into(), orders: Orders::read(&stream).ok()?, starter: stream })
    };
    let accept = move || {
        for stream in listener.incoming() {
            let sender = events.clone();
            let serve =
                |stream| thread::Builder::new().spawn(move || sender.send(read(stream).unwrap_or(Event::Knock)));
            if stream.and_then(serve).is_err() {
                // Descriptors or threads have run out. A starter tries again, and a knock must not be lost.
                let _ = events.send(Event::Knock);
                thread::sleep(RETRY_PAUSE);
            }
        }
    };
    thread::Builder::new().spawn(accept).map(drop)
}

impl Dispatcher<'_> {
    fn take(&mut self, event: Event) {
        match event {
            Event::Run { id, lock, orders, mut starter } => {
                // A run that is not taken gets no answer, and its starter then fails it. One that is goes ahead even if its starter has died.
                let _ = self.accept(id, lock, orders).map(|()| starter.write_all(b"+"));
            }
            Event::Released(id) => drop(self.watched.remove(&id)),
            Event::Knock => {}
        }
    }

    fn accept(&mut self, id: RunId, lock: File, mut orders: Orders) -> Option<()> {
        let engine = self.engine.clone().or_else(|| orders.engine().ok().map(Arc::new))?;
        let is_of_our_state = self.socket.parent() == Some(&super::Sockets::folder_in(&engine.host.state));
        let has_room = (self.waiting.len() + self.watched.len()) as u64 + SPARE_DESCRIPTORS < self.most_descriptors;
        (is_of_our_state && has_room && is_lock_of(&lock, &id, &engine)).then_some(())?;
        let run = conclude::stored(&engine, &id).ok()?;
        orders.share(&mut self.parts);
        self.waiting.insert(id, Waiting { lock, orders, run });
        self.engine = Some(engine);
        Some(())
    }

    /// Ends the waiting runs that `which` picks. Each gets its audit line, whatever has become of the database.
    fn fail(&mut self, which: impl Fn(&RunId) -> bool, failure: &Failure) {
        let Some(engine) = &self.engine else { return };
        for (_, Waiting { mut lock, run, .. }) in self.waiting.extract_if(|id, _| which(id)) {
            let ending = match engine.runs.folder(&run.id).cancel_requested() {
                true => Ending { status: Status::Canceled, ..Ending::default() },
                false => Ending { error: Some(failure.clone()), ..Ending::default() },
            };
            // The lock is the run's log, and there is nowhere else to say this.
            let _ = conclude::ended(engine, run, ending, None, &Default::default())
                .map_err(|failure| writeln!(lock, "{failure}"));
        }
    }

    /// Ends the runs that were canceled, starts those that are due, and watches those in front.
    fn advance(&mut self) -> Result<()> {
        let Some(engine) = self.engine.clone() else { return Ok(()) };

        let turns = engine.runs.store(|store| store.turns())?;
        // Either another process has ended such a run, or the database has been replaced by one that does not know it.
        let mut lost = HashSet::new();
        for id in self.waiting.keys().filter(|id| !turns.waiting.contains(id)) {
            lost.extend(engine.runs.store(|store| store.run(id))?.is_none().then(|| id.clone()));
        }
        self.fail(
            |id| lost.contains(id),
            &Kind::Interrupted.because("The database was replaced while the run waited; start it again."),
        );
        self.waiting.retain(|id, _| turns.waiting.contains(id));
        // The end of each wakes this process again, so the turns of those behind it are not missed.
        for (id, _held) in self.waiting.extract_if(|id, _| engine.runs.folder(id).cancel_requested()) {
            conclude::abandoned(&engine, &id)?;
        }
        for id in &turns.due {
            if self.waiting.contains_key(id) && engine.runs.store(|store| store.admit(id))? {
                self.waiting.remove(id).into_iter().for_each(start_runner);
            }
        }
        self.parts.retain(|part| Arc::strong_count(part) > 1);
        for id in turns.in_front {
            if !self.waiting.is_empty() && !self.waiting.contains_key(&id) && !self.watched.contains(&id) {
                self.watch(&engine, id.clone()).or_fail(Kind::Interrupted, "Cannot start a thread")?;
                self.watched.insert(id);
            }
        }
        Ok(())
    }

    /// A dead run keeps its place until someone concludes it, and no server may be left to do so.
    fn watch(&self, engine: &Arc<Engine>, id: RunId) -> io::Result<()> {
        let (engine, events, concluding) = (Arc::clone(engine), self.events.clone(), Arc::clone(&self.concluding));
        let watch = move || {
            let concluded = engine.runs.folder(&id).claim_when_free().and_then(|_lock| {
                let _turn = concluding.read().unwrap_or_else(PoisonError::into_inner);
                conclude::abandoned(&engine, &id)
            });
            if concluded.is_err() {
                thread::sleep(RETRY_PAUSE);
            }
            events.send(Event::Released(id))
        };
        thread::Builder::new().spawn(watch).map(drop)
    }
}

/// Only a process that can write the state folder has such a descriptor, so a confined one could hand nothing over.
fn is_lock_of(lock: &File, id: &RunId, engine: &Engine) -> bool {
    let identity = |found: io::Result<std::fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    let writable = rustix::fs::fcntl_getfl(lock).is_ok_and(|flags| flags.contains(rustix::fs::OFlags::WRONLY));
    writable
        && identity(lock.metadata()).is_some_and(|it| Some(it) == identity(engine.runs.folder(id).log().metadata()))
}

fn start_runner(Waiting { mut lock, orders, .. }: Waiting) {
    let start = |engine: Engine| {
        Detached::start(runner::ROLE, engine.host.env()).or_fail(Kind::Interrupted, "Cannot start a runner")
    };
    match orders.engine().and_then(start) {
        Ok(runner) => runner.tell(Stage::Run, &orders).give(&lock),
        // The lock is the run's log. Whoever finds the run dead quotes its last line.
        Err(failure) => drop(writeln!(lock, "{failure}")),
    }
}
