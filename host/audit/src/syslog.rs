//! Sends a run's start and end to a syslog socket, so that a copy lies beyond the user's reach.

use crate::Event;
use bridge_base::failure::{Failure, denied};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

/// How long a sink may take to accept a connection, and then an event.
const PATIENCE: Duration = Duration::from_secs(1);
/// The facility `authpriv`, whose logs only administrators read, at the level `info`.
const PRIORITY: u8 = 10 * 8 + 6;
/// rsyslog cuts a message at 8 KiB by default.
const LONGEST_EVENT: usize = 7900;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub socket: PathBuf,
    /// The administrator's policy that names it. No run starts without its event then.
    pub required_by: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("The syslog socket {} takes no event ({cause})", .sink.socket.display())]
pub struct Undelivered {
    pub sink: Sink,
    cause: String,
}

impl From<Undelivered> for Failure {
    fn from(error: Undelivered) -> Self {
        denied(match &error.sink.required_by {
            Some(policy) => {
                format!("{error}, and {} requires it, so nothing runs; start the syslog service.", policy.display())
            }
            None => format!("{error}; start the syslog service, or correct audit.syslog."),
        })
    }
}

impl Sink {
    fn connect(&self) -> io::Result<(UnixStream, SocketType)> {
        let address = SocketAddrUnix::new(&self.socket)?;
        let attempt = |kind| {
            let socket = rustix::net::socket(AddressFamily::UNIX, kind, None)?;
            rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
            set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
            rustix::net::connect(&socket, &address).map(|()| (socket.into(), kind))
        };
        Ok(attempt(SocketType::DGRAM).or_else(|error| match error {
            Errno::PROTOTYPE => attempt(SocketType::STREAM),
            error => Err(error),
        })?)
    }

    fn undelivered(&self, cause: io::Error) -> Undelivered {
        let cause = if cause.kind() == io::ErrorKind::WouldBlock { "it is stalled".into() } else { cause.to_string() };
        Undelivered { sink: self.clone(), cause }
    }

    /// Sends nothing.
    pub fn check(&self) -> Result<(), Undelivered> {
        self.connect().map(drop).map_err(|cause| self.undelivered(cause))
    }

    /// `line` is the digest of the event's line in the log, which ties the two together.
    pub fn send(&self, event: &Event, line: Option<&str>) -> Result<(), Undelivered> {
        let send = || {
            let mut fields = crate::host_fields(event, &bridge_base::now())?;
            fields.extend(line.map(|digest| ("lineSha256".into(), digest.into())));
            let (mut socket, kind) = self.connect()?;
            let (pid, end) = (std::process::id(), if kind == SocketType::STREAM { "\n" } else { "" });
            socket.write_all(format!("<{PRIORITY}>bridge-host[{pid}]: {}{end}", shortened(fields)).as_bytes())
        };
        send().map_err(|cause| self.undelivered(cause))
    }
}

/// Leaves out the prompt, and halves the largest field until all fits. `shortened` then names the fields that lost something.
fn shortened(mut fields: Map<String, Value>) -> String {
    fields.shift_remove("prompt");
    let mut cut = Vec::new();
    loop {
        let text = Value::from(fields.clone()).to_string();
        let largest = fields.iter_mut().max_by_key(|(_, value)| size(value));
        let Some((name, value)) = largest.filter(|_| text.len() > LONGEST_EVENT) else { return text };
        halve(value);
        cut.extend((!cut.contains(name)).then(|| name.clone()));
        fields.insert("shortened".into(), cut.clone().into());
    }
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

fn halve(value: &mut Value) {
    match value {
        Value::Array(items) if !items.is_empty() => items.truncate(items.len() / 2),
        Value::String(text) if !text.is_empty() => text.truncate(text.floor_char_boundary(text.len() / 2)),
        Value::Object(fields) => match fields.values_mut().max_by_key(|it| size(it)).filter(|it| size(it) > 64) {
            Some(largest) => halve(largest),
            None => *value = Value::Null,
        },
        _ => *value = Value::Null,
    }
}
