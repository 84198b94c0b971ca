//! Resumes a forum, with the agents and the workspace that its folder records.

use super::conductor::Output;
use super::forum::{CONTEXT, Folder};
use super::page::Page;
use super::start::{Draft, Forum};
use super::steps::{Role, Seat, Step};
use super::{FORUM, Roster, context, ia_folder, library};
use bridge_base::failure::{Result, denied, invalid};
use bridge_base::paths;
use bridge_engine::{Engine, Started};
use bridge_policy::workspace;
use std::path::PathBuf;

impl Forum {
    pub(super) fn resume(&self, folder: &Folder, roster: &Roster, engine: &Engine) -> Result<Started> {
        let mut page = folder.context()?;
        engine.recover()?;
        let lock = folder.lock()?;
        let done = Step::ALL.into_iter().all(|step| matches!(folder.reply(step), Ok(Some(_))));
        let added = context::addition(self.shared.task(), self.shared.constraints.as_deref());
        if done && !added.is_empty() {
            let verdict = Step::Synthesis.reply_file();
            return Err(invalid(format!(
                "That forum is complete, so nobody would read more of a task; start a new one, or delete its {verdict} first."
            )));
        }
        let seats = Role::ALL.into_iter().map(|role| self.original_seat(role, folder, &page, roster));
        let seats = seats.collect::<Result<_>>()?;
        let workspace = self.original_workspace(folder, &page, roster, engine)?;
        let mut draft = Draft::new(FORUM, &self.shared, workspace, seats, roster, engine)?;
        let recorded = page.get("timeout-seconds").and_then(|seconds| seconds.parse().ok());
        draft.timeout_seconds = self.shared.timeout_seconds.or(recorded).or(draft.timeout_seconds);

        let is_ours = page.is_ours();
        if !is_ours {
            page = Page::new(ia_folder::without_agents(&page.body));
        }
        if !page.body.contains(&added) {
            page.body = format!("{}\n\n{added}", page.body.trim_end());
        }
        engine.limits.check_prompt(page.body.len())?;
        if !is_ours {
            folder.copy_earlier(CONTEXT)?;
        }
        draft.save(folder, page)?;
        drop(lock);
        draft.launch(&folder.0.to_string_lossy(), Output::Forum(folder.0.clone()), engine)
    }

    /// Another agent may take a role only if its holder has not yet replied.
    fn original_seat(&self, role: Role, folder: &Folder, page: &Page, roster: &Roster) -> Result<Seat> {
        let seats = roster.seats()?;
        let known: Vec<_> = seats.iter().map(|seat| seat.id.as_str()).collect();
        match (folder.holder(role, page, &known), &self.agents[role as usize]) {
            (Some((id, model)), asked) if asked.as_ref().is_none_or(|asked| *asked == id) => {
                let seat = roster.seat(&id)?;
                Ok(Seat { model: if page.is_ours() { model } else { model.or(seat.model) }, ..seat })
            }
            (Some((id, _)), _) if folder.has_spoken(role) => {
                Err(invalid(format!("{id} has replied as {} already; resume without naming another.", role.key())))
            }
            _ => self.seat(role, roster),
        }
    }

    /// The workspace that the forum's folder records. An agent could have written a folder outside the host's review
    /// folder, so such a folder cannot by itself give access to a workspace.
    fn original_workspace(&self, folder: &Folder, page: &Page, roster: &Roster, engine: &Engine) -> Result<PathBuf> {
        let (named, name) = (roster.workspaces(), library::subject(&folder.0));
        let here = self.shared.workspace.iter().filter(|_| engine.runs.roots.is_none());
        let mut open: Vec<_> = engine.runs.roots.iter().flatten().chain(named).chain(here).cloned().collect();
        let recorded = library::recorded_workspace(&folder.0, page).filter(|workspace| workspace.is_dir());
        let owners_word = engine.runs.roots.is_none() && named.is_empty();
        open.extend(recorded.clone().filter(|_| owners_word && folder.0.starts_with(roster.folder())));
        let found = match recorded {
            Some(recorded) if paths::inside_any(&recorded, &open) => recorded,
            Some(other) => {
                let other = other.display();
                return Err(denied(format!("That forum is about {other}; resume it with that as the workspace.")));
            }
            None => open.into_iter().find(|folder| library::repository_name(folder) == name).ok_or_else(|| {
                invalid(format!("That forum's workspace cannot be found; resume it from the folder named {name}."))
            })?,
        };
        Ok(workspace::unmoved(&found, &engine.host.policy)?)
    }
}
