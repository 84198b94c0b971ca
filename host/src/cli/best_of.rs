//! `bridge-host best-of`: a race, followed to its end.

use super::Verdict;
use super::ask::{Shared, command_words};
use bridge_base::failure::Result;
use bridge_config::{Agents, Settings};
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// The prompt; `-` or nothing reads it from stdin
    prompt: Option<String>,
    /// Who competes; a name may repeat
    #[arg(long, required = true, value_name = "NAMES", value_delimiter = ',')]
    agents: Vec<String>,
    /// The command that must exit 0, such as 'cargo test'
    #[arg(long, value_name = "COMMAND")]
    verify: String,
    #[command(flatten)]
    shared: Shared,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    arguments.shared.hand_over(arguments.prompt.as_deref(), settings, |engine, mut call| {
        let agents = Vec::from_iter(arguments.agents.iter().map(|name| name.trim()));
        call.arguments
            .extend([("agents".into(), json!(agents)), ("verify".into(), json!(command_words(&arguments.verify)?))]);
        engine.best_of(&call, &Agents::load(settings)?)
    })
}
