//! The six tools of ia-bridge-mcp, as translations onto reviews. A job is a review's run.

mod arguments;
mod jobs;

use super::review::{ForumArguments, MOST_LISTED, OpinionArguments, REVIEWS};
use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait;
use crate::review::library::{self, Review};
use crate::review::{Roster, Shared};
use arguments::{ByJobId, JobOptions, ListArguments, ReadArguments, ResultArguments, StartArguments};
use bridge_base::failure::{Failure, Kind, Result};
use bridge_engine::Started;
use bridge_engine::arguments::Schema;
use bridge_policy::git::Repository;
use bridge_policy::workspace;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::path::PathBuf;

const DEFAULT_TIMEOUT_SECONDS: u64 = 240;
const FILE_CHARACTERS: usize = 8000;

/// ia-bridge-mcp returns an error as an ordinary result, with `ok` false.
#[derive(Serialize)]
struct ExitError {
    ok: bool,
    stderr: String,
    /// 2 for bad input, and 1 for anything else, such as a job or file that does not exist.
    exit_code: u8,
}

impl From<Failure> for ExitError {
    fn from(failure: Failure) -> Self {
        let exit_code = if matches!(failure.kind, Kind::InvalidInput | Kind::Denied) { 2 } else { 1 };
        Self { ok: false, stderr: failure.message, exit_code }
    }
}

fn not_found(failure: Failure) -> ExitError {
    ExitError { ok: false, exit_code: if failure.kind == Kind::Denied { 2 } else { 1 }, stderr: failure.message }
}

type Answer = Result<Reply, ExitError>;

/// ia-bridge-mcp indents the JSON in a result's text.
fn reply(value: impl Serialize) -> Reply {
    let value = json!(value);
    Reply::Result(tool::result(format!("{value:#}"), value, false))
}

fn tool<A: DeserializeOwned + 'static>(
    name: &str,
    description: &str,
    effect: Effect,
    schema: Schema,
    handler: fn(&Context, A) -> Answer,
) -> Tool {
    Tool::unchecked(name, description, effect, schema, move |context, schema, mut given| {
        // ia-bridge-mcp ignores a limit that is not a positive whole number.
        if schema.properties.contains_key("limit") {
            given.retain(|name, value| name != "limit" || value.as_u64().is_some_and(|it| it > 0));
        }
        let answer = schema.parse(&given).map_err(ExitError::from).and_then(|arguments| handler(context, arguments));
        Ok(answer.unwrap_or_else(reply))
    })
}

pub fn tools(roster: Option<&Roster>) -> Vec<Tool> {
    let forum = ForumArguments::schema(roster).and::<JobOptions>().with_values("mode", ["async"]);
    let opinion = OpinionArguments::schema(roster).and::<JobOptions>().with_values("mode", ["async", "sync"]);
    let (status, result) = (Schema::of::<ByJobId>(), Schema::of::<ResultArguments>());
    let (list, read) = (Schema::of::<ListArguments>(), Schema::of::<ReadArguments>());
    vec![
        tool("ia_bridge_run", "Starts a three-round forum in the background.", REVIEWS, forum, run_forum),
        tool("single_opinion_run", "Asks one agent for a second opinion.", REVIEWS, opinion, run_opinion),
        tool("ia_bridge_job_status", "A job's status.", Effect::Reads, status, job_status),
        tool("ia_bridge_job_result", "A job's status and output.", Effect::Reads, result, job_result),
        tool("ia_bridge_list_sessions", "Forums, newest first.", Effect::Reads, list, list_sessions),
        tool("ia_bridge_read_file", "One file of a review.", Effect::Reads, read, read_file),
    ]
}

fn log_dir(context: &Context, asked: Option<&str>) -> Result<Option<PathBuf>> {
    let root = context.roster()?.folder();
    asked.map(|asked| library::inside(asked, root, root, context.engine.host.home())).transpose()
}

/// Sets a review's workspace, output folder and time limit as ia-bridge-mcp would.
fn apply_options(shared: &mut Shared, context: &Context, options: &JobOptions) -> Result<()> {
    let engine = &context.engine;
    let inside =
        |asked| workspace::inside(asked, engine.runs.roots.as_deref().unwrap_or_default(), &engine.host.policy);
    let cwd = options.cwd.as_deref().map(inside).transpose()?;
    let top = cwd.as_ref().and_then(|cwd| Repository::around(cwd, engine.host.home())).map(|it| it.root);
    shared.workspace = top.filter(|top| engine.runs.sees(top)).or(cwd);
    shared.output_folder = log_dir(context, options.log_dir.as_deref())?;
    shared.usual_timeout_seconds = Some(DEFAULT_TIMEOUT_SECONDS);
    Ok(())
}

fn run_forum(context: &Context, StartArguments { review, options }: StartArguments<ForumArguments>) -> Answer {
    let mut forum = review.into_forum(context).map_err(not_found)?;
    apply_options(&mut forum.shared, context, &options)?;
    let Started { id, .. } = forum.start(context.roster()?, &context.engine)?;
    Ok(reply(jobs::started(&context.engine.run(&id)?)))
}

fn run_opinion(context: &Context, StartArguments { review, options }: StartArguments<OpinionArguments>) -> Answer {
    let (engine, mut opinion) = (&context.engine, review.into_opinion());
    apply_options(&mut opinion.shared, context, &options)?;
    opinion.shared.labels.extend(options.mode.as_deref().map(|mode| ("mode".into(), mode.into())));
    let started = opinion.start(context.roster()?, engine)?;
    if options.mode.as_deref() != Some("sync") {
        return Ok(reply(jobs::started(&engine.run(&started.id)?)));
    }
    Ok(reply(jobs::finished(engine, &wait::for_run(context, &started, None)?)))
}

fn job_status(context: &Context, job: ByJobId) -> Answer {
    Ok(reply(jobs::status(&jobs::find(&context.engine, &job.job_id).map_err(not_found)?)))
}

fn job_result(context: &Context, arguments: ResultArguments) -> Answer {
    let run = jobs::find(&context.engine, &arguments.job.job_id).map_err(not_found)?;
    Ok(reply(jobs::result(&context.engine, &run, arguments.include_content)?))
}

#[derive(Serialize)]
struct ListReply<'a> {
    ok: bool,
    sessions: Vec<&'a String>,
    log_dir: PathBuf,
}

fn list_sessions(context: &Context, arguments: ListArguments) -> Answer {
    let asked = log_dir(context, arguments.log_dir.as_deref())?;
    let folder = asked.unwrap_or(library::sessions(context.roster()?.folder()));
    let limit = arguments.limit.unsigned_abs().min(MOST_LISTED) as usize;
    let reviews = library::list(std::slice::from_ref(&folder), limit, &context.engine)?;
    let sessions = reviews.iter().filter(|review| review.path.is_dir()).map(|review| &review.review).collect();
    Ok(reply(ListReply { ok: true, sessions, log_dir: folder }))
}

#[derive(Serialize)]
struct ReadReply {
    ok: bool,
    content: String,
    path: PathBuf,
}

fn read_file(context: &Context, ReadArguments { session_dir, file_name }: ReadArguments) -> Answer {
    let root = context.roster()?.folder();
    let find = |asked: &str| Review::find(asked, root, &context.engine);
    let review = find(&session_dir).or_else(|_| find(&format!("{session_dir}/{file_name}")));
    let (path, text) = review.and_then(|review| review.read(Some(&file_name), root)).map_err(not_found)?;
    Ok(reply(ReadReply { ok: true, content: jobs::head(&text, FILE_CHARACTERS), path }))
}
