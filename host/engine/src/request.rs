//! What a caller asks of an agent, checked against the adapter's manifest and the policy.

use super::arguments::{Parameters, boolean, integer, one_of, string};
use bridge_base::failure::{Result, invalid};
use bridge_base::{SessionId, text};
use bridge_config::{Agent, Limits};
use bridge_manifest::{SessionStyle, Tier};
use bridge_policy::Ceiling;
use bridge_store::Origin;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::path::PathBuf;

/// One call, as a tool or the command line hands it to the engine.
#[derive(Clone, Default)]
pub struct Call {
    pub arguments: Map<String, Value>,
    /// A folder that has passed `workspace::inside`, in place of the adapter's own.
    pub workspace: Option<PathBuf>,
    pub instructions: Option<String>,
    pub origin: Origin,
    /// A retry of a run that is still active returns that run.
    pub join_same: bool,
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
    /// With the manifest's defaults filled in.
    pub options: Map<String, Value>,
}

pub fn parameters(agent: &Agent, ceiling: &Ceiling) -> Parameters {
    let manifest = &agent.adapter.manifest;
    let mut parameters = Parameters::default().required("prompt", string("The task or question."));
    if manifest.session.style != SessionStyle::None {
        parameters = parameters.optional("session_id", string("Continues the conversation of an earlier result."));
        for alias in manifest.session.parameter.iter() {
            parameters = parameters.optional(alias, string("Another name for session_id."));
        }
    }
    let ceiling = ceiling.tier();
    let tier = format!(
        "What the agent may do. Default: {}. This server allows up to {ceiling}.",
        manifest.default_tier.min(ceiling)
    );
    let timeout = format!("Stops the run after this long. Default: {}.", agent.settings.timeout_ms);
    parameters = parameters
        .optional("model", string("The model, by the CLI's name for it."))
        .optional("tier", one_of(&tier, Tier::ALL))
        .optional("timeout_ms", integer(&timeout, Some(1), None))
        .optional("isolate", boolean("Works in a private copy of the workspace and leaves a patch to apply. The tier defaults to workspace-write.", false));
    manifest.options.iter().fold(parameters, |parameters, (name, option)| parameters.optional(name, option.clone()))
}

impl Request {
    pub fn check(call: &Call, agent: &Agent, ceiling: &Ceiling, limits: &Limits) -> Result<Self> {
        let manifest = &agent.adapter.manifest;
        let arguments = parameters(agent, ceiling).check(&call.arguments)?;
        let prompt = arguments.required("prompt");
        limits.check_prompt(prompt.len() + call.instructions.as_ref().map_or(0, String::len))?;
        let alias = manifest.session.parameter.as_deref().unwrap_or("session_id");
        let resume = match (arguments.text("session_id"), arguments.text(alias)) {
            (Some(one), Some(other)) if one != other => {
                return Err(invalid(format!("`session_id` and `{alias}` differ; give one.")));
            }
            (one, other) => one.or(other).map(str::parse).transpose()?,
        };
        let model = arguments.text("model").or_else(|| agent.settings.default_model());
        if let Some(odd) = model.filter(|it| it.len() > 256 || it.starts_with('-') || it.contains(char::is_control)) {
            return Err(invalid(format!(
                "`{}` is not a model's name; give one that the CLI lists.",
                text::one_line(odd, 60)
            )));
        }

        let options =
            manifest.options.keys().filter_map(|name| Some((name.clone(), arguments.value(name)?.clone()))).collect();
        let asked = arguments.text("tier").and_then(|name| name.parse().ok());
        let isolate = arguments.given.get("isolate").and_then(Value::as_bool);
        // A private copy is for writing.
        let default = if isolate == Some(true) { Tier::WorkspaceWrite } else { manifest.default_tier };
        Ok(Self {
            prompt: prompt.into(),
            instructions: call.instructions.clone(),
            resume,
            model: model.map(str::to_owned),
            tier: ceiling.choose(asked, default, &options, manifest)?,
            timeout_ms: arguments.count("timeout_ms").unwrap_or(agent.settings.timeout_ms),
            isolate,
            options,
        })
    }
}
