//! The application that the operator has chosen, and how to drive it.

use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_config::{Backend, DesktopOptions};
use std::num::NonZeroU32;
use std::time::Duration;

pub struct App {
    pub name: String,
    pub shortcut: Shortcut,
    /// None picks the backend for this operating system.
    pub backend: Option<Backend>,
    pub sample_pause: Duration,
    pub key_pause: Duration,
}

/// A key that is pressed with Cmd on macOS, and with Ctrl on Linux.
#[derive(Clone, Copy)]
pub struct Shortcut {
    pub key: char,
    pub shift: bool,
    pub alt: bool,
}

impl App {
    pub fn new(options: &DesktopOptions, env: &bridge_base::Env) -> Result<Self> {
        let setting = |name: &'static str, key: &'static str, in_file: &Option<String>, default: &str| {
            env.text(name)
                .map_or_else(|| (key, in_file.as_deref().unwrap_or(default).to_owned()), |value| (name, value))
        };
        let (source, name) = setting("MCP_BRIDGE_APP", "desktop.app", &options.app, "Antigravity");
        if name.trim().is_empty() || name.len() > 256 || name.starts_with('-') || name.contains(char::is_control) {
            let name = text::one_line(&name, 60);
            return Err(invalid(format!("{source} is `{name}`; set it to an application's name, such as Cursor.")));
        }
        let (source, keys) = setting("MCP_BRIDGE_SHORTCUT", "desktop.shortcut", &options.shortcut, "l");
        let shortcut = Shortcut::parse(&keys).ok_or_else(|| {
            let keys = text::one_line(&keys, 60);
            invalid(format!(
                "{source} is `{keys}`; set it to the key that goes with Cmd or Ctrl, such as l or shift+i."
            ))
        })?;
        let pause = |ms: Option<NonZeroU32>, default| Duration::from_millis(ms.map_or(default, NonZeroU32::get).into());
        Ok(Self {
            name,
            shortcut,
            backend: options.backend,
            sample_pause: pause(options.sample_ms, 2000),
            key_pause: pause(options.key_pause_ms, 300),
        })
    }
}

impl Shortcut {
    pub fn plain(key: char) -> Self {
        Self { key, shift: false, alt: false }
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let key = text.chars().next_back().filter(char::is_ascii_graphic)?;
        let mut shortcut = Self::plain(key);
        for modifier in text.strip_suffix(key)?.split_inclusive('+') {
            match modifier {
                "shift+" => shortcut.shift = true,
                "alt+" | "option+" => shortcut.alt = true,
                _ => return None,
            }
        }
        Some(shortcut)
    }
}
