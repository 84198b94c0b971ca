//! The macOS back end, against stand-ins for `osascript`, `pbcopy` and `pbpaste`.

use super::*;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// It knows the three scripts apart by their words, and acts out an application with a chat box.
const OSASCRIPT: &str = r#"
printf '%s\n' "$2" >> scripts
script=$2 app=$3
shift 3
printf '%s\n' "$app" >> apps
case $script in
*keystroke*)
    [ "$(cat focus)" = front ] || { echo back; exit; }
    echo "$*" >> log
    [ ! -e "on $*" ] || . "./on $*"
    case $* in
    'command v') cp clipboard box ;;
    'code 36') cp box sent; (cd "$workspace" && sh "$mac/agent") < sent > /dev/null 2>&1 & ;;
    esac
    echo pressed ;;
*activate*) echo activate >> log; [ -e locked ] || echo front > focus ;;
*) cat focus ;;
esac"#;

pub struct Mac {
    pub world: World,
    folder: PathBuf,
}

impl Mac {
    /// `agent` is the script that the application runs for a prompt.
    pub fn new(mut world: World, agent: &str) -> Self {
        let folder = world.root.join("mac");
        let head = format!("#!/bin/sh\nmac={} workspace={}\ncd $mac\n", folder.display(), world.workspace.display());
        let pbcopy = "case $LC_ALL in *.UTF-8) cat > clipboard ;; *) exit 1 ;; esac; echo pbcopy >> log";
        for (name, body) in [("osascript", OSASCRIPT), ("pbcopy", pbcopy), ("pbpaste", "cat clipboard")] {
            world.script(folder.join("bin").join(name), &format!("{head}{body}\n"));
        }
        world.set("PATH", format!("{}/bin:/usr/bin:/bin", folder.display()));
        world.config("[desktop]\nbackend = 'macos'\nsample_ms = 100\nkey_pause_ms = 1\n");
        let mac = Self { world, folder };
        mac.put("focus", "back").put("clipboard", "the user's own").put("log", "").put("agent", agent);
        mac
    }

    pub fn put(&self, name: &str, content: &str) -> &Self {
        self.world.write(self.folder.join(name), content);
        self
    }

    pub fn get(&self, name: &str) -> String {
        self.world.read(self.folder.join(name)).unwrap_or_default()
    }

    /// What was done since the last look.
    pub fn steps(&self) -> Vec<String> {
        let steps = self.get("log").lines().map(str::to_owned).collect();
        self.put("log", "");
        steps
    }

    pub fn send(&self, prompt: &str, seconds: f64) -> Reply {
        self.world.serve(&COMPAT).call("send_to_app", json!({"prompt": prompt, "waitSeconds": seconds}))
    }
}

pub const SEQUENCE: [&str; 8] =
    ["pbcopy", "activate", "command l", "command a", "code 51", "command v", "code 36", "pbcopy"];

#[test]
fn the_keys_come_once_in_order_and_the_clipboard_comes_back() {
    let mac = Mac::new(repository(), "echo new > a");
    let prompt = "Ändere \"a\"\n\tbitte 🙂\n";
    assert_eq!(mac.send(prompt, 100.0).ok()["status"], "settled");
    assert_eq!(mac.steps(), SEQUENCE);
    assert_eq!([mac.get("sent"), mac.get("clipboard")], [prompt, "the user's own"]);
    assert_eq!(BTreeSet::from_iter(mac.get("apps").lines()), ["Antigravity"].into());
}

#[test]
fn names_and_keys_are_arguments_and_never_script() {
    let mut mac = Mac::new(repository(), "");
    let app = "Cursor\" & (do shell script \"id\") & \"";
    mac.world.set("MCP_BRIDGE_APP", app).set("MCP_BRIDGE_SHORTCUT", "Shift+\\");
    mac.send("a canary", 0.0).ok();
    assert_eq!(mac.steps()[2], "command \\ +shift");
    assert_eq!(BTreeSet::from_iter(mac.get("apps").lines()), [app].into());
    let scripts = mac.get("scripts");
    assert!(scripts.contains("on run argv") && !["Cursor", "\\", "canary"].iter().any(|it| scripts.contains(it)));
}

#[test]
fn no_key_follows_a_loss_of_focus_at_any_step() {
    for (at, key) in SEQUENCE.into_iter().enumerate().take(6).skip(2) {
        let mac = Mac::new(World::new(), "");
        let message = mac.put(&format!("on {key}"), "echo back > focus").send("hi", 0.0).error("interrupted");
        assert_has!(message, "Antigravity lost the focus before");
        assert_has!(message, if key == "command v" { "in the chat box, unsent" } else { "Nothing was sent" });
        assert_eq!(mac.steps(), [&SEQUENCE[..=at], &["pbcopy"]].concat());
        assert_eq!((mac.get("clipboard"), &mac.world.audit()[0]["sent"]), ("the user's own".into(), &json!(false)));
    }
}

#[test]
fn a_key_that_fails_is_not_tried_again() {
    let mac = Mac::new(World::new(), "");
    let message = mac.put("on code 36", "echo 'execution error' >&2; exit 1").send("hi", 0.0).error("cli_failed");
    assert_has!(message, "osascript failed: execution error. The prompt may have been sent");
    assert_eq!(mac.steps(), SEQUENCE);

    mac.put("on command l", "echo 'osascript is not allowed to send keystrokes. (1002)' >&2; exit 1");
    assert_has!(mac.send("hi", 0.0).error("denied"), "Accessibility");
    assert_eq!(mac.steps(), ["pbcopy", "activate", "command l", "pbcopy"]);
}

#[test]
fn what_the_user_copies_midway_is_neither_pasted_nor_lost() {
    let mac = Mac::new(World::new(), "");
    let reply = mac.put("on command a", "printf password > clipboard").send("hi", 0.0);
    assert_has!(reply.error("interrupted"), "took the clipboard");
    assert_eq!(
        (mac.steps(), mac.get("clipboard")),
        (SEQUENCE[..5].iter().map(|it| it.to_string()).collect(), "password".into())
    );
}

#[test]
fn an_application_that_is_absent_or_stays_behind_gets_no_key() {
    let mac = Mac::new(World::new(), "");
    assert_has!(mac.put("focus", "absent").send("hi", 0.0).error("cli_missing"), "Antigravity is not running");
    assert!(mac.steps().is_empty());

    let reply = mac.put("focus", "back").put("locked", "").send("hi", 0.0);
    assert_has!(reply.error("interrupted"), "did not come to the front");
    assert_eq!(mac.steps(), ["pbcopy", "activate", "activate", "activate", "pbcopy"]);
}
