//! Second opinions and the forum: series of read-only runs whose replies are kept as Markdown.
//!
//! `start` checks a request and captures the `context`. A detached `conductor` then takes the `steps`, with
//! the `prompts`, and keeps each reply as a `page`. `roster` says who can review, and `library` reads results.

mod conductor;
mod context;
mod forum;
mod ia_config;
mod ia_folder;
pub mod library;
mod page;
mod prompts;
mod resume;
mod roster;
mod secrets;
mod start;
mod steps;

pub use conductor::{ROLE, main};
pub use roster::Roster;
pub use start::{Forum, Opinion, Shared};

pub const SECOND_OPINION: &str = "second-opinion";
pub const FORUM: &str = "forum";
/// The key of the label, on a review's run, that names the folder in which the review is saved.
pub const OUTPUT_FOLDER: &str = "output_folder";

/// Scripts written for ia-bridge-mcp look for these very words.
pub fn closing_lines(kind: &str, path: &std::path::Path) -> String {
    match path.parent().filter(|_| kind == FORUM) {
        Some(folder) => format!("IA bridge session completed: {}\nOpen: {}", folder.display(), path.display()),
        None => format!("Second opinion saved to: {}", path.display()),
    }
}
