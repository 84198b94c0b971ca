//! The keys that send a prompt. Each is pressed at most once, and only while the application has the focus.

use super::app::{App, Shortcut};
use super::macos::Macos;
use super::x11::X11;
use bridge_base::failure::{Failure, Kind, Result};
use bridge_base::poll::within;
use bridge_config::Backend;
use bridge_exec::Host;
use bridge_git::Watch;
use serde::Serialize;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

const ACTIVATIONS: usize = 3;
const ACTIVATION_TIME: Duration = Duration::from_secs(2);
/// How many key pauses to wait for the chat panel, which takes longer to open than a key press takes.
const OPENING_PAUSES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    NotRunning,
    Background,
    Frontmost,
}

#[derive(Clone, Copy)]
pub enum Key {
    /// With Cmd or Ctrl.
    Command(Shortcut),
    Delete,
    Return,
}

/// One system's way to reach the application and the clipboard.
pub trait Screen {
    fn presence(&mut self) -> Result<Presence>;
    fn activate(&mut self) -> Result<()>;
    /// False, with nothing pressed, if the application does not have the focus.
    fn press(&mut self, key: Key) -> Result<bool>;
    /// The selected text, if the system can report it.
    fn selection(&mut self) -> Result<Option<Vec<u8>>>;
    /// Saves what the clipboard has, and puts `text` there.
    fn borrow_clipboard(&mut self, text: &str) -> Result<()>;
    fn clipboard_holds(&mut self, text: &str) -> Result<bool>;
    /// Waits until the application has fetched the pasted text. Returns true if that cannot be found out.
    fn paste_was_taken(&mut self) -> bool;
    /// Puts back what was saved, unless someone has copied something over `text` since.
    fn return_clipboard(&mut self, text: &str) -> Result<()>;
}

pub fn screen(app: &App, workspace: &Path, host: &Host) -> Result<Box<dyn Screen>> {
    Ok(match app.backend.unwrap_or(if cfg!(target_os = "macos") { Backend::Macos } else { Backend::X11 }) {
        Backend::Macos => Box::new(Macos::new(app, host)?),
        Backend::X11 => Box::new(X11::new(app, workspace, host)?),
    })
}

pub struct Typist<'a> {
    pub screen: &'a mut dyn Screen,
    app: &'a App,
    canceled: &'a dyn Fn() -> bool,
    /// What the user would find if typing stopped now.
    state: &'static str,
    /// Return was pressed, or may have been.
    pub sent: bool,
    pub warnings: Vec<String>,
}

impl<'a> Typist<'a> {
    pub fn new(screen: &'a mut dyn Screen, app: &'a App, canceled: &'a dyn Fn() -> bool) -> Self {
        Self { screen, app, canceled, state: "Nothing was sent.", sent: false, warnings: Vec::new() }
    }

    pub fn send(&mut self, prompt: &str, watch: &Watch) -> Result<()> {
        let typed = self.screen.borrow_clipboard(prompt).and_then(|()| self.type_in(prompt, watch));
        if let Err(failure) = self.screen.return_clipboard(prompt) {
            self.warnings.push(format!("The clipboard was not restored: {failure}"));
        }
        typed.map_err(|Failure { kind, message }| {
            kind.because([&[message, self.state.into()][..], &self.warnings].concat().join(" "))
        })
    }

    fn type_in(&mut self, prompt: &str, watch: &Watch) -> Result<()> {
        let (name, pause) = (&self.app.name, self.app.key_pause);
        self.bring_forward()?;
        sleep(pause);
        self.press(Key::Command(self.app.shortcut), "the chat shortcut", pause * OPENING_PAUSES)?;
        self.press(Key::Command(Shortcut::plain('a')), "select all", pause)?;
        self.check_selection(watch)?;
        self.press(Key::Delete, "Delete", pause)?;
        if !self.screen.clipboard_holds(prompt)? {
            return Err(Kind::Interrupted.because("Something else took the clipboard before the paste; try again."));
        }
        self.press(Key::Command(Shortcut::plain('v')), "the paste", Duration::ZERO)?;
        // If the clipboard were restored before the application has fetched the prompt, the user's own content would be
        // pasted.
        if !self.screen.paste_was_taken() {
            return Err(Kind::CliFailed.because(format!(
                "{name} did not take the paste; check that MCP_BRIDGE_SHORTCUT puts the cursor in its chat box."
            )));
        }
        self.state = "The prompt is in the chat box, unsent.";
        sleep(pause);
        self.press(Key::Return, "Return", pause)
    }

    /// Fails if a whole file is selected. The focus check covers only the window, and the shortcut may have left the
    /// cursor in an editor there.
    fn check_selection(&mut self, watch: &Watch) -> Result<()> {
        let selected = self.screen.selection()?.filter(|text| !text.trim_ascii().is_empty());
        let Some(file) = selected.map(|text| watch.file_with(&text)).transpose()?.flatten() else { return Ok(()) };
        Err(Kind::Interrupted.because(format!(
            "All of {file} is selected, so the cursor seems to be in an editor; select something else, and check that \
             MCP_BRIDGE_SHORTCUT opens the chat."
        )))
    }

    /// This is the only step that is tried again, since it types nothing.
    fn bring_forward(&mut self) -> Result<()> {
        for _ in 0..ACTIVATIONS {
            self.screen.activate()?;
            let in_front = || self.screen.presence().map(|it| (it == Presence::Frontmost).then_some(())).transpose();
            if let Some(arrived) = within(ACTIVATION_TIME, in_front) {
                return arrived;
            }
        }
        Err(Kind::Interrupted.because(format!(
            "{} did not come to the front; unlock the screen or close its dialog, and try again.",
            self.app.name
        )))
    }

    fn press(&mut self, key: Key, what: &str, pause: Duration) -> Result<()> {
        if (self.canceled)() {
            return Err(Kind::Interrupted.because("The call was canceled."));
        }
        let pressed = self.screen.press(key);
        // A helper that failed may have pressed the key first.
        if matches!(key, Key::Return) && pressed != Ok(false) {
            (self.sent, self.state) = (true, "The prompt may have been sent, so look before you send it again.");
        }
        if !pressed? {
            return Err(Kind::Interrupted.because(format!(
                "{} lost the focus before {what}, so no more keys were pressed; leave the screen alone and try again.",
                self.app.name
            )));
        }
        sleep(pause);
        Ok(())
    }
}
