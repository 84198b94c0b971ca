//! What a runner or a conductor is told. Orders hold the caller's variables, so they are never stored: they go through a
//! socket, and the dispatcher keeps those of a waiting run in memory.

use crate::Engine;
use bridge_adapter::{BUILT_IN, Facts, VerifiedAdapter};
use bridge_base::RunId;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_config::{AdapterSettings, Agent, Agents, Basis, Limits};
use bridge_exec::Host;
use rustix::process::{Resource, Rlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::Arc;

/// The [`Setup`], the run's id with its work, and then the bytes of each adapter that the other process lacks.
#[derive(Clone, Default)]
pub struct Orders(Vec<Arc<[u8]>>);

const SETUP: usize = 0;
const WORK: usize = 1;
/// Most parts are smaller, and so take one call to write or read.
const PIECE: usize = 64 << 10;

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
        let mut to = io::BufWriter::with_capacity(PIECE, to);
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
            let (length, mut part) = (number(&mut from)?, Vec::with_capacity(PIECE));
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
        let Setup { host, basis, limits, max_parallel, .. } = self.part(SETUP)?;
        Ok(Engine::new(host.into_owned(), limits, max_parallel, basis.into_owned()))
    }

    /// The same with no run in them.
    pub fn without_work(&self) -> Self {
        Self(
            self.0
                .iter()
                .enumerate()
                .map(|(at, part)| if at == WORK { Arc::default() } else { part.clone() })
                .collect(),
        )
    }

    /// Whether [`Self::unpack`] gives the same for both.
    pub fn has_setup_of(&self, other: &Self) -> bool {
        self.without_work().0 == other.without_work().0
    }

    pub fn work<T: DeserializeOwned>(&self) -> Result<(RunId, T)> {
        self.part(WORK)
    }

    /// For the process that is to carry them out.
    pub fn unpack(&self) -> Result<(Engine, Agents)> {
        let Setup { host, basis, limits, max_parallel, agents, open_files } = self.part(SETUP)?;
        let limit = Rlimit { current: open_files, ..rustix::process::getrlimit(Resource::Nofile) };
        rustix::process::setrlimit(Resource::Nofile, limit)
            .or_fail(Kind::Interrupted, "Cannot restore the limit on open files")?;
        let mut following = self.0.iter().skip(WORK + 1);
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
        Ok((Engine::new(host.into_owned(), limits, max_parallel, basis.into_owned()), agents))
    }
}
