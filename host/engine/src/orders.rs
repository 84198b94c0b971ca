//! What a runner or a conductor is told. Orders hold the caller's variables, so they are never stored: they go through a
//! socket, and the dispatcher keeps those of a waiting run in memory.

use crate::{Engine, exit_notifier};
use bridge_adapter::{BUILT_IN, Facts, VerifiedAdapter};
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_base::{Env, RunId};
use bridge_config::{AdapterSettings, Agent, Agents, Basis, Limits};
use bridge_exec::Host;
use bridge_policy::PrivateInEtc;
use rustix::process::{Resource, Rlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;

/// The variables that the process's own libraries read. The others arrive with the orders, so its warden never has them.
const FOR_LIBRARIES: [&str; 8] =
    ["HOME", "TMPDIR", "TZ", "BRIDGE_HOST_LOG", "RUST_BACKTRACE", "RES_OPTIONS", "LOCALDOMAIN", "HOSTALIASES"];

/// The [`Setup`], the run's id with its work, and then the bytes of each adapter that the other process lacks.
pub struct Orders(Vec<Arc<[u8]>>);

/// What all runs of one agent on one server have in common.
#[derive(Serialize, Deserialize)]
struct Setup<'a> {
    host: Cow<'a, Host>,
    basis: Cow<'a, Basis>,
    limits: Limits,
    max_parallel: u32,
    agents: Vec<Packed<'a>>,
    /// The caller's limit on open files, which a dispatcher has raised for itself.
    open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Packed<'a> {
    settings: Cow<'a, AdapterSettings>,
    facts: Cow<'a, Facts>,
    /// Its place among the built-ins. Only on Linux is the other process sure to be of this very build.
    built_in: Option<usize>,
}

impl Orders {
    pub fn new(engine: &Engine, agents: &[&Agent], id: &RunId, work: &impl Serialize) -> Result<Self> {
        let (mut packed, mut adapters) = (Vec::new(), Vec::new());
        for Agent { adapter, settings } in agents {
            let built_in = BUILT_IN.iter().position(|(_, bytes)| std::ptr::eq(*bytes, adapter.bytes()));
            let built_in = built_in.filter(|_| cfg!(target_os = "linux"));
            adapters.extend(built_in.is_none().then(|| adapter.bytes().into()));
            packed.push(Packed { settings: Cow::Borrowed(settings), facts: Cow::Borrowed(adapter), built_in });
        }
        let setup = Setup {
            host: Cow::Borrowed(&engine.host),
            basis: Cow::Borrowed(&engine.basis),
            limits: engine.limits,
            max_parallel: engine.max_parallel,
            agents: packed,
            open_files: rustix::process::getrlimit(Resource::Nofile).current,
        };
        let parts = serde_json::to_vec(&setup).and_then(|setup| Ok([setup, serde_json::to_vec(&(id, work))?]));
        let parts = parts.or_fail(Kind::InvalidInput, "Cannot hand the settings to a runner")?;
        Ok(Self(parts.into_iter().map(Arc::from).chain(adapters).collect()))
    }

    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = io::BufWriter::with_capacity(64 << 10, to);
        to.write_all(&self.0.len().to_le_bytes())?;
        for part in &self.0 {
            to.write_all(&part.len().to_le_bytes()).and_then(|()| to.write_all(part))?;
        }
        to.flush()
    }

    pub fn read(mut from: impl Read) -> io::Result<Self> {
        fn number(from: &mut impl Read) -> io::Result<usize> {
            let mut bytes = [0; size_of::<usize>()];
            from.read_exact(&mut bytes).map(|()| usize::from_le_bytes(bytes))
        }
        let mut parts = Vec::new();
        for _ in 0..number(&mut from)? {
            let (length, mut part) = (number(&mut from)?, Vec::new());
            if from.by_ref().take(length as u64).read_to_end(&mut part)? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            parts.push(part.into());
        }
        Ok(Self(parts))
    }

    /// Keeps each part only once, however many runs have it.
    pub fn share(&mut self, known: &mut HashSet<Arc<[u8]>>) {
        for part in &mut self.0 {
            match known.get(part) {
                Some(same) => *part = Arc::clone(same),
                None => drop(known.insert(Arc::clone(part))),
            }
        }
    }

    fn part<T: DeserializeOwned>(&self, at: usize) -> Result<T> {
        serde_json::from_slice(self.0.get(at).map_or(&[], |part| part))
            .or_fail(Kind::Interrupted, "Cannot read the orders")
    }

    pub fn engine(&self) -> Result<Engine> {
        let Setup { host, basis, limits, max_parallel, .. } = self.part(0)?;
        Ok(Engine::new(host.into_owned(), limits, max_parallel, basis.into_owned()))
    }
}

/// A runner or a conductor that waits for its orders. If this is dropped before it gets them, the process exits.
pub struct Detached {
    pipe: UnixStream,
    pub pid: u32,
}

impl Detached {
    pub fn start(role: &str, env: &Env) -> io::Result<Self> {
        let mut command = bridge_exec::own_command(role);
        command.env_clear().envs(FOR_LIBRARIES.iter().filter_map(|name| Some((name, env.get(name)?))));
        // Each arena and each growth of the heap costs a short-lived process more than it saves.
        command.env("MALLOC_ARENA_MAX", "1").env("MALLOC_TOP_PAD_", "2097152");
        let (pipe, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(exit_notifier::notify_pipe()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        bridge_confine::leave_this_core();
        let pid = child.id();
        // Without the thread, the process stays a zombie until this one ends.
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
        Ok(Self { pipe, pid })
    }

    /// The process holds the run's `lock` as its stderr. It is sent apart, so that the process loads while the lock is made.
    pub fn give(self, lock: &File) -> io::Result<Self> {
        bridge_confine::send(&self.pipe, &(), &[lock.as_fd()]).map(|()| self)
    }

    /// Call this once the run has its slot.
    pub fn tell(&self, orders: &Orders) {
        // A process that dies before it has read them all is found dead, like any other.
        let _ = orders.write(&self.pipe);
    }

    /// Does a part of the runner's work while that is busy with the rest. See [`private_in_etc`].
    pub fn look_at_etc(self) {
        if PrivateInEtc::matters() {
            // A runner that hears nothing looks for itself.
            let _ = serde_json::to_vec(&PrivateInEtc::find()).map(|found| (&self.pipe).write_all(&found));
        }
    }
}

/// Leaves the starter's session and folder, so that neither holds this process nor is held by it.
pub fn detach() {
    // Each fails only where there is nothing to leave.
    let _ = (rustix::process::setsid(), std::env::set_current_dir("/"));
}

/// Detaches this process, and takes what [`Detached::give`] sent. None if the starter has hung up instead.
pub fn take_lock() -> Option<()> {
    detach();
    let ((), mut sent) = bridge_confine::receive(&io::stdin().as_fd().try_clone_to_owned().ok()?.into()).ok()?;
    rustix::stdio::dup2_stderr(sent.pop()?).ok()
}

/// Waits for what [`Detached::look_at_etc`] sends after the orders.
pub fn private_in_etc() -> PrivateInEtc {
    let sent = PrivateInEtc::matters().then(|| serde_json::from_reader(io::stdin().lock()).ok());
    sent.flatten().unwrap_or_else(PrivateInEtc::find)
}

/// Reads what [`Detached::tell`] wrote. None if the starter has no use for this process: the call was refused or joined
/// another, or its run has to wait.
pub fn receive<T: DeserializeOwned>() -> Result<Option<(Engine, Agents, RunId, T)>> {
    let mut input = io::stdin().lock();
    if input.fill_buf().is_ok_and(|first| first.is_empty()) {
        return Ok(None);
    }
    let orders = Orders::read(input).or_fail(Kind::Interrupted, "The starter died")?;
    let (Setup { host, basis, limits, max_parallel, agents, open_files }, (id, work)) =
        (orders.part(0)?, orders.part(1)?);
    let limit = Rlimit { current: open_files, ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limit)
        .or_fail(Kind::Interrupted, "Cannot restore the limit on open files")?;
    let mut following = orders.0.iter().skip(2);
    let unpack = |Packed { settings, facts, built_in }: Packed<'_>| {
        let bytes = match built_in {
            Some(at) => BUILT_IN.get(at).map(|(_, bytes)| Cow::Borrowed(*bytes)),
            None => following.next().map(|bytes| Cow::Owned(bytes.to_vec())),
        };
        let name = facts.manifest.name.clone();
        let adapter = VerifiedAdapter::handed_over(bytes.unwrap_or_default(), facts.into_owned());
        Ok(Agent { adapter: adapter.map_err(|error| error.about(&name))?, settings: settings.into_owned() })
    };
    let agents = Agents(agents.into_iter().map(unpack).collect::<Result<_>>()?);
    let mut engine = Engine::new(host.into_owned(), limits, max_parallel, basis.into_owned());
    engine.runs.stays = true;
    Ok(Some((engine, agents, id, work)))
}
