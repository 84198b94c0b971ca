//! Runs a short command through the door, to its end.

use crate::{Error, Host, Result, Work};
use bridge_base::files;
use bridge_confine::{Exit, Pipes, Report};
use bridge_policy::Reach;
use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const MOST_OUTPUT: u64 = 1 << 30;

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
            _ if !self.stderr.trim().is_empty() => bridge_base::text::one_line(&self.stderr, 400),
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

pub fn capture(reach: &Reach, work: Work<'_>, input: &[u8], limit: Duration, host: &Host) -> Result<Captured> {
    let (running, Pipes { mut stdin, stdout, mut stderr, .. }) = crate::start(reach, work, host)?;
    let (finished, watch) = mpsc::channel::<()>();
    let (child, report) = (&running.child, running.report.clone());
    let (exit, timed_out, stdout, stderr) = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        let timer = scope.spawn(move || {
            let late = watch.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
            late.then(|| child.stop()).is_some()
        });
        let errors = scope.spawn(move || {
            let mut head = Vec::new();
            // What could be read is all that there is to report.
            let _ =
                (&mut stderr).take(1 << 20).read_to_end(&mut head).and_then(|_| io::copy(&mut stderr, &mut io::sink()));
            String::from_utf8_lossy(&head).into_owned()
        });
        let stdout = files::read_at_most(stdout, MOST_OUTPUT);
        let exit = child.wait().unwrap_or_default();
        drop(finished);
        (exit, timer.join().unwrap_or(true), stdout, without_proxy_notice(&errors.join().unwrap_or_default()))
    });
    running.finish(exit)?;
    Ok(Captured { exit, timed_out, stdout: stdout.map_err(Error::Output)?, stderr, report })
}
