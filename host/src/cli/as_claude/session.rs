//! Session ids. claude's are UUIDs, known from its first line on, and Paperclip sends back no other
//! kind. Some CLIs have other ids, or tell theirs only at the end, so those get a UUID as an alias.

use super::flags::Flags;
use bridge_base::failure::{AtPath, Kind, Result, invalid};
use bridge_base::{SessionId, files, format};
use bridge_config::Agent;
use bridge_engine::Engine;
use bridge_manifest::SessionStyle;
use bridge_store::Run;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use uuid::Uuid;

const FORMAT: u32 = 1;
/// How far back `--continue` looks.
const RECENT_RUNS: u32 = 200;

#[derive(Serialize, Deserialize)]
struct Alias {
    version: u32,
    adapter: String,
    session: SessionId,
}

#[derive(Default)]
pub struct Session {
    /// The CLI's own id of the session to continue.
    pub resumed: Option<SessionId>,
    /// The id that the caller sees. It never changes once it has been shown.
    shown: Option<Uuid>,
    saved: bool,
}

impl Session {
    /// For a call that may fail before it has a session. A new id would make Paperclip forget the one that it gave.
    pub fn asked_for(flags: &Flags) -> Self {
        Self { shown: flags.last("resume").and_then(uuid), ..Self::default() }
    }

    pub fn choose(flags: &Flags, agent: &Agent, workspace: &Path, engine: &Engine) -> Result<Self> {
        let (state, name) = (&engine.host.state, agent.name());
        let lost = |why: String| Err(Kind::SessionNotFound.because(format!("{why}; start a new session.")));
        if let Some(asked) = flags.last("resume") {
            if agent.adapter.manifest.session.style == SessionStyle::None {
                return lost(format!("{name} keeps no sessions"));
            }
            let shown = uuid(asked);
            let resumed = match shown.map(|id| alias_file(state, id)).filter(|file| file.exists()) {
                None => asked.parse()?,
                Some(file) => match format::read_if_whole::<Alias>(&file, FORMAT).storing(&file)? {
                    Some(alias) if alias.adapter == name => alias.session,
                    _ => return lost(format!("{asked} is not a session of {name}'s")),
                },
            };
            return Ok(Self { resumed: Some(resumed), shown, saved: false });
        }
        if flags.has("continue") {
            let runs = engine.runs.store(|store| store.list(Some(&[workspace.into()]), None, RECENT_RUNS))?;
            let ours = |run: &Run| {
                let intent = &run.intent;
                intent.origin.labels.contains_key("as_claude")
                    && intent.adapter.name == name
                    && intent.workspace == workspace
            };
            let resumed = runs.into_iter().filter(ours).find_map(|run| run.progress.session);
            return Ok(Self { resumed, ..Self::default() });
        }
        let Some(wanted) = flags.last("session-id") else { return Ok(Self::default()) };
        let id = uuid(wanted).ok_or_else(|| invalid("--session-id must be a UUID."))?;
        let own: SessionId = id.to_string().parse()?;
        if alias_file(state, id).exists() || engine.runs.store(|store| store.session(name, &own))?.is_some() {
            return Err(invalid(format!("The session {id} exists already; continue it with --resume.")));
        }
        Ok(Self { shown: Some(id), ..Self::default() })
    }

    /// `own` is the CLI's id, if it has told it yet.
    pub fn id(&mut self, own: Option<&SessionId>) -> String {
        self.shown
            .get_or_insert_with(|| own.and_then(|own| uuid(own.as_str())).unwrap_or_else(Uuid::new_v4))
            .to_string()
    }

    /// Stores the alias as soon as there is one, so that a run that is killed can be resumed too.
    pub fn remember(&mut self, run: &Run, state: &Path) -> Result<()> {
        let Some((shown, own)) = self.shown.zip(run.progress.session.as_ref()) else { return Ok(()) };
        // A CLI that answers a resume under another id has failed, and that id is not this session's.
        let is_ours = self.resumed.as_ref().is_none_or(|resumed| resumed.same_as(own));
        if std::mem::replace(&mut self.saved, true) || !is_ours || uuid(own.as_str()) == Some(shown) {
            return Ok(());
        }
        let alias = Alias { version: FORMAT, adapter: run.intent.adapter.name.clone(), session: own.clone() };
        let file = alias_file(state, shown);
        files::private_dir(file.parent().unwrap_or(state))
            .and_then(|()| files::write_json(&file, &alias))
            .storing(&file)
    }
}

/// Only with its hyphens, as Paperclip demands.
fn uuid(id: &str) -> Option<Uuid> {
    Uuid::try_parse(id).ok().filter(|_| id.len() == uuid::fmt::Hyphenated::LENGTH)
}

fn alias_file(state: &Path, id: Uuid) -> PathBuf {
    state.join("claude-sessions").join(format!("{id}.json"))
}
