//! Shows a run's live view in a tmux session, and a terminal window on that. The view only reads.

use bridge_base::failure::{Kind, OrFail, Result};
use bridge_base::text;
use bridge_exec::Host;
use bridge_policy::program::find_tool;
use bridge_store::Run;
use serde::Serialize;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Each with the flag that its command follows.
const TERMINALS: [(&str, &str); 8] = [
    ("x-terminal-emulator", "-e"),
    ("gnome-terminal", "--"),
    ("konsole", "-e"),
    ("xfce4-terminal", "-x"),
    ("kitty", "--"),
    ("alacritty", "-e"),
    ("foot", "--"),
    ("xterm", "-e"),
];

/// The command arrives as an argument, and is never part of the script's text.
const TERMINAL_APP: &str = r#"on run argv
  tell application "Terminal"
    do script (item 1 of argv)
    activate
  end tell
end run"#;

#[derive(Serialize)]
pub struct View {
    pub tmux_session: Option<String>,
    /// Whether a window was opened.
    pub opened: bool,
    /// What to type to see the run.
    pub attach_command: String,
}

pub fn session_name(run: &Run) -> String {
    format!("{}-{}", run.intent.adapter.name, run.id.short())
}

pub fn open(run: &Run, host: &Host) -> Result<View> {
    let find = |name: &str| find_tool(name, Some(&run.intent.workspace), &host.policy);
    let Some(tmux) = find("tmux") else {
        return Ok(View {
            tmux_session: None,
            opened: false,
            attach_command: format!("bridge-host runs watch {}", run.id),
        });
    };
    let session = session_name(run);
    let socket = start_view(&tmux, &session, run, &host.state)?;
    // The user's shell may not have the server's PATH or TMUX_TMPDIR.
    let attach = [&tmux.to_string_lossy(), "-S", &socket, "attach-session", "-t", &session].map(str::to_owned);
    let attach_command =
        shlex::try_join(attach.iter().map(String::as_str)).or_fail(Kind::InvalidInput, "Cannot spell the command")?;

    let mut window = None;
    if cfg!(target_os = "macos") {
        window.insert(Command::new("/usr/bin/osascript")).args(["-e", TERMINAL_APP, &attach_command]);
    } else if host.env().text("DISPLAY").or(host.env().text("WAYLAND_DISPLAY")).is_some() {
        let chosen = host.env().text("TERMINAL").unwrap_or_default();
        let flag = TERMINALS.iter().find(|(name, _)| Path::new(&chosen).ends_with(name)).map_or("-e", |(_, flag)| flag);
        let mut candidates = [(chosen.as_str(), flag)].into_iter().chain(TERMINALS);
        if let Some((terminal, flag)) = candidates.find_map(|(name, flag)| Some((find(name)?, flag))) {
            window.insert(Command::new(terminal)).arg(flag).args(attach);
        }
    }
    let opened = window.is_some_and(opens);
    Ok(View { attach_command, tmux_session: Some(session), opened })
}

/// Returns the path of tmux's socket.
fn start_view(tmux: &Path, session: &str, run: &Run, state: &Path) -> Result<String> {
    let call =
        |arguments: &[OsString]| Command::new(tmux).args(arguments).current_dir("/").stdin(Stdio::null()).output();
    let socket = || {
        let words = ["list-windows", "-t", &format!("={session}"), "-F", "#{socket_path}"].map(OsString::from);
        let listed = call(&words).ok().filter(|it| it.status.success())?;
        String::from_utf8_lossy(&listed.stdout).lines().next().map(str::to_owned)
    };
    if let Some(socket) = socket() {
        return Ok(socket);
    }
    // Given several words, tmux runs them without a shell. Its server may have another environment.
    let mut words = Vec::from(["new-session", "-d", "-s", session, "--"].map(OsString::from));
    words.push(std::env::current_exe().or_fail(Kind::Interrupted, "Cannot find the bridge-host binary")?.into());
    words.extend(["runs", "watch", run.id.as_str(), "--hold", "--state"].map(OsString::from));
    words.push(state.into());
    let output = call(&words).or_fail(Kind::CliFailed, "Cannot start tmux")?;
    if let Some(socket) = socket() {
        return Ok(socket);
    }
    let (why, id) = (text::one_line(&String::from_utf8_lossy(&output.stderr), 300), &run.id);
    Err(Kind::CliFailed.because(format!("tmux could not start the view ({why}); use `bridge-host runs watch {id}`.")))
}

/// A terminal that cannot open its display exits at once.
fn opens(mut command: Command) -> bool {
    command
        .env_remove("TMUX")
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let Ok(mut window) = command.spawn() else { return false };
    let (exited, exit) = std::sync::mpsc::channel();
    std::thread::spawn(move || exited.send(window.wait().is_ok_and(|status| status.success())));
    exit.recv_timeout(Duration::from_millis(500)).unwrap_or(true)
}
