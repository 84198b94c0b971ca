//! macOS, through `osascript`, `pbcopy` and `pbpaste`. The scripts are fixed: names and keys are their arguments.

use super::app::App;
use super::helper::Helper;
use super::typing::{Key, Presence, Screen};
use bridge_base::failure::{Kind, Result};
use bridge_exec::Host;

/// Neither query in this script starts the application.
const PRESENCE: &str = r#"on run argv
  set appName to item 1 of argv
  if not (running of application appName) then return "absent"
  if frontmost of application appName then return "front"
  return "back"
end run"#;

const ACTIVATE: &str = r#"on run argv
  set appName to item 1 of argv
  if running of application appName then tell application appName to activate
end run"#;

/// The focus check and the key press are in one script, so that little time passes between them.
const PRESS: &str = r#"on run argv
  set {appName, keyKind, theKey} to items 1 thru 3 of argv
  tell application "System Events"
    set held to {command down}
    if argv contains {"+shift"} then set end of held to shift down
    if argv contains {"+option"} then set end of held to option down
  end tell
  if not (frontmost of application appName) then return "back"
  if keyKind is "code" then
    tell application "System Events" to key code (theKey as integer)
  else
    tell application "System Events" to keystroke theKey using held
  end if
  return "pressed"
end run"#;

/// Errors that mean that Accessibility or Automation has not been granted.
const NOT_PERMITTED: [&str; 4] = ["(1002)", "(-1719)", "(-25211)", "(-1743)"];
/// Errors that mean that no application has the given name.
const UNKNOWN: [&str; 2] = ["(-1728)", "(-10814)"];

pub struct Macos {
    app: String,
    osascript: Helper,
    pbcopy: Helper,
    pbpaste: Helper,
    saved: Option<Vec<u8>>,
}

impl Macos {
    pub fn new(app: &App, host: &Host) -> Result<Self> {
        let find = |name| Helper::find(name, "on macOS, add /usr/bin to it", host);
        let (osascript, pbcopy, pbpaste) = (find("osascript")?, find("pbcopy")?, find("pbpaste")?);
        Ok(Self { app: app.name.clone(), osascript, pbcopy, pbpaste, saved: None })
    }

    fn script(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let answer = self.osascript.attempt(&[&["-e", script, &self.app], arguments].concat(), b"")?;
        let says = |codes: &[&str]| codes.iter().any(|code| answer.stderr.contains(code));
        match answer.succeeded {
            true => Ok(answer.text()),
            false if script == PRESENCE && says(&UNKNOWN) => Ok("absent".into()),
            false if says(&NOT_PERMITTED) => Err(Kind::Denied.because(
                "macOS does not let us press keys; in System Settings, under Privacy & Security, give Accessibility \
                 and Automation to the program that starts bridge-host.",
            )),
            false => Err(self.osascript.failed(&answer)),
        }
    }
}

impl Screen for Macos {
    fn presence(&mut self) -> Result<Presence> {
        Ok(match self.script(PRESENCE, &[])?.as_str() {
            "front" => Presence::Frontmost,
            "back" => Presence::Background,
            _ => Presence::NotRunning,
        })
    }

    fn activate(&mut self) -> Result<()> {
        self.script(ACTIVATE, &[]).map(drop)
    }

    fn press(&mut self, key: Key) -> Result<bool> {
        let mut character = [0; 4];
        let arguments = match key {
            Key::Delete => vec!["code", "51"],
            Key::Return => vec!["code", "36"],
            Key::Command(shortcut) => {
                let held = [shortcut.shift.then_some("+shift"), shortcut.alt.then_some("+option")];
                ["command", shortcut.key.encode_utf8(&mut character)]
                    .into_iter()
                    .chain(held.into_iter().flatten())
                    .collect()
            }
        };
        Ok(self.script(PRESS, &arguments)? == "pressed")
    }

    fn selection(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn borrow_clipboard(&mut self, text: &str) -> Result<()> {
        self.saved = Some(self.pbpaste.run(&[], b"")?.stdout);
        self.pbcopy.run(&[], text.as_bytes()).map(drop)
    }

    fn clipboard_holds(&mut self, text: &str) -> Result<bool> {
        Ok(self.pbpaste.run(&[], b"")?.stdout == text.as_bytes())
    }

    fn paste_was_taken(&mut self) -> bool {
        true
    }

    fn return_clipboard(&mut self, text: &str) -> Result<()> {
        match self.saved.take() {
            Some(saved) if self.clipboard_holds(text)? => self.pbcopy.run(&[], &saved).map(drop),
            _ => Ok(()),
        }
    }
}
