//! A screen of the test's own, with a window manager, and Chromium on `tests/desktop` as the IDE.

use crate::support::{World, eventually, is_offline, is_root, on_path, repository, tools, until};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub const NEEDS: &str =
    "a network of loopback alone, node, and the packages chromium, openbox, xclip, xdotool and xvfb";
/// The title of the window that has the workspace open.
pub const TITLE: &str = "a - ws - Cursor";

pub fn can_run() -> bool {
    let installed = ["chromium", "openbox", "xclip", "xdotool", "Xvfb"].iter().all(|name| on_path(name).is_some());
    installed && is_offline() && tools().join("node/bin/node").is_file()
}

pub struct Ide {
    folder: PathBuf,
    url: String,
    children: Vec<Child>,
}

impl Ide {
    /// Starts all but the IDE's windows, and points the world at the screen.
    pub fn screen(world: &mut World) -> Self {
        let folder = world.root.join("ide");
        let [log, agent] = ["log", "agent"].map(|name| world.write(folder.join(name), ""));
        let mut ide = Self { folder, url: String::new(), children: Vec::new() };
        // Its one socket is an abstract one, which nothing outside the tests' network can see.
        let only_abstract = ["-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix", "-noreset"];
        let display = ide.start_and_read(world.program(on_path("Xvfb").unwrap()).args(only_abstract));
        world.set("DISPLAY", format!(":{display}")).set("MCP_BRIDGE_APP", "Cursor");
        world.config("[desktop]\nsample_ms = 300\nkey_pause_ms = 100\n");
        ide.start(world.program(on_path("openbox").unwrap()).stdout(Stdio::null()));
        until("the window manager", || world.sh("xdotool get_desktop").code == Some(0));
        let server = repository().join("tests/desktop/server.mjs");
        ide.url = ide.start_and_read(world.program(tools().join("node/bin/node")).args([server, log, agent]));
        ide
    }

    pub fn new(world: &mut World) -> Self {
        let mut ide = Self::screen(world);
        ide.open(world, TITLE);
        ide
    }

    /// Opens a window, and returns its id once it has the focus.
    pub fn open(&mut self, world: &World, title: &str) -> String {
        let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --password-store=basic --ozone-platform=x11 --class=Cursor";
        let mut chromium = world.program(on_path("chromium").unwrap());
        chromium.args(quiet.split_whitespace()).args(is_root().then_some("--no-sandbox")).env("TMPDIR", &self.folder);
        chromium.arg(format!("--user-data-dir={}", self.folder.join("profile").display()));
        self.start(
            chromium.arg(format!("--app={}/?title={}", self.url, title.replace(' ', "+"))).stdout(Stdio::null()),
        );
        let search = format!("xdotool search --onlyvisible --name '^{title}$'");
        let window = eventually("the IDE's window", || Some(world.sh(&search)).filter(|it| it.code == Some(0))).ok();
        world.sh(&format!("xdotool windowactivate --sync {window}")).ok();
        window
    }

    fn start(&mut self, command: &mut Command) -> &mut Child {
        self.children.push_mut(command.process_group(0).stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn start_and_read(&mut self, command: &mut Command) -> String {
        let stdout = self.start(command.stdout(Stdio::piped())).stdout.as_mut().unwrap();
        BufReader::new(stdout).lines().next().expect("it did not start").unwrap()
    }

    /// The shell script that its agent runs for a prompt, which is on stdin.
    pub fn will(&self, script: &str) {
        std::fs::write(self.folder.join("agent"), script).unwrap();
    }

    /// The text of each `key`, `edit` or `prompt` that a window has had.
    pub fn got(&self, title: &str, event: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let matching = lines.filter(|line| line["window"] == title && line["event"] == event);
        matching.map(|line| line["text"].as_str().unwrap().into()).collect()
    }

    /// The keys that a window has had since the last look. F9 is pressed last, so that none can be on its way.
    pub fn keys(&self, world: &World, title: &str) -> Vec<String> {
        let looks = |keys: &[String]| keys.iter().filter(|key| *key == "F9").count();
        let earlier = looks(&self.got(title, "key"));
        let search = format!("xdotool search --onlyvisible --name '^{title}$'");
        world.sh(&format!("{search} windowactivate --sync && xdotool key F9")).ok();
        let keys = eventually("the last key", || Some(self.got(title, "key")).filter(|keys| looks(keys) > earlier));
        keys.split(|key| key == "F9").nth(earlier).unwrap().to_vec()
    }
}

impl Drop for Ide {
    fn drop(&mut self) {
        for child in self.children.iter_mut().rev() {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            let _ = child.wait();
        }
    }
}
