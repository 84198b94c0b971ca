//! The six tools of ia-bridge-mcp, as translations onto reviews. A job is a review's run.

mod jobs;

use super::review::{self, MOST_LISTED, REVIEWS};
use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait;
use crate::review::library::{self, Review};
use crate::review::{Roster, Shared};
use bridge_base::failure::{Failure, Kind, Result};
use bridge_engine::Started;
use bridge_engine::arguments::{Arguments, Parameters, boolean, integer, one_of, string};
use bridge_policy::git::Repository;
use bridge_policy::workspace;
use serde_json::{Value, json};
use std::path::PathBuf;

const DEFAULT_TIMEOUT_SECONDS: u64 = 240;
const DEFAULT_LIMIT: u64 = 20;
const FILE_CHARACTERS: usize = 8000;

/// That bridge tells bad input from something that is not there by an exit code.
struct ExitError(u8, String);

impl From<Failure> for ExitError {
    fn from(failure: Failure) -> Self {
        Self(if matches!(failure.kind, Kind::InvalidInput | Kind::Denied) { 2 } else { 1 }, failure.message)
    }
}

fn not_found(failure: Failure) -> ExitError {
    ExitError(if failure.kind == Kind::Denied { 2 } else { 1 }, failure.message)
}

type Answer = Result<Value, ExitError>;

/// Its errors are results like any other, with `ok` false.
fn tool(
    name: &str,
    about: &str,
    effect: Effect,
    parameters: Parameters,
    handler: fn(&Context, &Arguments) -> Answer,
) -> Tool {
    let lenient_limit = parameters.get("limit").is_some();
    Tool::unchecked(name, about, effect, parameters, move |context, parameters, mut given| {
        given.retain(|name, value| !lenient_limit || name != "limit" || value.as_u64().is_some_and(|it| it > 0));
        let answer =
            parameters.check(&given).map_err(ExitError::from).and_then(|arguments| handler(context, &arguments));
        let value =
            answer.unwrap_or_else(|ExitError(code, why)| json!({"ok": false, "stderr": why, "exit_code": code}));
        Ok(Reply::Result(tool::result(format!("{value:#}"), value, false)))
    })
}

pub fn tools(roster: Option<&Roster>) -> Vec<Tool> {
    let log_dir = || string("A folder below ~/.bridge-ai, in place of the usual one.");
    let placed = |parameters: Parameters, modes: &[&str]| {
        parameters
            .optional("mode", one_of("Whether the call returns at once. Default: async.", modes))
            .optional("log_dir", log_dir())
            .optional("cwd", string("A folder inside one of the operator's workspaces."))
    };
    let job = || Parameters::default().required("job_id", string("From the call that started the job."));
    let list = Parameters::default()
        .optional("log_dir", log_dir())
        .optional("limit", integer("How many to return, at most 200.", None, Some(DEFAULT_LIMIT.cast_signed())));
    let read = Parameters::default()
        .required("session_dir", string("A forum's folder, or the folder of second opinions."))
        .required("file_name", string("A file directly in it."));
    let forum = placed(review::forum_parameters(roster), &["async"]);
    let opinion = placed(review::opinion_parameters(roster), &["async", "sync"]);
    let result = job().optional("include_content", boolean("Adds the review's text.", true));
    vec![
        tool("ia_bridge_run", "Starts a three-round forum in the background.", REVIEWS, forum, run_forum),
        tool("single_opinion_run", "Asks one agent for a second opinion.", REVIEWS, opinion, run_opinion),
        tool("ia_bridge_job_status", "A job's status.", Effect::Reads, job(), |context, arguments| {
            Ok(jobs::status(&jobs::find(&context.engine, arguments.required("job_id")).map_err(not_found)?).into())
        }),
        tool("ia_bridge_job_result", "A job's status and output.", Effect::Reads, result, |context, arguments| {
            let run = jobs::find(&context.engine, arguments.required("job_id")).map_err(not_found)?;
            Ok(jobs::result(&context.engine, &run, arguments.flag("include_content"))?)
        }),
        tool("ia_bridge_list_sessions", "Forums, newest first.", Effect::Reads, list, list_sessions),
        tool("ia_bridge_read_file", "One file of a review.", Effect::Reads, read, read_file),
    ]
}

fn log_dir(context: &Context, arguments: &Arguments) -> Result<Option<PathBuf>> {
    let root = context.roster()?.folder();
    arguments.text("log_dir").map(|asked| library::inside(asked, root, root, context.engine.host.home())).transpose()
}

fn place(shared: &mut Shared, context: &Context, arguments: &Arguments) -> Result<()> {
    let engine = &context.engine;
    let inside =
        |asked| workspace::inside(asked, engine.runs.roots.as_deref().unwrap_or_default(), &engine.host.policy);
    let cwd = arguments.text("cwd").map(inside).transpose()?;
    let top = cwd.as_ref().and_then(|cwd| Repository::around(cwd, engine.host.home())).map(|it| it.root);
    shared.workspace = top.filter(|top| engine.runs.sees(top)).or(cwd);
    shared.output_folder = log_dir(context, arguments)?;
    shared.usual_timeout_seconds = Some(DEFAULT_TIMEOUT_SECONDS);
    Ok(())
}

fn run_forum(context: &Context, arguments: &Arguments) -> Answer {
    let mut forum = review::forum(context, arguments).map_err(not_found)?;
    place(&mut forum.shared, context, arguments)?;
    let Started { id, .. } = forum.start(context.roster()?, &context.engine)?;
    Ok(jobs::started(&context.engine.run(&id)?))
}

fn run_opinion(context: &Context, arguments: &Arguments) -> Answer {
    let (engine, mut opinion) = (&context.engine, review::opinion(arguments));
    place(&mut opinion.shared, context, arguments)?;
    opinion.shared.labels.extend(arguments.value("mode").map(|mode| ("mode".into(), mode.clone())));
    let started = opinion.start(context.roster()?, engine)?;
    if arguments.text("mode") != Some("sync") {
        return Ok(jobs::started(&engine.run(&started.id)?));
    }
    Ok(jobs::finished(engine, &wait::for_run(context, &started, None)?))
}

fn list_sessions(context: &Context, arguments: &Arguments) -> Answer {
    let engine = &context.engine;
    let folder = log_dir(context, arguments)?.unwrap_or(library::sessions(context.roster()?.folder()));
    let limit = arguments.count("limit").unwrap_or(DEFAULT_LIMIT).min(MOST_LISTED) as usize;
    let reviews = library::list(std::slice::from_ref(&folder), limit, engine)?;
    let names: Vec<_> = reviews.iter().filter(|review| review.path.is_dir()).map(|review| &review.review).collect();
    Ok(json!({"ok": true, "sessions": names, "log_dir": folder}))
}

fn read_file(context: &Context, arguments: &Arguments) -> Answer {
    let (engine, folder, name) = (&context.engine, arguments.required("session_dir"), arguments.required("file_name"));
    let root = context.roster()?.folder();
    let review =
        Review::find(folder, root, engine).or_else(|_| Review::find(&format!("{folder}/{name}"), root, engine));
    let (path, text) = review.and_then(|review| review.read(Some(name), root)).map_err(not_found)?;
    Ok(json!({"ok": true, "content": jobs::head(&text, FILE_CHARACTERS), "path": path}))
}
