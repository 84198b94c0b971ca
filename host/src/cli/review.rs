//! `bridge-host second-opinion` and `bridge-host forum`: one review, followed to its end.

use super::interrupt::Interrupt;
use super::output::{self, note, say};
use super::{Verdict, ask, runs};
use crate::review::{self, FORUM, Roster, SECOND_OPINION, library};
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::paths;
use bridge_config::{Agents, Settings};
use bridge_engine::{Engine, Started, view};
use bridge_policy::git::Repository;
use bridge_policy::workspace;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
struct Shared {
    /// What to review or decide; `-` reads it from stdin
    #[arg(value_name = "TASK", conflicts_with = "task")]
    words: Vec<String>,
    /// The task, as a flag
    #[arg(long, allow_hyphen_values = true)]
    task: Option<String>,
    /// What the answer must respect
    #[arg(long, allow_hyphen_values = true)]
    constraints: Option<String>,
    /// The branch, tag or commit that the change is measured from [default: the main branch]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// The model for one agent; may repeat
    #[arg(long, value_name = "ID:MODEL", value_parser = id_and_model)]
    model_override: Vec<(String, String)>,
    /// Where the review goes [default: opinions or sessions in ~/.bridge-ai]
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Where the diff is cut [default: 300]
    #[arg(long, value_name = "N")]
    max_diff_lines: Option<NonZeroU64>,
    /// Stop an agent after this long
    #[arg(long, value_name = "N")]
    timeout_seconds: Option<NonZeroU64>,
    /// Act as if started in this folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// ia-bridge-mcp's wrappers pass this. Either way, the command waits.
    #[arg(long, hide = true, value_parser = ["sync", "async"])]
    mode: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct SecondOpinion {
    /// The agent to ask [default: the first that is enabled]
    #[arg(long, value_name = "ID")]
    reviewer: Option<String>,
    /// The model, by the CLI's name for it
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
pub struct Forum {
    /// Do what is missing from this forum: its folder, or its name. A task is added to its context
    #[arg(long, value_name = "DIR")]
    resume: Option<PathBuf>,
    /// The first agent to propose
    #[arg(long, value_name = "ID")]
    agent_a: Option<String>,
    /// The second
    #[arg(long, value_name = "ID")]
    agent_b: Option<String>,
    /// The agent that decides
    #[arg(long, value_name = "ID")]
    synthesizer: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

fn id_and_model(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once(':').filter(|(id, model)| !id.is_empty() && !model.is_empty());
    parts.map(|(id, model)| (id.into(), model.into())).ok_or("write it as ID:MODEL, such as claude:opus")
}

/// A link named after one of the two commands is that command.
pub fn with_linked_command(mut words: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let program = words.next().unwrap_or_default();
    let start = match [SECOND_OPINION, FORUM].into_iter().find(|name| Path::new(&program).ends_with(name)) {
        Some(command) => vec!["bridge-host".into(), command.into()],
        None => vec![program],
    };
    start.into_iter().chain(words)
}

pub fn second_opinion(
    SecondOpinion { reviewer, model, shared }: SecondOpinion,
    settings: &Settings,
) -> Result<Verdict> {
    shared.run(settings, |shared, roster, engine| review::Opinion { shared, reviewer, model }.start(roster, engine))
}

pub fn forum(Forum { resume, agent_a, agent_b, synthesizer, shared }: Forum, settings: &Settings) -> Result<Verdict> {
    shared.run(settings, |shared, roster, engine| {
        let parent = shared.output_folder.clone().unwrap_or_else(|| library::sessions(roster.folder()));
        let find = |folder: PathBuf| {
            let mut places = [typed(&folder, settings), parent.join(&folder)].into_iter();
            places.find(|place| place.is_dir()).ok_or_else(|| {
                invalid(format!("There is no folder {}; forums are kept in {}.", folder.display(), parent.display()))
            })
        };
        let resume = resume.map(find).transpose()?;
        review::Forum { shared, resume, agents: [agent_a, agent_b, synthesizer] }.start(roster, engine)
    })
}

fn typed(path: &Path, settings: &Settings) -> PathBuf {
    paths::resolve(&settings.host.typed(path))
}

impl Shared {
    /// With no workspace named, a review is of the whole repository.
    fn workspace(&self, settings: &Settings) -> Result<PathBuf> {
        let here = match (&self.cwd, settings.workspaces.named.first()) {
            (Some(cwd), _) => workspace::check(&typed(cwd, settings), "--cwd", &settings.host.policy)?,
            (None, Some(named)) => return Ok(named.clone()),
            (None, None) => settings.host.env().current_folder().into(),
        };
        let top = Repository::around(&here, settings.host.home()).map(|repository| repository.root);
        let top = top
            .filter(|top| settings.workspaces.named.is_empty() || paths::inside_any(top, &settings.workspaces.named));
        Ok(top.filter(|top| workspace::unmoved(top, &settings.host.policy).is_ok()).unwrap_or(here))
    }

    fn request(&self, settings: &Settings) -> Result<review::Shared> {
        let task = self.task.clone().or((!self.words.is_empty()).then(|| self.words.join(" ")));
        Ok(review::Shared {
            task: task.map(|task| ask::prompt(Some(&task), settings.limits.prompt_bytes)).transpose()?,
            constraints: self.constraints.clone(),
            base: self.base.clone(),
            models: self.model_override.iter().cloned().collect(),
            timeout_seconds: self.timeout_seconds.map(NonZeroU64::get),
            max_diff_lines: self.max_diff_lines.map(NonZeroU64::get),
            workspace: Some(self.workspace(settings)?),
            output_folder: self.log_dir.as_ref().map(|folder| typed(folder, settings)),
            ..review::Shared::default()
        })
    }

    fn run(
        &self,
        settings: &Settings,
        start: impl FnOnce(review::Shared, &Roster, &Engine) -> Result<Started>,
    ) -> Result<Verdict> {
        let mut roster = Roster::load(settings);
        let (request, agents) = (self.request(settings)?, Agents::served(settings, roster.own_agents())?);
        let (engine, interrupt) = (Engine::for_owner(settings, &agents), Interrupt::catch()?);
        roster.add_served(agents);
        let id = start(request, &roster, &engine)?.id;
        let mut live = super::live::Live::new(note, 400);
        let run = interrupt.follow(&engine, &id, |run| live.show(&engine, run))?;
        let review = view::review(&run).map(|review| (review.path, review.folder));
        if self.json {
            output::json(&engine.runs.result(&run, 0, u64::MAX)?);
            return Ok((run.status == Status::Completed).into());
        }
        runs::epilogue(&run).iter().for_each(note);
        match review.unwrap_or_default() {
            (Some(path), _) => {
                say(format!("{}\n", engine.runs.answer(&run, 0, u64::MAX)?.0.trim_end()));
                say(review::closing_lines(&run.intent.adapter.name, path.as_ref()));
            }
            (None, Some(folder)) => note(format!("To go on: bridge-host forum --resume {}", folder.display())),
            (None, None) => {}
        }
        Ok((run.status == Status::Completed).into())
    }
}
