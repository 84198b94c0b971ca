//! What a caller asks of an agent, checked against the adapter's manifest and the policy.

use super::arguments::{Schema, deserialize};
use crate::images;
use crate::output::OutputSchema;
use bridge_base::failure::{Result, invalid};
use bridge_base::{SessionId, text};
use bridge_config::{Agent, Limits};
use bridge_manifest::{SessionStyle, Tier, effort};
use bridge_policy::Ceiling;
use bridge_store::Origin;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::path::PathBuf;

/// One call, as a tool or the command line hands it to the engine.
#[derive(Clone, Default)]
pub struct Call {
    pub arguments: Map<String, Value>,
    /// Replaces the adapter's own workspace. The folder has passed `workspace::inside`.
    pub workspace: Option<PathBuf>,
    pub instructions: Option<String>,
    pub origin: Origin,
    /// If an identical call's run is still active, that run is returned and no new one starts.
    pub join_same: bool,
    /// Whoever follows the run can put its questions to the person.
    pub asks: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub prompt: String,
    pub instructions: Option<String>,
    pub resume: Option<SessionId>,
    pub model: Option<String>,
    pub tier: Tier,
    pub timeout_ms: u64,
    pub isolate: Option<bool>,
    pub folder: Option<String>,
    pub images: Vec<String>,
    pub output_schema: Option<OutputSchema>,
    pub verify: Vec<String>,
    /// The adapter's options, with the manifest's defaults filled in.
    pub options: Map<String, Value>,
}

/// The arguments that every agent takes.
#[derive(Deserialize, JsonSchema)]
pub struct AskArguments {
    /// The task or question.
    prompt: String,
    /// Continues the conversation of an earlier result.
    session_id: Option<String>,
    /// The model, by the CLI's name for it.
    model: Option<String>,
    /// What the agent may do.
    #[schemars(with = "Option<String>", extend("enum" = Tier::ALL))]
    tier: Option<Tier>,
    /// Stops the run after this long.
    #[schemars(range(min = 1))]
    timeout_ms: Option<u64>,
    /// Works in a private copy of the workspace and leaves a patch to apply. The tier defaults to workspace-write.
    #[schemars(extend("default" = false))]
    isolate: Option<bool>,
    /// Works in this folder beneath the workspace, such as a package or a git worktree.
    folder: Option<String>,
    /// Image files in the workspace to attach.
    images: Option<Vec<String>>,
    /// A JSON Schema, as a string. The result's output is checked against it.
    output_schema: Option<String>,
    /// A command, as a list of words, that the host runs confined on the result.
    verify: Option<Vec<String>>,
}

/// The schema of a call to this agent: the common arguments, then the options of its manifest.
pub fn parameters(agent: &Agent, ceiling: &Ceiling) -> Schema {
    let (manifest, ceiling) = (&agent.adapter.manifest, ceiling.tier());
    let default_tier = manifest.default_tier.min(ceiling);
    let mut schema = Schema::of::<AskArguments>()
        .with_note("tier", &format!("Default: {default_tier}. This server allows up to {ceiling}."))
        .with_note("timeout_ms", &format!("Default: {}.", agent.settings.timeout_ms));
    if manifest.session.style == SessionStyle::None {
        schema.properties.shift_remove("session_id");
    } else if let Some(alias) = &manifest.session.parameter {
        let mut property = schema.properties["session_id"].clone();
        property["description"] = "Another name for session_id.".into();
        // The alias is listed right after `prompt` and `session_id`.
        schema.properties.shift_insert(2, alias.clone(), property);
    }
    schema.properties.extend(manifest.options.iter().map(|(name, option)| (name.clone(), option.schema())));
    if let Some(option) = effort::option(manifest).filter(|option| effort::nearest(option, "high").is_some()) {
        let own = option.values.iter().map(String::as_str).filter(|value| !effort::SCALE.contains(value));
        schema = schema.with_values(effort::NAME, effort::SCALE.into_iter().chain(own));
    }
    schema
}

impl Request {
    pub fn check(call: &Call, agent: &Agent, ceiling: &Ceiling, limits: &Limits) -> Result<Self> {
        let manifest = &agent.adapter.manifest;
        let checked = parameters(agent, ceiling).check(&call.arguments)?;
        // An adapter may have an option of its own by the name `folder`.
        let (mut given, common): (Map<_, _>, _) =
            checked.into_iter().partition(|(name, _)| manifest.options.contains_key(name));
        let AskArguments {
            prompt,
            session_id,
            model,
            tier,
            timeout_ms,
            isolate,
            folder,
            images,
            output_schema,
            verify,
        } = deserialize(&common)?;
        let images = images.unwrap_or_default();
        images::check_count(images.len(), agent)?;
        if let Some((option, wanted)) = effort::option(manifest).zip(given.get_mut(effort::NAME))
            && let Some(nearest) = wanted.as_str().and_then(|wanted| effort::nearest(option, wanted))
        {
            *wanted = nearest.into();
        }
        limits.check_prompt(prompt.len() + call.instructions.as_ref().map_or(0, String::len))?;
        let alias = manifest.session.parameter.as_deref().unwrap_or("session_id");
        let by_alias = common.get(alias).and_then(Value::as_str).filter(|id| !id.is_empty());
        let resume = match (session_id.as_deref(), by_alias) {
            (Some(one), Some(other)) if one != other => {
                return Err(invalid(format!("`session_id` and `{alias}` differ; give one.")));
            }
            (one, other) => one.or(other).map(str::parse).transpose()?,
        };
        let model = model.as_deref().or_else(|| agent.settings.default_model());
        if let Some(odd) = model.filter(|it| it.len() > 256 || it.starts_with('-') || it.contains(char::is_control)) {
            return Err(invalid(format!(
                "`{}` is not a model's name; give one that the CLI lists.",
                text::one_line(odd, 60)
            )));
        }

        let options = manifest
            .options
            .iter()
            .filter_map(|(name, option)| Some((name.clone(), given.get(name).or(option.default.as_ref())?.clone())))
            .collect();
        // An isolated run is meant to write, so it defaults to a tier that can.
        let default = if isolate == Some(true) { Tier::WorkspaceWrite } else { manifest.default_tier };
        Ok(Self {
            prompt,
            instructions: call.instructions.clone(),
            resume,
            model: model.map(str::to_owned),
            tier: ceiling.choose(tier, default, &options, manifest)?,
            timeout_ms: timeout_ms.unwrap_or(agent.settings.timeout_ms),
            isolate,
            folder,
            images,
            output_schema: output_schema.as_deref().map(OutputSchema::parse).transpose()?,
            verify: verify.unwrap_or_default(),
            options,
        })
    }
}
