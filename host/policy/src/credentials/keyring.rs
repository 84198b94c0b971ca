//! One entry of the system's keyring, by way of the system's own program.

use crate::{Places, program};
use bridge_base::paths;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use wait_timeout::ChildExt;

/// A locked keyring asks its user, who may not be there.
const PATIENCE: Duration = Duration::from_secs(20);
const SESSION: [&str; 5] = ["HOME", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DISPLAY", "WAYLAND_DISPLAY"];

#[derive(Clone)]
pub struct Entry {
    program: PathBuf,
    session: Vec<(&'static str, OsString)>,
    attributes: Vec<(String, String)>,
}

impl Entry {
    /// None if there is no keyring, or no program to read it with.
    pub(crate) fn new(attributes: Vec<(String, String)>, places: &Places) -> Option<Self> {
        let program = if cfg!(target_os = "macos") {
            "/usr/bin/security".into()
        } else {
            places.env.get("DBUS_SESSION_BUS_ADDRESS").or(places.env.get("XDG_RUNTIME_DIR"))?;
            let mut all = program::search_path(places).into_iter().map(|it| paths::resolve(&it.join("secret-tool")));
            all.find(|it| program::is_executable(it) && !paths::inside_any(it, &places.written()))?
        };
        let session = SESSION.into_iter().filter_map(|name| Some((name, places.env.get(name)?.into())));
        Some(Self { program, session: session.collect(), attributes })
    }

    fn run(&self, action: &[&str], input: &str) -> io::Result<String> {
        let spelled = |(name, value): &(String, String)| match &**name {
            _ if !cfg!(target_os = "macos") => vec![name.clone(), value.clone()],
            "service" => vec!["-s".into(), value.clone()],
            "account" | "username" => vec!["-a".into(), value.clone()],
            _ => Vec::new(),
        };
        let mut command = Command::new(&self.program);
        command.args(action).args(self.attributes.iter().flat_map(spelled)).env_clear().envs(self.session.clone());
        let mut child =
            command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let given = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input.as_bytes()));
        let Some(status) = child.wait_timeout(PATIENCE)? else {
            return child.kill().and_then(|()| child.wait()).and(Err(io::Error::other("the keyring did not answer")));
        };
        let mut output = String::new();
        given.and(child.stdout.map_or(Ok(0), |mut stdout| stdout.read_to_string(&mut output)))?;
        if status.success() { Ok(output.trim().into()) } else { Err(io::Error::other("the keyring refused")) }
    }

    pub fn read(&self) -> io::Result<String> {
        self.run(if cfg!(target_os = "macos") { &["find-generic-password", "-w"] } else { &["lookup", "--"] }, "")
    }

    /// Whether [`Self::write`] could save this. `security` takes a secret only as an argument, which other users can see,
    /// and `secret-tool` cuts one off at 8 KiB.
    pub fn can_hold(secret: &str) -> bool {
        !cfg!(target_os = "macos") && secret.len() < 8192
    }

    pub fn write(&self, secret: &str) -> io::Result<()> {
        if !Self::can_hold(secret) {
            return Err(io::Error::other("the keyring cannot take it"));
        }
        let label = self.attributes.iter().find(|(name, _)| name == "service").map_or("sign-in", |(_, value)| value);
        self.run(&["store", &format!("--label={label}"), "--"], secret).map(drop)
    }
}
