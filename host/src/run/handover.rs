//! What a detached process is told. It travels through a pipe, so that process reads no file that could
//! have changed, and no credential touches the disk: one line of JSON, then the bytes of each adapter.

use super::agent::Agent;
use super::engine::Engine;
use crate::adapter::{Manifest, VerifiedAdapter, trust::Voucher};
use crate::failure::{Kind, OrFail, Result};
use crate::jail;
use crate::settings::{AdapterSettings, Settings};
use crate::store::RunId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Stdio;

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
    voucher: Voucher,
    /// A configured agent's is not the one in the adapter's bytes.
    manifest: Cow<'a, Manifest>,
    digest: String,
    length: usize,
}

/// Starts this binary in `role`. It holds the run's `lock` as its stderr.
pub fn send(
    role: &str,
    (id, lock): (&RunId, &File),
    settings: &Settings,
    agents: &[&Agent],
    work: &impl Serialize,
) -> io::Result<()> {
    let mut child =
        jail::own_command(role).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(lock.try_clone()?).spawn()?;
    let packed = agents.iter().map(|Agent { adapter, settings }| Packed {
        settings: Cow::Borrowed(settings),
        voucher: adapter.voucher.clone(),
        manifest: Cow::Borrowed(&adapter.manifest),
        digest: adapter.digest.clone(),
        length: adapter.bytes.len(),
    });
    let message = Message { id: id.clone(), settings: Cow::Borrowed(settings), agents: packed.collect(), work };
    let (pipe, line) = (child.stdin.take(), serde_json::to_vec(&message));
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
    let line = line?;
    let mut parts = [&line[..], b"\n"].into_iter().chain(agents.iter().map(|agent| &agent.adapter.bytes[..]));
    // A process that dies before it has read this is found dead, like any other.
    let _ = pipe.map(|mut pipe| parts.try_for_each(|part| pipe.write_all(part)));
    Ok(())
}

/// Detaches this process, and reads what [`send`] wrote.
pub fn receive<T: DeserializeOwned>() -> Result<(Engine, RunId, T)> {
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");
    let died = "The starter died";
    let mut line = String::new();
    let message = io::stdin().read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
    let Message { id, settings, agents, work } = message.or_fail(Kind::Interrupted, died)?;
    let unpack = |Packed { settings, voucher, manifest, digest, length }: Packed<'_>| {
        let mut bytes = vec![0; length];
        io::stdin().read_exact(&mut bytes).or_fail(Kind::Interrupted, died)?;
        let adapter = VerifiedAdapter::handed_over(bytes, &digest, voucher, manifest.into_owned())?;
        Ok(Agent { adapter, settings: settings.into_owned() })
    };
    let agents = agents.into_iter().map(unpack).collect::<Result<_>>()?;
    Ok((Engine::for_owner(settings.into_owned(), agents), id, work))
}
