//! The `review` tools.

use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::{follow, with_wait};
use crate::review::library::{self, Review};
use crate::review::{Forum, Opinion, Roster, Shared};
use bridge_base::failure::{Result, invalid};
use bridge_engine::arguments::{Arguments, Parameters, integer, one_of, string};
use bridge_engine::view;
use bridge_manifest::parameter::{Parameter, Type};
use serde_json::{Value, json};

pub const REVIEWS: Effect = Effect::Delegates { can_write: false };
pub const MOST_LISTED: u64 = 200;

/// With a faulty config there is no list to offer, and a call says why.
pub fn agent(description: &str, roster: Option<&Roster>) -> Parameter {
    let seats = roster.and_then(|roster| roster.seats().ok()).unwrap_or_default();
    one_of(description, seats.iter().map(|seat| &seat.id))
}

pub fn opinion_parameters(roster: Option<&Roster>) -> Parameters {
    let own = Parameters::default()
        .required("task", string("What to review. The reviewer also gets the diff and can read the workspace."))
        .optional("reviewer", agent("Who reviews. Default: the operator's choice.", roster))
        .optional("model", string("The reviewer's model, by the CLI's name for it."));
    with_shared(own)
}

pub fn forum_parameters(roster: Option<&Roster>) -> Parameters {
    let own = Parameters::default()
        .optional("task", string("What to decide. With `resume`, it is added to that forum's context."))
        .optional("resume", string("An unfinished forum's name or folder. Only its missing steps are done."))
        .optional("agent_a", agent("The first to propose.", roster))
        .optional("agent_b", agent("The second to propose.", roster))
        .optional("synthesizer", agent("Who decides.", roster));
    with_shared(own)
}

fn with_shared(parameters: Parameters) -> Parameters {
    parameters
        .optional("constraints", string("What the answer must respect."))
        .optional("model_overrides", Parameter { kind: Type::Object, ..string("A model for each agent id.") })
        .optional("timeout_seconds", integer("Stops an agent after this long.", Some(1), None))
        .optional("max_diff_lines", integer("Where the diff is cut.", Some(1), Some(300)))
}

pub fn tools(roster: Option<&Roster>, can_follow_up: bool) -> Vec<Tool> {
    let list = Parameters::default().optional("limit", integer("How many to return, at most 200.", Some(1), Some(20)));
    let read = Parameters::default()
        .required("review", string("A name from review_list, or a review's path."))
        .optional("file", string("One of a forum's files. Default: its verdict."))
        .optional("offset", integer("Where to go on, from an earlier next_offset.", Some(0), Some(0)));
    vec![
        Tool::new(
            "second_opinion",
            "Has another agent review the workspace, read-only. Returns findings by severity, confidence and unknowns.",
            REVIEWS,
            with_wait(opinion_parameters(roster), can_follow_up),
            |context, arguments| {
                let started = opinion(arguments).start(context.roster()?, &context.engine)?;
                follow(context, started, arguments)
            },
        ),
        Tool::new(
            "forum",
            "Two agents propose a solution independently, each critiques the other, and a third decides. Five read-only runs, which take minutes.",
            REVIEWS,
            with_wait(forum_parameters(roster), can_follow_up),
            |context, arguments| {
                let started = forum(context, arguments)?.start(context.roster()?, &context.engine)?;
                follow(context, started, arguments)
            },
        ),
        Tool::new("review_list", "Second opinions and forums, newest first.", Effect::Reads, list, review_list),
        Tool::new("review_read", "A second opinion, or one file of a forum.", Effect::Reads, read, review_read),
    ]
}

fn shared(arguments: &Arguments) -> Shared {
    let models = arguments.value("model_overrides").and_then(Value::as_object).into_iter().flatten();
    Shared {
        task: owned(arguments, "task"),
        constraints: owned(arguments, "constraints"),
        models: models.filter_map(|(id, model)| Some((id.clone(), model.as_str()?.into()))).collect(),
        timeout_seconds: arguments.count("timeout_seconds"),
        max_diff_lines: arguments.count("max_diff_lines"),
        join_same: true,
        ..Shared::default()
    }
}

fn owned(arguments: &Arguments, name: &str) -> Option<String> {
    arguments.text(name).map(str::to_owned)
}

pub fn opinion(arguments: &Arguments) -> Opinion {
    Opinion { shared: shared(arguments), reviewer: owned(arguments, "reviewer"), model: owned(arguments, "model") }
}

pub fn forum(context: &Context, arguments: &Arguments) -> Result<Forum> {
    let resume = arguments
        .text("resume")
        .map(|asked| Review::find(asked, context.roster()?.folder(), &context.engine))
        .transpose()?;
    let agents = ["agent_a", "agent_b", "synthesizer"].map(|role| owned(arguments, role));
    Ok(Forum { shared: shared(arguments), resume: resume.map(|review| review.path), agents })
}

fn review_list(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let root = context.roster()?.folder();
    let folders = [library::opinions, library::sessions].map(|folder| folder(root));
    let limit = arguments.count("limit").unwrap_or(1).min(MOST_LISTED) as usize;
    Ok(Reply::json(json!({"reviews": library::list(&folders, limit, &context.engine)?})))
}

fn review_read(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let root = context.roster()?.folder();
    let review = Review::find(arguments.required("review"), root, &context.engine)?;
    let (path, text) = review.read(arguments.text("file"), root)?;
    let offset = arguments.count("offset").unwrap_or(0) as usize;
    let rest = text.get(offset..).ok_or_else(|| {
        invalid(format!(
            "No character starts at offset {offset} of the file's {} bytes; use a next_offset.",
            text.len()
        ))
    })?;
    let page = &rest[..rest.floor_char_boundary(view::PAGE_BYTES as usize)];
    let next = (page.len() < rest.len()).then(|| offset + page.len());
    let more = next.map(|next| format!("\n\n[Call review_read with offset {next} for more.]")).unwrap_or_default();
    let structured = json!({"path": path, "content": page, "next_offset": next});
    Ok(Reply::Result(tool::result(format!("{page}{more}"), structured, false)))
}
