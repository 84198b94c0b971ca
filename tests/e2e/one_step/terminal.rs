//! `launch`, `exec` and questions at a terminal: bash in a real tmux.

use super::*;
use crate::clis::{Cli, NEEDS, Rig};
use crate::support::{Mode, on_path, until};

in_both_modes!(
    a_command_has_a_terminal_of_its_own,
    nothing_can_be_typed_into_the_users_shell,
    codex_shows_its_own_screen
);

struct Pane<'a>(&'a World);

impl<'a> Pane<'a> {
    fn open(world: &'a World) -> Self {
        let pane = Self(world);
        let run = format!("{} {}", world.binary().display(), world.flags.join(" "));
        let start = world.write(world.home.join("bashrc"), format!("PS1='ready> '; alias host='{run}'"));
        pane.tmux(&format!("new -d -x 110 -y 40 'bash --rcfile {}'", start.display()));
        pane.shows("ready>");
        pane
    }

    fn tmux(&self, command: &str) -> String {
        self.0.sh(&format!("SHELL=/bin/sh LANG=C.UTF-8 tmux -S \"$HOME/tmux\" {command}")).ok()
    }

    fn press(&self, key: &str) {
        self.tmux(&format!("send-keys {key}"));
    }

    fn enter(&self, line: &str) {
        self.tmux(&format!("send-keys -l {}", shlex::try_quote(line).unwrap()));
        self.press("Enter");
    }

    fn text(&self) -> String {
        self.tmux("capture-pane -p -J")
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        let start = std::time::Instant::now();
        while !self.text().contains(text) {
            assert!(start.elapsed() < crate::support::PATIENCE / 2, "expected {text:?} in:\n{}", self.text());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    /// Waits for the prompt at the end of the screen.
    fn is_at_the_shell(&self) {
        until("the user's shell", || self.text().ends_with("ready>"));
    }
}

fn a_command_has_a_terminal_of_its_own(mode: Mode) {
    require!(on_path("tmux").is_some(), "tmux");
    let world = World::in_mode(mode);
    let script = "trap 'echo size $(stty size)' WINCH; trap 'printf \"\\033[?1049h\\033[?25l\"; stty raw; exit 5' INT
        echo on $(tty) $TERM > /dev/stderr; kill -WINCH $$; while :; do read -r line && echo got $line; done";
    world.write("screen.sh", script);
    let pane = Pane::open(&world);
    pane.enter("stty -g > before; host exec -- sh screen.sh");
    pane.shows("on /dev/pts/");
    pane.shows("size 40 110");
    pane.tmux("resize-window -x 90 -y 30");
    pane.shows("size 30 90");

    pane.press("C-z");
    pane.shows("Stopped");
    pane.is_at_the_shell();
    pane.tmux("resize-window -x 100 -y 35");
    pane.enter("fg; echo code $?; stty -g | cmp - before && echo same' modes'");
    pane.shows("size 35 100");
    pane.enter("word");
    pane.shows("got word");
    pane.press("C-c");
    pane.shows("code 5");
    pane.shows("same modes");
    assert_eq!(pane.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1");
}

fn nothing_can_be_typed_into_the_users_shell(mode: Mode) {
    require!(on_path("tmux").is_some(), "tmux");
    let world = World::in_mode(mode);
    let push = r#"
import fcntl, os, sys, termios
for path in ["/dev/tty", "/dev/stdin", sys.argv[1]]:
    try:
        fcntl.ioctl(os.open(path, os.O_RDWR), termios.TIOCSTI, b"x")
        print("pushed")
    except OSError:
        pass
os.write(1, b"\033[5n\033[c\033[>q" * 20)"#;
    world.write("push.py", push);
    let pane = Pane::open(&world);
    let listen = "stty -icanon; read -r -t 1 -N 1 typed; stty icanon; echo typed ${#typed} in";
    pane.enter(&format!("host exec -- python3 push.py $(tty); {listen} jail"));
    pane.shows("typed 0 in jail");
    assert!(!pane.text().contains("pushed"), "{}", pane.text());
    pane.enter(&format!("python3 push.py $(tty); {listen} control"));
    pane.shows("typed 1 in control");
}

#[test]
fn the_person_is_asked_at_the_terminal() {
    require!(on_path("tmux").is_some(), "tmux");
    let mut world = World::new();
    serve_every_host(&mut world);
    let pane = Pane::open(&world);
    let starts = ["host exec -- sh fetch.sh", "host exec -- sh fetch.sh | cat", "host ask codex \"$ sh fetch.sh\""];
    for (number, start) in starts.iter().enumerate() {
        let hosts = ["y", "w", "n"].map(|answer| format!("{answer}{number}.test"));
        world.write(
            "fetch.sh",
            format!("({}) > $TMPDIR/codes; cat $TMPDIR/codes", fetch(&hosts.each_ref().map(String::as_str))),
        );
        pane.enter(&format!("clear; {start}"));
        for host in &hosts {
            pane.shows(&format!("wants to reach {host}:80"));
            pane.enter(&host[..1]);
        }
        pane.shows("200 200 403");
        pane.is_at_the_shell();
    }
    assert_eq!(world.run(&["allow", "--list"]).ok(), "--host w0.test\n--host w1.test\n--host w2.test");
    assert_has!(world.run(&["launch", "codex"]).complaint(2), "needs a terminal");
}

/// `ready` is on its screen once it takes a prompt.
fn shows_its_own_screen(rig: &Rig, arguments: &str, ready: &str, resume: &str) {
    let (world, name) = (&rig.world, rig.cli.name);
    world.write("work.sh", "echo x > .mcp.json; echo 42th");
    let pane = Pane::open(world);
    let say = |prompt: &str| {
        pane.tmux(&format!("send-keys -l {}", shlex::try_quote(prompt).unwrap()));
        pane.shows(prompt);
        // Text that comes with its Enter is taken for a paste.
        std::thread::sleep(std::time::Duration::from_millis(500));
        pane.press("Enter");
    };
    let quit = || {
        until("it to quit", || {
            pane.press("C-c");
            std::thread::sleep(std::time::Duration::from_millis(300));
            pane.text().contains("[run ")
        });
    };
    pane.enter(&format!("host launch {name} -- {arguments}"));
    pane.shows(ready);
    say("[[show:sh work.sh | tee note]]");
    pane.shows("42th");
    until("its work", || world.read("note").is_some_and(|it| it == "42th\n"));
    pane.press("C-z");
    pane.shows("Stopped");
    pane.is_at_the_shell();
    pane.enter("clear; fg");
    pane.shows(ready);
    quit();

    let line = world.audit().into_iter().rfind(|line| line["event"] == "run").unwrap();
    assert_has!(line["refused"], ".mcp.json");
    assert!(world.audit().iter().all(|line| line["event"] != "answer"), "{:#?}", world.audit());
    world.run(&["runs", "undo", line["runId"].as_str().unwrap()]).ok();
    assert_eq!((world.read("note"), world.read(".mcp.json")), (None, None));

    pane.press("C-u");
    pane.enter(&format!("clear; host launch {name} -- {arguments} {resume}"));
    pane.shows("tee note");
    quit();
}

fn rig(cli: &'static Cli, mode: Mode) -> Option<Rig> {
    (cli.can_run() && on_path("tmux").is_some()).then(|| Rig::new(cli, mode))
}

fn codex_shows_its_own_screen(mode: Mode) {
    let Some(rig) = rig(&crate::clis::codex::CODEX, mode) else { return crate::support::cannot_run(NEEDS) };
    shows_its_own_screen(&rig, "", "mock-model default", "resume --last");
}

#[test]
#[ignore = "make test-slow"]
fn slow_claude_shows_its_own_screen() {
    for mode in [Mode::best(), Mode::floor()] {
        let Some(rig) = rig(&crate::clis::claude::CLAUDE, mode) else { return crate::support::cannot_run(NEEDS) };
        // claude knows a key by its end.
        let key = rig.world.env["ANTHROPIC_API_KEY"].to_str().unwrap();
        let state = serde_json::json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [&key[key.len() - 20..]]},
            "projects": {rig.world.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        rig.world.write(rig.home(".claude.json"), state.to_string());
        shows_its_own_screen(&rig, "--permission-mode=acceptEdits --allowedTools=Bash", "accept edits", "--continue");
    }
}
