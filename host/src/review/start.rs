//! Starts a review. Every check of the request happens here, before any agent is asked.

use super::conductor::{Job, Output, ROLE};
use super::context::Context;
use super::forum::Folder;
use super::page::Page;
use super::steps::{Role, Seat};
use super::{FORUM, OUTPUT_FOLDER, Roster, SECOND_OPINION, library};
use bridge_base::failure::{AtPath, Result, denied, invalid};
use bridge_base::{files, text};
use bridge_config::Agent;
use bridge_engine::{Engine, Series, Started, nesting_objection};
use bridge_policy::workspace;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// What both kinds of review take. The caller has checked the folders.
#[derive(Default)]
pub struct Shared {
    pub task: Option<String>,
    pub constraints: Option<String>,
    /// What the change is measured from, in place of the main branch.
    pub base: Option<String>,
    /// The model for each agent id.
    pub models: BTreeMap<String, String>,
    /// The time limit for each agent's run.
    pub timeout_seconds: Option<u64>,
    /// The time limit if neither the call nor a config sets one.
    pub usual_timeout_seconds: Option<u64>,
    pub max_diff_lines: Option<u64>,
    pub workspace: Option<PathBuf>,
    /// The folder to save the review in, in place of `opinions` or `sessions`.
    pub output_folder: Option<PathBuf>,
    pub join_same: bool,
    pub labels: Map<String, Value>,
}

pub struct Opinion {
    pub shared: Shared,
    pub reviewer: Option<String>,
    pub model: Option<String>,
}

pub struct Forum {
    pub shared: Shared,
    pub resume: Option<PathBuf>,
    /// A, B and the synthesizer.
    pub agents: [Option<String>; 3],
}

/// A review that is ready to start.
pub(super) struct Draft<'a> {
    kind: &'static str,
    shared: &'a Shared,
    workspace: PathBuf,
    seats: Vec<Seat>,
    agents: Vec<&'a Agent>,
    pub timeout_seconds: Option<u64>,
    no_change: Option<String>,
}

impl Shared {
    pub(super) fn task(&self) -> Option<&str> {
        self.task.as_deref().filter(|task| !task.trim().is_empty())
    }

    fn workspace(&self, engine: &Engine) -> Result<PathBuf> {
        let named = self.workspace.as_ref().or(engine.runs.roots.iter().flatten().next());
        Ok(workspace::unmoved(named.map_or(engine.host.env().current_folder(), PathBuf::as_path), &engine.host.policy)?)
    }
}

impl Opinion {
    pub fn start(&self, roster: &Roster, engine: &Engine) -> Result<Started> {
        let shared = &self.shared;
        let task = shared.task().ok_or_else(|| invalid("A second opinion needs a task; say what to review."))?;
        let seat = self.reviewer.as_ref().map_or_else(|| roster.usual(None), |id| roster.seat(id))?;
        let seat = Seat { model: self.model.clone().or(seat.model), ..seat };
        let mut draft = Draft::new(SECOND_OPINION, shared, shared.workspace(engine)?, vec![seat], roster, engine)?;
        let folder = shared.output_folder.clone().unwrap_or_else(|| library::opinions(roster.folder()));
        let context = draft.capture(task, &folder, engine)?;
        // The folder is checked first, so that no agent is asked for a reply that could not be saved.
        files::check_writable(&folder).storing(&folder)?;
        draft.launch(&context.text.clone(), Output::Opinion { folder, context }, engine)
    }
}

impl Forum {
    pub fn start(&self, roster: &Roster, engine: &Engine) -> Result<Started> {
        match (&self.resume, self.shared.task()) {
            (Some(_), _) if self.shared.base.is_some() => {
                Err(invalid("A forum resumes with the diff that it began with; leave out `base`."))
            }
            (Some(folder), _) => self.resume(&Folder(folder.clone()), roster, engine),
            (None, Some(task)) => self.begin(task, roster, engine),
            (None, None) => Err(invalid("A forum needs a task, or a folder to resume; give one.")),
        }
    }

    pub(super) fn seat(&self, role: Role, roster: &Roster) -> Result<Seat> {
        let named = self.agents[role as usize].as_ref();
        named.map_or_else(|| roster.usual(Some(role)), |id| roster.seat(id))
    }

    fn begin(&self, task: &str, roster: &Roster, engine: &Engine) -> Result<Started> {
        let seats = Role::ALL.into_iter().map(|role| self.seat(role, roster)).collect::<Result<_>>()?;
        let mut draft = Draft::new(FORUM, &self.shared, self.shared.workspace(engine)?, seats, roster, engine)?;
        let parent = self.shared.output_folder.clone().unwrap_or_else(|| library::sessions(roster.folder()));
        let context = draft.capture(task, &parent, engine)?;
        let name = library::repository_name(&draft.workspace);
        let folder = Folder(library::make_stamped(&parent, &name, |path| DirBuilder::new().mode(0o700).create(path))?);
        let page = context.label(Page::new(&context.text).with("timestamp", bridge_base::now()));
        let started = draft
            .save(&folder, page)
            .and_then(|()| draft.launch(&context.text, Output::Forum(folder.0.clone()), engine));
        if !started.as_ref().is_ok_and(|started| !started.joined) {
            let _ = files::remove_tree(&folder.0);
        }
        started
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        kind: &'static str,
        shared: &'a Shared,
        workspace: PathBuf,
        mut seats: Vec<Seat>,
        roster: &'a Roster,
        engine: &'a Engine,
    ) -> Result<Self> {
        if let Some(objection) = nesting_objection(engine.host.env()) {
            return Err(denied(objection));
        }
        for (id, model) in &shared.models {
            let agent = roster.seat(id)?.id;
            seats.iter_mut().filter(|seat| seat.id == agent).for_each(|seat| seat.model = Some(model.clone()));
        }
        let agents = seats.iter().map(|seat| roster.agent(&seat.adapter)).collect::<Result<Vec<_>>>()?;
        for agent in &agents {
            agent.program(Some(&workspace), &engine.host.policy)?;
            if let Some(own) = agent.settings.workspace.as_ref().filter(|own| !workspace.starts_with(own)) {
                let (name, own, workspace) = (agent.name(), own.display(), workspace.display());
                return Err(denied(format!(
                    "{name} is locked to {own}, so it cannot review {workspace}; name another agent."
                )));
            }
        }
        let timeout_seconds = shared.timeout_seconds.or(roster.timeout_seconds()).or(shared.usual_timeout_seconds);
        Ok(Self { kind, shared, workspace, seats, agents, timeout_seconds, no_change: None })
    }

    fn capture(&mut self, task: &str, output_folder: &Path, engine: &Engine) -> Result<Context> {
        let around = engine.runs.roots.iter().flatten().filter(|root| self.workspace.starts_with(root));
        let root = around.min().unwrap_or(&self.workspace);
        let context = Context::capture(task, self.shared, (root, &self.workspace), output_folder, &engine.host)?;
        engine.limits.check_prompt(context.text.len())?;
        self.no_change.clone_from(&context.no_change);
        Ok(context)
    }

    pub(super) fn save(&self, folder: &Folder, page: Page) -> Result<()> {
        let page = self.timeout_seconds.into_iter().fold(page, |page, seconds| page.with("timeout-seconds", seconds));
        folder.save_context(page, &self.seats, &self.workspace)
    }

    /// `subject` is what two calls must share, beside their settings, to be the same review.
    pub(super) fn launch(&self, subject: &str, output: Output, engine: &Engine) -> Result<Started> {
        let agents = Vec::from_iter(self.agents.iter().map(|it| (&*it.adapter, &it.settings)));
        let same = json!([self.kind, subject, self.seats, self.timeout_seconds, self.workspace, agents]);
        let (folder, parent) = match &output {
            Output::Forum(folder) => (Some(folder.as_path()), folder.parent()),
            Output::Opinion { folder, .. } => (None, Some(folder.as_path())),
        };
        let mut labels = self.shared.labels.clone();
        labels.insert(OUTPUT_FOLDER.into(), parent.map(Path::to_string_lossy).into());
        let resumed = || format!("Resume {}", folder.and_then(Path::file_name).unwrap_or_default().display());
        let series = Series {
            tier: bridge_manifest::Tier::ReadOnly,
            kind: self.kind,
            role: ROLE,
            task: &self.shared.task().map_or_else(resumed, str::to_owned),
            workspace: &self.workspace,
            folder,
            agents: self.agents.clone(),
            key: self.shared.join_same.then(|| text::sha256(format!("{same}{parent:?}"))),
            labels,
        };
        let (seats, timeout_seconds) = (self.seats.clone(), self.timeout_seconds);
        engine.start_series(
            &series,
            &Job { seats, timeout_seconds, output: output.clone(), no_change: self.no_change.clone() },
        )
    }
}
