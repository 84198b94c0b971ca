//! The `review` tools.

use super::defaults::unsigned;
use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::{WithWait, follow, with_wait};
use crate::review::library::{self, Review};
use crate::review::{Forum, Opinion, Roster, Shared};
use bridge_base::failure::{Result, invalid};
use bridge_engine::arguments::Schema;
use bridge_engine::view;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const REVIEWS: Effect = Effect::Delegates { can_write: false };
pub const MOST_LISTED: u64 = 200;

#[derive(Deserialize, JsonSchema)]
pub struct OpinionArguments {
    /// What to review. The reviewer also gets the diff and can read the workspace.
    task: String,
    /// Who reviews. Default: the operator's choice.
    reviewer: Option<String>,
    /// The reviewer's model, by the CLI's name for it.
    model: Option<String>,
    #[serde(flatten)]
    shared: SharedArguments,
}

#[derive(Deserialize, JsonSchema)]
pub struct ForumArguments {
    /// What to decide. With `resume`, it is added to that forum's context.
    task: Option<String>,
    /// An unfinished forum's name or folder. Only its missing steps are done.
    resume: Option<String>,
    /// The first to propose.
    agent_a: Option<String>,
    /// The second to propose.
    agent_b: Option<String>,
    /// Who decides.
    synthesizer: Option<String>,
    #[serde(flatten)]
    shared: SharedArguments,
}

#[derive(Deserialize, JsonSchema)]
struct SharedArguments {
    /// What the answer must respect.
    constraints: Option<String>,
    /// The branch, tag or commit that the change is measured from. Default: the main branch.
    base: Option<String>,
    /// A model for each agent id.
    model_overrides: Option<BTreeMap<String, String>>,
    /// Stops an agent after this long.
    #[schemars(range(min = 1))]
    timeout_seconds: Option<u64>,
    /// Where the diff is cut.
    #[serde(default = "unsigned::<300>")]
    #[schemars(range(min = 1))]
    max_diff_lines: u64,
}

impl OpinionArguments {
    pub fn schema(roster: Option<&Roster>) -> Schema {
        schema_with_agents::<Self>(&["reviewer"], roster)
    }

    pub fn into_opinion(self) -> Opinion {
        Opinion { shared: self.shared.with_task(Some(self.task)), reviewer: self.reviewer, model: self.model }
    }
}

impl ForumArguments {
    pub fn schema(roster: Option<&Roster>) -> Schema {
        schema_with_agents::<Self>(&["agent_a", "agent_b", "synthesizer"], roster)
    }

    pub fn into_forum(self, context: &Context) -> Result<Forum> {
        let find = |asked| Review::find(asked, context.roster()?.folder(), &context.engine);
        Ok(Forum {
            resume: self.resume.as_deref().map(find).transpose()?.map(|review| review.path),
            shared: self.shared.with_task(self.task),
            agents: [self.agent_a, self.agent_b, self.synthesizer],
        })
    }
}

impl SharedArguments {
    fn with_task(self, task: Option<String>) -> Shared {
        Shared {
            task,
            constraints: self.constraints,
            base: self.base,
            models: self.model_overrides.unwrap_or_default(),
            timeout_seconds: self.timeout_seconds,
            max_diff_lines: Some(self.max_diff_lines),
            join_same: true,
            ..Shared::default()
        }
    }
}

/// Lists the roster's agents as the values of each role. If the config is faulty none are listed, and a call reports
/// the fault.
fn schema_with_agents<A: JsonSchema>(roles: &[&str], roster: Option<&Roster>) -> Schema {
    let seats = roster.and_then(|roster| roster.seats().ok()).unwrap_or_default();
    let ids = || seats.iter().map(|seat| seat.id.as_str());
    roles.iter().fold(Schema::of::<A>(), |schema, role| schema.with_values(role, ids()))
}

pub fn tools(roster: Option<&Roster>, can_follow_up: bool) -> Vec<Tool> {
    vec![
        Tool::unchecked(
            "second_opinion",
            "Has another agent review the workspace, read-only. Returns findings by severity, confidence and unknowns.",
            REVIEWS,
            with_wait(OpinionArguments::schema(roster), can_follow_up),
            |context, schema, given| {
                let WithWait::<OpinionArguments> { arguments, wait } = schema.parse(&given)?;
                let started = arguments.into_opinion().start(context.roster()?, &context.engine)?;
                follow(context, started, wait)
            },
        ),
        Tool::unchecked(
            "forum",
            "Two agents propose a solution independently, each critiques the other, and a third decides. Five read-only runs, which take minutes.",
            REVIEWS,
            with_wait(ForumArguments::schema(roster), can_follow_up),
            |context, schema, given| {
                let WithWait::<ForumArguments> { arguments, wait } = schema.parse(&given)?;
                let started = arguments.into_forum(context)?.start(context.roster()?, &context.engine)?;
                follow(context, started, wait)
            },
        ),
        Tool::new("review_list", "Second opinions and forums, newest first.", Effect::Reads, review_list),
        Tool::new("review_read", "A second opinion, or one file of a forum.", Effect::Reads, review_read),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct ListArguments {
    /// How many to return, at most 200.
    #[serde(default = "unsigned::<20>")]
    #[schemars(range(min = 1))]
    limit: u64,
}

#[derive(Serialize)]
struct ListReply {
    reviews: Vec<Review>,
}

fn review_list(context: &Context, arguments: ListArguments) -> Result<Reply> {
    let root = context.roster()?.folder();
    let folders = [library::opinions, library::sessions].map(|folder| folder(root));
    let limit = arguments.limit.min(MOST_LISTED) as usize;
    Ok(Reply::json(ListReply { reviews: library::list(&folders, limit, &context.engine)? }))
}

#[derive(Deserialize, JsonSchema)]
struct ReadArguments {
    /// A name from review_list, or a review's path.
    review: String,
    /// One of a forum's files. Default: its verdict.
    file: Option<String>,
    /// Where to go on, from an earlier next_offset.
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize)]
struct ReadReply<'a> {
    path: PathBuf,
    content: &'a str,
    next_offset: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

fn review_read(context: &Context, arguments: ReadArguments) -> Result<Reply> {
    let root = context.roster()?.folder();
    let review = Review::find(&arguments.review, root, &context.engine)?;
    let (path, text) = review.read(arguments.file.as_deref(), root)?;
    let offset = arguments.offset;
    let rest = text.get(offset..).ok_or_else(|| {
        invalid(format!(
            "No character starts at offset {offset} of the file's {} bytes; use a next_offset.",
            text.len()
        ))
    })?;
    let page = &rest[..rest.floor_char_boundary(view::PAGE_BYTES as usize)];
    let next = (page.len() < rest.len()).then(|| offset + page.len());
    let hint = next.map(|next| format!("Call review_read with offset {next} for more."));
    let more = hint.as_ref().map(|hint| format!("\n\n[{hint}]")).unwrap_or_default();
    let structured = ReadReply { path, content: page, next_offset: next, hint };
    Ok(Reply::Result(tool::result(format!("{page}{more}"), structured, false)))
}
