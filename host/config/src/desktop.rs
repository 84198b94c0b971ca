//! `[desktop]` in the config file.

use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DesktopOptions {
    pub app: Option<String>,
    pub shortcut: Option<String>,
    pub backend: Option<Backend>,
    /// The time between two samples of the workspace.
    pub sample_ms: Option<NonZeroU32>,
    /// The time that the application gets to act on a key.
    pub key_pause_ms: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Macos,
    X11,
}
