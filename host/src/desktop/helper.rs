//! The small programs through which the host reaches the desktop. Each gets a time limit and only a few variables.

use bridge_base::failure::{Failure, Kind, OrFail, Result};
use bridge_base::{files, text};
use bridge_exec::Host;
use bridge_policy::program::{find_tool, helpers_path};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;
use wait_timeout::ChildExt;

/// Long enough for the user to answer a macOS permission dialog.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);
const MOST_OUTPUT: u64 = 256 << 20;
const VARIABLES: [&str; 4] = ["DISPLAY", "HOME", "TMPDIR", "XAUTHORITY"];

pub struct Helper {
    name: &'static str,
    path: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

pub struct Answer {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim().into()
    }
}

impl Helper {
    pub fn find(name: &'static str, fix: &str, host: &Host) -> Result<Self> {
        let path = find_tool(name, None, &host.policy)
            .ok_or_else(|| Kind::CliMissing.because(format!("There is no `{name}` on PATH; {fix}.")))?;
        let mut variables = vec![("PATH", std::env::join_paths(helpers_path(&host.policy)).unwrap_or_default())];
        variables.extend(VARIABLES.into_iter().filter_map(|name| Some((name, host.env().get(name)?.into()))));
        Ok(Self { name, path, variables })
    }

    /// Starts the helper with `input` on stdin. The helper gets its own process group, since one that holds the
    /// clipboard must survive when a client stops the server's group.
    pub fn start(&self, arguments: &[&str], input: &[u8], output: fn() -> Stdio) -> Result<Child> {
        let mut command = Command::new(&self.path);
        command.args(arguments).env_clear().envs(self.variables.iter().cloned()).current_dir("/").process_group(0);
        // pbcopy reads its input in the locale's encoding, and a desktop client gives us no locale.
        command.env("LC_ALL", if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" });
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(output())
            .stderr(output())
            .spawn()
            .or_fail(Kind::CliFailed, format_args!("Cannot start {}", self.path.display()))?;
        let (stdin, input) = (child.stdin.take(), input.to_vec());
        thread::spawn(move || stdin.map(|mut pipe| pipe.write_all(&input)));
        Ok(child)
    }

    /// Waits for the helper, and returns whether it succeeded.
    pub fn finish(&self, mut child: Child) -> Result<bool> {
        let status =
            child.wait_timeout(TIME_LIMIT).or_fail(Kind::CliFailed, format_args!("Cannot wait for {}", self.name))?;
        // The helper has exited already, unless it timed out.
        let _ = (child.kill(), child.wait());
        status.map(|status| status.success()).ok_or_else(|| self.late())
    }

    pub fn attempt(&self, arguments: &[&str], input: &[u8]) -> Result<Answer> {
        let mut child = self.start(arguments, input, Stdio::piped)?;
        let outputs = [read_aside(child.stdout.take()), read_aside(child.stderr.take())];
        let succeeded = self.finish(child)?;
        let [stdout, stderr] = outputs.map(|output| {
            let read = output.recv_timeout(TIME_LIMIT).map_err(|_| self.late())?;
            read.or_fail(Kind::BadOutput, format_args!("Cannot read {}'s output", self.name))
        });
        Ok(Answer { succeeded, stdout: stdout?, stderr: String::from_utf8_lossy(&stderr?).into() })
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Answer> {
        let answer = self.attempt(arguments, input)?;
        if answer.succeeded { Ok(answer) } else { Err(self.failed(&answer)) }
    }

    pub fn failed(&self, answer: &Answer) -> Failure {
        let said = text::one_line(&answer.stderr, 300);
        let said = if said.is_empty() { "it gave no reason" } else { said.trim_end_matches('.') };
        Kind::CliFailed.because(format!("{} failed: {said}.", self.name))
    }

    fn late(&self) -> Failure {
        let (name, seconds) = (self.name, TIME_LIMIT.as_secs());
        Kind::Timeout
            .because(format!("{name} did not finish in {seconds} seconds; look for an open dialog on the screen."))
    }
}

fn read_aside(pipe: Option<impl Read + Send + 'static>) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || pipe.map(|pipe| sender.send(files::read_at_most(pipe, MOST_OUTPUT))));
    receiver
}
