//! A CLI's credentials: which the host holds for it, and which have to stay in its jail.

pub(crate) mod find;
pub mod keyring;
pub(crate) mod roots;

pub use bridge_manifest::credentials::Route;

use bridge_manifest::credentials::SignIn;
use bridge_manifest::hosts::{HostPattern, Target};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The files in a run's temporary folder that make it trust the proxy: one beside the system's roots, and one with them.
pub const EXTRA_ROOTS: &str = ".extra-roots.pem";
pub const ALL_ROOTS: &str = ".all-roots.pem";

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    #[default]
    Outside,
    Inside,
}

/// A value that the jail knows only by its placeholder.
#[derive(Clone)]
pub struct Held {
    /// Where the user keeps it.
    pub name: String,
    pub real: String,
    pub placeholder: String,
    /// A refresh token goes in no header, so its route is empty.
    pub route: Route,
}

/// A sign-in whose tokens are held, and which the host refreshes.
#[derive(Clone)]
pub struct Stored {
    pub file: PathBuf,
    /// Set if the sign-in is not in that file, but here.
    pub keyring: Option<keyring::Entry>,
    pub shape: SignIn,
    /// Those that the CLI takes before it refreshes. A final slash marks a folder.
    pub locks: Vec<PathBuf>,
    pub token_urls: Vec<url::Url>,
    pub access: String,
    pub refresh: Option<String>,
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub held: Vec<Held>,
    pub sign_ins: Vec<Stored>,
    /// What the jail has for real, in words.
    pub inside: Vec<String>,
    /// The hosts whose requests the proxy reads.
    pub guarded: Vec<HostPattern>,
    /// Those of them that may get a key which the host cannot know. None if that is true of all.
    pub trusting: Option<Vec<HostPattern>>,
    /// Keys that are not held, and are no stranger's either.
    pub accepted: Vec<String>,
    /// Each text that the run's copies of files have another in place of.
    pub replacements: Vec<(String, String)>,
    /// The system's roots, and the user's own files and folders of certificates.
    pub system_roots: Option<PathBuf>,
    pub users_roots: Vec<PathBuf>,
}

impl Credentials {
    pub fn is_guarded(&self) -> bool {
        !self.guarded.is_empty()
    }

    pub fn guards(&self, target: &Target) -> bool {
        self.guarded.iter().any(|host| host.matches(target))
    }

    /// A file's content as the run gets it.
    pub fn masked(&self, content: &[u8]) -> Vec<u8> {
        self.replacements.iter().fold(content.into(), |content, (real, shown)| {
            let (mut masked, mut done) = (Vec::new(), 0);
            for at in memchr::memmem::find_iter(&content, real) {
                masked.extend(content[done..at].iter().chain(shown.as_bytes()));
                done = at + real.len();
            }
            if done == 0 { content } else { [&masked, &content[done..]].concat() }
        })
    }
}
