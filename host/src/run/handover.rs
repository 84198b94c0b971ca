//! What a detached process is told. It travels through a pipe, so that process reads no file that could
//! have changed, and no credential touches the disk: one line of JSON, then the bytes of each adapter
//! that it does not hold itself.

use super::agent::Agent;
use super::bell;
use super::engine::Engine;
use crate::adapter::{BUILT_IN, Facts, VerifiedAdapter};
use crate::failure::{Kind, OrFail, Result};
use crate::settings::{AdapterSettings, Settings};
use crate::store::{RunFolder, RunId};
use crate::{files, jail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{ChildStdin, Stdio};

#[derive(Serialize, Deserialize)]
struct Message<'a, T> {
    id: RunId,
    settings: Cow<'a, Settings>,
    agents: Vec<Packed<'a>>,
    work: T,
}

#[derive(Serialize, Deserialize)]
struct Packed<'a> {
    settings: Cow<'a, AdapterSettings>,
    facts: Cow<'a, Facts>,
    bytes: Bytes,
}

#[derive(Serialize, Deserialize)]
enum Bytes {
    BuiltIn(usize),
    Following { length: usize },
}

impl Bytes {
    /// Only on Linux is the other process sure to be of this very build.
    fn of(adapter: &VerifiedAdapter) -> Self {
        let built_in = BUILT_IN.iter().position(|(_, bytes)| std::ptr::eq(*bytes, adapter.bytes()));
        built_in
            .filter(|_| cfg!(target_os = "linux"))
            .map_or(Self::Following { length: adapter.bytes().len() }, Self::BuiltIn)
    }

    fn read(self) -> io::Result<Cow<'static, [u8]>> {
        match self {
            Self::BuiltIn(at) => Ok(BUILT_IN.get(at).ok_or(io::ErrorKind::NotFound)?.1.into()),
            Self::Following { length } => {
                let mut bytes = vec![0; length];
                io::stdin().read_exact(&mut bytes).map(|()| bytes.into())
            }
        }
    }
}

/// A process that waits to be told of its run. It starts first, and loads while the request is checked and stored.
///
/// Dropped untold, it ends, and its run's folder goes.
pub struct Detached {
    pub id: RunId,
    folder: RunFolder,
    pipe: Option<ChildStdin>,
    /// The process holds it too, as its stderr.
    _lock: File,
}

impl Detached {
    pub fn start(role: &str, engine: &Engine) -> Result<Self> {
        let id = RunId::fresh();
        let folder = engine.folder(&id);
        let lock = folder.claim()?.ok_or_else(|| Kind::Interrupted.because("Two runs drew the same id; try again."))?;
        let spawn = |lock| jail::own_command(role).stdin(Stdio::piped()).stdout(bell::rope()).stderr(lock).spawn();
        let mut child = lock.try_clone().and_then(spawn).map_err(|cause| {
            let _ = files::remove_tree(&folder.path);
            Kind::Interrupted.because(format!("Cannot start a runner ({cause}); try again."))
        })?;
        let pipe = child.stdin.take();
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
        Ok(Self { id, folder, pipe, _lock: lock })
    }

    /// Call this once the run is stored. A process that dies before it has read it all is found dead, like any other.
    pub fn tell(mut self, settings: &Settings, agents: &[&Agent], work: &impl Serialize) -> RunId {
        let packed = agents.iter().map(|Agent { adapter, settings }| Packed {
            settings: Cow::Borrowed(settings),
            facts: Cow::Borrowed(adapter),
            bytes: Bytes::of(adapter),
        });
        let message =
            Message { id: self.id.clone(), settings: Cow::Borrowed(settings), agents: packed.collect(), work };
        if let (Some(mut pipe), Ok(line)) = (self.pipe.take(), serde_json::to_vec(&message)) {
            let following =
                agents.iter().map(|agent| &agent.adapter).filter(|it| matches!(Bytes::of(it), Bytes::Following { .. }));
            let mut parts = [&line[..], b"\n"].into_iter().chain(following.map(VerifiedAdapter::bytes));
            let _ = parts.try_for_each(|part| pipe.write_all(part));
        }
        message.id
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        if self.pipe.is_some() {
            let _ = files::remove_tree(&self.folder.path);
        }
    }
}

/// Detaches this process, and reads what [`Detached::tell`] wrote.
pub fn receive<T: DeserializeOwned>() -> Result<(Engine, RunId, T)> {
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");
    let died = "The starter died";
    let mut line = String::new();
    let message = io::stdin().read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
    let Message { id, settings, agents, work } = message.or_fail(Kind::Interrupted, died)?;
    let unpack = |Packed { settings, facts, bytes }: Packed<'_>| {
        let adapter = VerifiedAdapter::handed_over(bytes.read().or_fail(Kind::Interrupted, died)?, facts.into_owned())?;
        Ok(Agent { adapter, settings: settings.into_owned() })
    };
    let agents = agents.into_iter().map(unpack).collect::<Result<_>>()?;
    Ok((Engine::for_owner(settings.into_owned(), agents), id, work))
}
