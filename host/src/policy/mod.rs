//! Decides what a run may reach. [`Reach`] gathers the decisions of the other modules.

pub mod env;
pub mod folders;
pub mod git;
pub mod git_config;
mod hosts;
pub mod paths;
pub mod program;
mod protected;
mod reach;
mod refusal;
pub mod rules;
mod tier;
pub mod toolchains;
pub mod workspace;

pub use folders::vet_manifest;
pub use hosts::{Allowlist, HostPattern, NetworkMode, Target, Verdict, is_public};
pub use program::Program;
pub use protected::{Protected, is_generated};
pub use reach::{Access, PrivateCopy, Reach, Subject, workspace_protected};
pub use refusal::Refusals;
pub use tier::Tier;

use crate::failure::{Result, denied, invalid};
use crate::settings::{Grants, Settings};

/// The operator may open almost anything, but not what would let an agent rewrite its own jail.
pub fn vet_grants(grants: &Grants, settings: &Settings) -> Result<()> {
    for (access, flag, path) in grants.paths().filter(|(access, ..)| *access != Access::Socket) {
        let (real, shown) = (paths::resolve(path), path.display());
        if !real.exists() {
            return Err(invalid(format!("{flag} {shown} does not exist; create it or correct the path.")));
        }
        // A wider read grant is fine: our own files are hidden inside it.
        let clash =
            |own: &&std::path::PathBuf| real.starts_with(own) || access == Access::Write && own.starts_with(&real);
        if let Some(own) = settings.own_files.iter().find(clash) {
            return Err(denied(format!(
                "{flag} {shown} reaches bridge-host's own {}; name a narrower path.",
                own.display()
            )));
        }
    }
    if let Some(folder) = grants.sockets.iter().find(|path| path.is_dir()) {
        return Err(invalid(format!("--allow-socket {} is a folder; name the socket itself.", folder.display())));
    }
    match grants.env.iter().find(|name| !env::is_variable_name(name)) {
        Some(wrong) => {
            let name = wrong.split('=').next().unwrap_or_default();
            Err(invalid(format!(
                "--pass-env takes a variable's bare name, which `{name}…` is not; export the value instead."
            )))
        }
        None => Ok(()),
    }
}
