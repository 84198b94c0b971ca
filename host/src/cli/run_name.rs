//! A run as a person names it on the command line.

use bridge_base::failure::{Result, invalid};
use bridge_base::{RunId, text};
use bridge_config::Settings;
use bridge_engine::Engine;

/// An id, the start of one or of its random part, or `last`.
#[derive(Clone)]
pub struct RunName(String);

impl From<String> for RunName {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl RunName {
    /// A whole id needs no database, so that a run can always be canceled.
    pub fn id(&self, engine: &Engine, settings: &Settings) -> Result<RunId> {
        let Self(name) = self;
        if name == "last" {
            let named = settings.workspaces.named.first().filter(|_| settings.workspaces.from_flag);
            let here = named.map_or(settings.host.env().current_folder(), AsRef::as_ref);
            let none = || {
                invalid(format!("No run has worked in {}; give an id from `bridge-host runs list`.", here.display()))
            };
            return engine.runs.store(|store| store.last_near(here))?.ok_or_else(none);
        }
        name.parse().or_else(|not_whole| {
            let found =
                if name.is_empty() { Vec::new() } else { engine.runs.store(|store| store.starting_with(name))? };
            match &found[..] {
                [id] => Ok(id.clone()),
                [] => Err(invalid(format!("{not_whole} No run's id starts so."))),
                several => Err(invalid(format!(
                    "Several runs start with `{name}`, such as {}; give more of the id.",
                    text::listed(several)
                ))),
            }
        })
    }
}
