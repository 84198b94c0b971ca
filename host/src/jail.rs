//! Starts children through `bridge-confine`, with this binary as the warden.

use crate::failure::{Failure, Kind, Result, denied};
use crate::files;
use bridge_confine::{Child, Error, Exit, Keeper, Launch, Pipes, Report, Tag, Warden};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

pub const WARDEN: &str = "__warden";
const MOST_OUTPUT: u64 = 1 << 30;

/// This very binary in another role. On Linux that holds even after an upgrade has replaced the file.
pub fn own_command(role: &str) -> Command {
    let linux = cfg!(target_os = "linux").then(|| PathBuf::from("/proc/self/exe"));
    let mut command = Command::new(linux.or_else(|| std::env::current_exe().ok()).unwrap_or_default());
    command.arg0("bridge-host").arg(role);
    command
}

pub fn new_tag() -> Tag {
    Tag::new(uuid::Uuid::new_v4().as_u64_pair().1)
}

/// A warden that starts on another thread, since starting a process blocks until it has loaded.
pub struct EarlyWarden(Option<thread::JoinHandle<Result<Warden, Error>>>);

impl EarlyWarden {
    pub fn start() -> Self {
        Self(thread::Builder::new().spawn(warden).ok())
    }

    pub fn take(self) -> Option<Warden> {
        self.0?.join().ok()?.ok()
    }
}

pub fn spawn(launch: &Launch, mut early: Option<Warden>, keeper: Option<Arc<dyn Keeper>>) -> Result<(Child, Pipes)> {
    bridge_confine::spawn(|| early.take().map_or_else(warden, Ok), launch, keeper)
        .map_err(|error| explain(error, launch))
}

fn warden() -> Result<Warden, Error> {
    Warden::start(own_command(WARDEN))
}

fn explain(error: Error, launch: &Launch) -> Failure {
    let program = launch.program.display();
    match error {
        Error::Exec(cause) => {
            Kind::CliFailed.because(format!("Cannot start {program}: {cause}; run `bridge-host doctor`."))
        }
        Error::NoNamespaces(_) | Error::MissingLayer(_) => {
            denied(format!("The administrator's policy is not met: {error}; run `bridge-host doctor`."))
        }
        Error::NoSandbox | Error::Step { .. } => {
            denied(format!("Cannot confine {program}: {error}; run `bridge-host doctor`."))
        }
    }
}

pub struct Captured {
    pub exit: Exit,
    pub timed_out: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub report: Report,
}

impl Captured {
    pub fn succeeded(&self) -> bool {
        self.exit.code == Some(0) && !self.timed_out
    }

    /// Why it did not succeed, in a line.
    pub fn complaint(&self) -> String {
        match self.exit {
            _ if self.timed_out => "it did not finish in time".into(),
            _ if !self.stderr.trim().is_empty() => crate::text::one_line(&self.stderr, 400),
            Exit { code: Some(code), .. } => format!("it exited with {code}"),
            Exit { signal, .. } => format!("it was killed by signal {}", signal.unwrap_or_default()),
        }
    }
}

/// Node 22 says this because the jail points it at the proxy. The flag that silences it stops older Nodes.
pub fn without_proxy_notice(stderr: &str) -> String {
    let is_notice = |line: &str| {
        line.starts_with("(node:") && line.contains("[UNDICI-EHPA]") || line.starts_with("(Use `node --trace-warnings")
    };
    stderr.split_inclusive('\n').filter(|line| !is_notice(line)).collect()
}

/// Runs a short command of the host's own to its end.
pub fn capture(launch: &Launch, input: &[u8], limit: Duration, keeper: Option<Arc<dyn Keeper>>) -> Result<Captured> {
    let (child, Pipes { mut stdin, stdout, mut stderr, listeners }) = spawn(launch, None, keeper)?;
    // Nobody serves the proxy's listener, so it is closed. A forwarded port still takes connections.
    let _forwarded: Vec<_> = listeners.into_iter().filter(|listener| listener.forward_to.is_some()).collect();
    let (finished, watch) = mpsc::channel::<()>();
    let child = &child;
    thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        let timer = scope.spawn(move || {
            let late = watch.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
            late.then(|| child.stop()).is_some()
        });
        let errors = scope.spawn(move || {
            let mut head = Vec::new();
            let _ =
                (&mut stderr).take(1 << 20).read_to_end(&mut head).and_then(|_| io::copy(&mut stderr, &mut io::sink()));
            String::from_utf8_lossy(&head).into_owned()
        });
        let stdout = files::read_at_most(stdout, MOST_OUTPUT);
        let exit = child.wait().unwrap_or_default();
        drop(finished);
        Ok(Captured {
            exit,
            timed_out: timer.join().unwrap_or(true),
            stdout: stdout.map_err(|cause| Kind::BadOutput.because(format!("Cannot read the output: {cause}.")))?,
            stderr: without_proxy_notice(&errors.join().unwrap_or_default()),
            report: child.report.clone(),
        })
    })
}
