//! `bridge-host second-opinion` and `bridge-host forum`: one review, followed to its end.

use super::interrupt::Interrupt;
use super::output::{self, note, say};
use super::{Verdict, ask, runs};
use crate::failure::{Result, invalid};
use crate::policy::git::Repository;
use crate::policy::{paths, workspace};
use crate::review::{self, FORUM, Roster, SECOND_OPINION, library};
use crate::run::{Agent, Engine, Started, view};
use crate::settings::Settings;
use crate::store::Status;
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

pub fn second_opinion(SecondOpinion { reviewer, model, shared }: SecondOpinion, settings: Settings) -> Result<Verdict> {
    shared.run(settings, |shared, roster, engine| review::Opinion { shared, reviewer, model }.start(roster, engine))
}

pub fn forum(Forum { resume, agent_a, agent_b, synthesizer, shared }: Forum, settings: Settings) -> Result<Verdict> {
    shared.run(settings, |shared, roster, engine| {
        let settings = &engine.settings;
        let parent = shared.output_folder.clone().unwrap_or_else(|| library::sessions(settings));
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
    paths::resolve(&paths::expand(path, &settings.home, &settings.current_folder))
}

impl Shared {
    /// With no workspace named, a review is of the whole repository.
    fn workspace(&self, settings: &Settings) -> Result<PathBuf> {
        let here = match (&self.cwd, settings.workspaces.first()) {
            (Some(cwd), _) => workspace::check(&typed(cwd, settings), "--cwd", settings)?,
            (None, Some(named)) => return Ok(named.clone()),
            (None, None) => settings.current_folder.clone(),
        };
        let top = Repository::around(&here, &settings.home).map(|repository| repository.root);
        let top = top.filter(|top| settings.workspaces.is_empty() || paths::inside_any(top, &settings.workspaces));
        Ok(top.filter(|top| workspace::unmoved(top, settings).is_ok()).unwrap_or(here))
    }

    fn request(&self, settings: &Settings) -> Result<review::Shared> {
        let task = self.task.clone().or((!self.words.is_empty()).then(|| self.words.join(" ")));
        Ok(review::Shared {
            task: task.map(|task| ask::prompt(Some(&task), settings.limits.prompt_bytes)).transpose()?,
            constraints: self.constraints.clone(),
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
        settings: Settings,
        start: impl FnOnce(review::Shared, &Roster, &Engine) -> Result<Started>,
    ) -> Result<Verdict> {
        let roster = Roster::load(&settings);
        let (request, agents) = (self.request(&settings)?, Agent::served(&settings, roster.own_agents())?);
        let (engine, interrupt) = (Engine::for_owner(settings, agents), Interrupt::catch()?);
        let id = start(request, &roster, &engine)?.id;
        let mut live = runs::Live::new(note, 400);
        let run = interrupt.follow(&engine, &id, |run| live.show(&engine, run))?;
        let review = view::review(&run).unwrap_or_default();
        if self.json {
            output::json(&engine.result(&run, 0, u64::MAX)?);
            return Ok((run.status == Status::Completed).into());
        }
        runs::epilogue(&run).iter().for_each(note);
        match (review["path"].as_str(), review["folder"].as_str()) {
            (Some(path), _) => {
                say(format!("{}\n", engine.answer(&run, 0, u64::MAX)?.0.trim_end()));
                say(review::closing_lines(&run.intent.adapter.name, path.as_ref()));
            }
            (None, Some(folder)) => note(format!("To go on: bridge-host forum --resume {folder}")),
            (None, None) => {}
        }
        Ok((run.status == Status::Completed).into())
    }
}
