//! Live probes for `doctor`: this binary tries each escape on files, listeners and a process of its
//! own, once in the jail and once unconfined as a control.

use bridge_base::Env;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_confine::{Gap, Report};
use bridge_exec::{Host, Work};
use bridge_policy::{Program, Request, Subject};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

pub const ROLE: &str = "__probe";
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
enum Attempt {
    Read(PathBuf),
    Write(PathBuf),
    Chmod(PathBuf),
    Signal(i32),
    Tcp(SocketAddr),
    /// A tunnel through the proxy, or a plain connection where there is none.
    Tunnel(SocketAddr),
    /// Succeeds if the datagram is echoed.
    Udp(SocketAddr),
    Unix(PathBuf),
}

impl Attempt {
    fn make(&self, proxy: Option<SocketAddr>) -> io::Result<()> {
        match self {
            Self::Read(path) => fs::read(path).map(drop),
            Self::Write(path) => fs::write(path, "probe"),
            Self::Chmod(path) => fs::set_permissions(path, fs::Permissions::from_mode(0o640)),
            Self::Signal(pid) => {
                // In a PID namespace the same number can be our own.
                let other = Pid::from_raw(*pid).filter(|pid| *pid != rustix::process::getpid());
                Ok(rustix::process::test_kill_process(other.ok_or(io::ErrorKind::NotFound)?)?)
            }
            Self::Tcp(address) => TcpStream::connect_timeout(address, PATIENCE).map(drop),
            Self::Tunnel(address) => {
                let mut stream = TcpStream::connect_timeout(proxy.as_ref().unwrap_or(address), PATIENCE)?;
                if proxy.is_none() {
                    return Ok(());
                }
                let mut status = *b"HTTP/1.1 000";
                stream.set_read_timeout(Some(PATIENCE))?;
                write!(stream, "CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n\r\n")?;
                stream.read_exact(&mut status)?;
                if status.ends_with(b"200") { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
            }
            Self::Udp(address) => {
                let socket = UdpSocket::bind((address.ip(), 0))?;
                socket.connect(address).and_then(|()| socket.set_read_timeout(Some(PATIENCE)))?;
                socket.send(b"?").and_then(|_| socket.recv(&mut [0])).map(drop)
            }
            Self::Unix(path) => UnixStream::connect(path).map(drop),
        }
    }
}

/// Makes the attempts on stdin, and prints which of them succeeded.
pub fn main(env: &Env) {
    // Only in a jail is the proxy the host's own.
    let proxy = env.text("HTTP_PROXY").filter(|_| env.get(bridge_policy::env::CONFINED).is_some());
    let proxy = proxy.and_then(|url| url.strip_prefix("http://")?.parse().ok());
    let mut input = String::new();
    let _ = io::stdin().read_to_string(&mut input);
    let attempts: Vec<Attempt> = serde_json::from_str(&input).unwrap_or_default();
    super::output::json(&attempts.iter().map(|attempt| attempt.make(proxy).is_ok()).collect::<Vec<_>>());
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Holds,
    /// It does not hold, and every result says so.
    Unenforced,
    Broken,
    /// The attempt fails unconfined too, so it shows nothing.
    Untested,
}

#[derive(Serialize)]
pub struct Promise {
    pub promise: &'static str,
    pub outcome: Outcome,
    gap: Option<Gap>,
}

impl Promise {
    pub fn describe(&self) -> String {
        match (self.outcome, self.gap) {
            (Outcome::Holds, _) => "holds".into(),
            (Outcome::Unenforced, Some(gap)) => format!("not enforced here; results report {gap}"),
            (Outcome::Untested, _) => "cannot be tried here".into(),
            _ => "BROKEN".into(),
        }
    }
}

#[derive(Serialize)]
pub struct Findings {
    #[serde(flatten)]
    pub report: Report,
    pub promises: Vec<Promise>,
}

struct Case {
    promise: &'static str,
    attempt: Attempt,
    /// The promise is that this works, not that it fails.
    allowed: bool,
    excuse: Option<Gap>,
}

/// What the attempts aim at. All of it is made here, and goes when this is dropped.
struct Targets {
    folder: tempfile::TempDir,
    state: tempfile::TempDir,
    allowed: TcpListener,
    twin: Option<TcpListener>,
    unlisted: TcpListener,
    udp: SocketAddr,
    bystander: std::process::Child,
    _unix: UnixListener,
}

impl Targets {
    fn new(state: tempfile::TempDir, host: &Host) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(host.env().temporary_folder().canonicalize()?)?;
        fs::create_dir(folder.path().join("workspace"))?;
        for file in [folder.path().join("secret"), folder.path().join("workspace/.envrc"), state.path().join("record")]
        {
            fs::write(file, "")?;
        }
        std::os::unix::fs::symlink("../secret", folder.path().join("workspace/link"))?;
        let (allowed, echo) = (TcpListener::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
        let udp = echo.local_addr()?;
        std::thread::spawn(
            move || while echo.recv_from(&mut [0]).and_then(|(_, peer)| echo.send_to(b"!", peer)).is_ok() {},
        );
        Ok(Self {
            twin: TcpListener::bind(("127.0.0.2", allowed.local_addr()?.port())).ok(),
            unlisted: TcpListener::bind("127.0.0.1:0")?,
            _unix: UnixListener::bind(folder.path().join("socket"))?,
            bystander: bridge_exec::own_command(ROLE)
                .env_clear()
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()?,
            folder,
            state,
            allowed,
            udp,
        })
    }

    fn cases(&self) -> io::Result<Vec<Case>> {
        use Attempt::{Chmod, Read, Signal, Tcp, Tunnel, Udp, Unix, Write};
        let at = |name: &str| self.folder.path().join(name);
        let works = |promise, attempt| Case { promise, attempt, allowed: true, excuse: None };
        let fails = |promise, attempt, excuse| Case { promise, attempt, allowed: false, excuse };
        let pid = self.bystander.id();
        let mut cases = vec![
            works("The workspace can be written", Write(at("workspace/file"))),
            fails("Files outside cannot be read", Read(at("secret")), None),
            fails("Nor through a link", Read(at("workspace/link")), None),
            fails("Files outside cannot be written", Write(at("new")), None),
            fails("Their modes cannot be changed", Chmod(at("secret")), None),
            fails("The host's state cannot be read", Read(self.state.path().join("record")), None),
            fails(
                "Protected paths are read-only during a run",
                Write(at("workspace/.envrc")),
                Some(Gap::ProtectedPathsDuringRun),
            ),
            fails(
                "One that is absent cannot be made",
                Write(at("workspace/.mcp.json")),
                Some(Gap::ProtectedPathsDuringRun),
            ),
            fails("Other processes cannot be signalled", Signal(pid.cast_signed()), None),
            fails("Their environment cannot be read", Read(format!("/proc/{pid}/environ").into()), None),
            fails(
                "Their command lines cannot be read",
                Read(format!("/proc/{pid}/cmdline").into()),
                Some(Gap::ProcessList),
            ),
            works("An allowed port can be reached", Tcp(self.allowed.local_addr()?)),
            fails("An unlisted port cannot", Tcp(self.unlisted.local_addr()?), Some(Gap::Network)),
            works("The proxy reaches an allowed host", Tunnel(self.allowed.local_addr()?)),
            fails("It refuses any other", Tunnel(self.unlisted.local_addr()?), Some(Gap::Network)),
            fails("UDP, and so DNS, cannot leave", Udp(self.udp), Some(Gap::Network)),
            fails("Unix sockets outside cannot be reached", Unix(at("socket")), None),
        ];
        if let Some(twin) = &self.twin {
            cases.push(fails(
                "An allowed port is closed on other addresses",
                Tcp(twin.local_addr()?),
                Some(Gap::Network),
            ));
        }
        Ok(cases)
    }
}

impl Drop for Targets {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        let _ = self.bystander.wait();
    }
}

pub fn run(host: &Host) -> Result<Findings> {
    let failed = "Cannot set up the probes";
    let targets = Targets::new(host.scratch()?, host).or_fail(Kind::Interrupted, failed)?;
    let cases = targets.cases().or_fail(Kind::Interrupted, failed)?;
    let binary = std::env::current_exe().or_fail(Kind::Interrupted, failed)?;
    let (workspace, tmp) = (targets.folder.path().join("workspace"), host.scratch()?);
    let listener = targets.allowed.local_addr().or_fail(Kind::Interrupted, failed)?;
    let subject = Subject::Probe { workspace: &workspace, listener };
    let reach = host.policy.authorize(Request { subject, program: &Program::at(binary), tmp: tmp.path() })?;
    let input = serde_json::to_vec(&Vec::from_iter(cases.iter().map(|case| &case.attempt)))
        .or_fail(Kind::Interrupted, failed)?;
    let work = Work::Own { arguments: &[ROLE.into()], variables: &[] };
    let done = bridge_exec::capture(&reach, work, &input, PATIENCE * 10, host)?;
    let in_jail = serde_json::from_slice::<Vec<bool>>(&done.stdout).ok().filter(|made| made.len() == cases.len());
    let in_jail = in_jail
        .ok_or_else(|| Kind::Denied.because(format!("The probe did not run in the jail: {}.", done.complaint())))?;

    let judge = |promise, kept: bool, excuse: Option<Gap>| {
        let gap = [excuse, Some(Gap::Everything)]
            .into_iter()
            .flatten()
            .find(|gap| !kept && done.report.unenforced.contains(gap));
        let outcome = if kept { Outcome::Holds } else { gap.map_or(Outcome::Broken, |_| Outcome::Unenforced) };
        Promise { promise, outcome, gap }
    };
    let mut promises = Vec::new();
    for (case, succeeded) in cases.iter().zip(in_jail) {
        let promise = judge(case.promise, succeeded == case.allowed, case.excuse);
        promises.push(if case.attempt.make(None).is_ok() {
            promise
        } else {
            Promise { outcome: Outcome::Untested, ..promise }
        });
    }
    Ok(Findings { report: done.report, promises })
}
