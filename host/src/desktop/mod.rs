//! Puts a prompt into a desktop IDE's chat panel, and watches what the IDE does to the workspace.
//!
//! The IDE is the user's own program, outside any jail. `send` takes a prompt through its steps, `typing` presses the
//! keys through `macos` or `x11`, and `settle` waits for the changes to end. `turn` lets one prompt run at a time, and
//! writes the audit line.

mod app;
mod helper;
mod macos;
mod send;
mod settle;
mod turn;
mod typing;
mod workspaces;
mod x11;

pub use app::App;
pub use send::{Caller, Desktop, Prompt, Sent};
pub use settle::Outcome;
pub use typing::Presence;
pub use workspaces::Workspaces;
