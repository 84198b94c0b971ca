//! Linux under X11, through `xdotool` and `xclip`.

use super::app::App;
use super::helper::{Helper, TIME_LIMIT};
use super::typing::{Key, Presence, Screen};
use bridge_base::failure::{Kind, Result};
use bridge_base::poll::within;
use bridge_exec::Host;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

const CLIPBOARD: [&str; 2] = ["-selection", "clipboard"];
const TEXT: &str = "UTF8_STRING";
const PASTE_TIME: Duration = Duration::from_secs(10);

pub struct X11 {
    class: String,
    /// The workspace's name, which an IDE shows in its window's title.
    folder: String,
    window: Option<String>,
    xdotool: Helper,
    xclip: Helper,
    /// The clipboard's type and content. None if it was empty.
    saved: Option<(String, Vec<u8>)>,
    owner: Option<Owner>,
}

/// An xclip process that holds the prompt. X stores no clipboard: the owner sends the text to each program that asks.
struct Owner {
    process: Child,
    /// Gets one message when xclip is ready, and one each time that it has sent the text.
    turns: Receiver<()>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl X11 {
    pub fn new(app: &App, workspace: &Path, host: &Host) -> Result<Self> {
        let wayland = host.env().text("WAYLAND_DISPLAY").is_some()
            || host.env().text("XDG_SESSION_TYPE").as_deref() == Some("wayland");
        if wayland && app.backend.is_none() {
            return Err(Kind::CliMissing.because(
                "This is a Wayland session, which has no common way to check the focus or press keys; log in to an \
                 X11 session, or run the IDE under XWayland and set desktop.backend = \"x11\".",
            ));
        }
        if host.env().text("DISPLAY").is_none() {
            return Err(Kind::CliMissing
                .because("DISPLAY is not set, so there is no screen; give this server DISPLAY and XAUTHORITY."));
        }
        let find = |name| Helper::find(name, "install the packages xdotool and xclip", host);
        let literal = |c: char| if r"\.[]()*+?{}|^$".contains(c) { format!("\\{c}") } else { c.into() };
        Ok(Self {
            class: format!("^{}$", app.name.chars().map(literal).collect::<String>()),
            folder: workspace.file_name().unwrap_or_default().to_string_lossy().into(),
            window: None,
            xdotool: find("xdotool")?,
            xclip: find("xclip")?,
            saved: None,
            owner: None,
        })
    }

    /// Runs xdotool. None if the command failed, as it does for a window that has just closed.
    fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        Ok(Some(self.xdotool.attempt(arguments, b"")?).filter(|answer| answer.succeeded).map(|answer| answer.text()))
    }

    /// Picks one of the application's windows. It prefers one whose title names the workspace, then the focused one,
    /// then the topmost.
    fn find_window(&self) -> Result<Option<String>> {
        let found = self.xdotool.attempt(&["search", "--class", &self.class], b"")?;
        if found.stderr.contains("open display") {
            return Err(
                Kind::CliFailed.because("The screen cannot be opened; check this server's DISPLAY and XAUTHORITY.")
            );
        }
        let (focused, mut ranked) = (self.ask(&["getwindowfocus"])?, Vec::new());
        for window in found.text().lines() {
            // Only windows that the window manager handles have a desktop. An IDE has hidden ones too.
            if self.ask(&["get_desktop_for_window", window])?.is_some() {
                let title = self.ask(&["getwindowname", window])?.unwrap_or_default();
                let rank = (names(&title, &self.folder), focused.as_deref() == Some(window));
                ranked.push((rank, window.to_owned()));
            }
        }
        Ok(ranked.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, window)| window))
    }

    fn has_focus(&self) -> Result<bool> {
        Ok(self.window.is_some() && self.ask(&["getwindowfocus"])? == self.window)
    }

    /// None if the clipboard has nothing of that type.
    fn clipboard(&self, kind: &str) -> Result<Option<Vec<u8>>> {
        let answer = self.xclip.attempt(&[&CLIPBOARD[..], &["-out", "-target", kind]].concat(), b"")?;
        Ok(answer.succeeded.then_some(answer.stdout))
    }
}

/// Whether a title such as `main.rs - api - Cursor` has the name as one of its parts.
fn names(title: &str, folder: &str) -> bool {
    let title = format!(" - {} - ", title.replace(['—', '–'], "-"));
    [" - ", " [", " ("].iter().any(|end| title.contains(&format!(" - {folder}{end}")))
}

impl Screen for X11 {
    fn presence(&mut self) -> Result<Presence> {
        let is_open = |window: &String| self.ask(&["getwindowname", window]).map(|title| title.is_some());
        if self.window.as_ref().map(is_open).transpose()? != Some(true) {
            self.window = self.find_window()?;
        }
        Ok(match self.window {
            None => Presence::NotRunning,
            Some(_) if self.has_focus()? => Presence::Frontmost,
            Some(_) => Presence::Background,
        })
    }

    fn activate(&mut self) -> Result<()> {
        self.window.iter().try_for_each(|window| self.xdotool.run(&["windowactivate", window], b"").map(drop))
    }

    fn press(&mut self, key: Key) -> Result<bool> {
        let keys = match key {
            Key::Delete => "BackSpace".into(),
            Key::Return => "Return".into(),
            // An ASCII character's keysym is its code, which spares us the names of punctuation.
            Key::Command(it) => {
                let (shift, alt) = (if it.shift { "shift+" } else { "" }, if it.alt { "alt+" } else { "" });
                format!("ctrl+{shift}{alt}{:#x}", u32::from(it.key))
            }
        };
        if !self.has_focus()? {
            return Ok(false);
        }
        // Earlier reads of the clipboard are forgotten, since this key did not cause them.
        self.owner.iter().for_each(|owner| owner.turns.try_iter().for_each(drop));
        self.xdotool.run(&["key", "--clearmodifiers", &keys], b"").map(|_| true)
    }

    fn selection(&mut self) -> Result<Option<Vec<u8>>> {
        let answer = self.xclip.attempt(&["-selection", "primary", "-out"], b"")?;
        Ok(answer.succeeded.then_some(answer.stdout))
    }

    fn borrow_clipboard(&mut self, text: &str) -> Result<()> {
        let offered = String::from_utf8_lossy(&self.clipboard("TARGETS")?.unwrap_or_default()).into_owned();
        let first = |wanted: fn(&&str) -> bool| offered.lines().find(wanted);
        let kind = first(|kind| *kind == TEXT)
            .or(first(|kind| *kind == "image/png"))
            .or(first(|kind| kind.contains('/') || *kind == "STRING"));
        if let Some(kind) = kind {
            self.saved = self.clipboard(kind)?.map(|content| (kind.into(), content));
        }

        let mut process =
            self.xclip.start(&[&CLIPBOARD[..], &["-in", "-quiet"]].concat(), text.as_bytes(), Stdio::piped)?;
        let (notes, (sender, turns)) = (process.stderr.take(), mpsc::channel());
        std::thread::spawn(move || {
            let lines = notes.into_iter().flat_map(|notes| BufReader::new(notes).lines().map_while(|line| line.ok()));
            lines.filter(|line| line.contains("request number")).try_for_each(|_| sender.send(()))
        });
        let _ = self.owner.insert(Owner { process, turns }).turns.recv_timeout(TIME_LIMIT);
        // xclip reports that it is ready a moment before the X server knows.
        within(PASTE_TIME, || self.clipboard_holds(text).map(|holds| holds.then_some(())).transpose())
            .unwrap_or_else(|| Err(Kind::CliFailed.because("xclip did not take the prompt; check that it works here.")))
    }

    fn clipboard_holds(&mut self, text: &str) -> Result<bool> {
        self.owner.iter().for_each(|owner| owner.turns.try_iter().for_each(drop));
        let holds = self.clipboard(TEXT)?.as_deref() == Some(text.as_bytes());
        // Our own read of the clipboard must not be counted later as the application's.
        if let Some(owner) = self.owner.as_ref().filter(|_| holds) {
            let _ = owner.turns.recv_timeout(PASTE_TIME);
        }
        Ok(holds)
    }

    /// xclip exits when a clipboard manager takes over. The paste then cannot be observed, and counts as taken.
    fn paste_was_taken(&mut self) -> bool {
        self.owner.as_ref().is_none_or(|owner| owner.turns.recv_timeout(PASTE_TIME) != Err(RecvTimeoutError::Timeout))
    }

    fn return_clipboard(&mut self, text: &str) -> Result<()> {
        let Some(mut owner) = self.owner.take() else { return Ok(()) };
        let Some((kind, content)) = self.saved.take() else { return Ok(()) };
        let replaced = owner.process.try_wait().is_ok_and(|ended| ended.is_some());
        if replaced && self.clipboard(TEXT)?.as_deref() != Some(text.as_bytes()) {
            return Ok(());
        }
        // The new xclip forks, and stays until the next copy. The one that holds the prompt exits once the new one owns
        // the clipboard.
        let next = self.xclip.start(&[&CLIPBOARD[..], &["-in", "-target", &kind]].concat(), &content, Stdio::null)?;
        let restored =
            self.xclip.finish(next)? && within(PASTE_TIME, || owner.process.try_wait().ok().flatten()).is_some();
        if restored { Ok(()) } else { Err(Kind::CliFailed.because("xclip did not take its earlier content.")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_names_a_folder_only_as_a_whole_part() {
        for title in ["api - Cursor", "main.rs — api — Cursor", "a.rs - api [SSH: box] - Windsurf", "api"] {
            assert!(names(title, "api"), "{title}");
        }
        for title in ["api.rs - web - Cursor", "a.rs - api-old - Cursor", "a.rs - my api - Cursor"] {
            assert!(!names(title, "api"), "{title}");
        }
    }
}
