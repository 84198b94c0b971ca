//! The MCP server on stdio. It translates calls for the engine, and writes only the protocol to stdout.

mod agent;
mod ask;
mod compat_agy;
mod compat_ia;
mod defaults;
mod desktop;
mod elicit;
mod goals;
mod prompts;
mod review;
mod runs;
mod server;
mod tasks;
mod tool;
mod transport;
mod wait;

use crate::review::Roster;
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_config::{Agents, Compat, Settings, ToolSet};
use bridge_engine::{Engine, nesting_objection};
use bridge_manifest::Tier;
use clap::ValueEnum;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use server::Server;
use std::sync::Arc;
use tool::{Style, Tool};

pub use tool::Failed;

const INSTRUCTIONS: &str = "Each agent works in a folder that the operator has fixed, confined to its tier. It sees only \
    the prompt and that folder. `refused` in a result lists what was denied, and only the operator can allow it.";
const NO_AGENTS: &str = "No supported CLI is installed, so there is nothing to ask; run `bridge-host doctor`.";

pub fn serve(settings: &Settings) -> Result<()> {
    let reviews = settings.serving.compat.is_none() && settings.serving.tools.contains(&ToolSet::Review);
    let mut roster = (reviews || settings.serving.compat == Some(Compat::IaBridgeMcp)).then(|| Roster::load(settings));
    let reviewers = roster.as_ref().map_or(&[][..], Roster::own_agents);
    let (agents, has_reviewers) = (Agents::served(settings, reviewers)?, !reviewers.is_empty());
    roster.iter_mut().for_each(|roster| roster.add_served(agents.clone()));
    if settings.serving.compat == Some(Compat::CodexAgyBridge)
        && !agents.iter().any(|agent| agent.name() == compat_agy::ADAPTER)
    {
        return Err(invalid("--compat codex-agy-bridge needs the agy adapter; add --adapter agy."));
    }
    let engine = Arc::new(Engine::for_server(settings, &agents));
    engine.keep_a_spare();
    let has = |set| settings.serving.tools.contains(&set);
    let can_follow_up = has(ToolSet::Runs);
    let objection = nesting_objection(settings.host.env());
    let tools =
        if objection.is_some() { Vec::new() } else { tools(settings, &agents, roster.as_ref(), can_follow_up)? };
    let runs_agents = match settings.serving.compat {
        Some(compat) => compat != Compat::McpBridgeGo,
        None => settings.serving.tools.iter().any(|set| !matches!(set, ToolSet::Workspace | ToolSet::Desktop)),
    };
    let needs_agents = runs_agents && !has_reviewers;
    let trouble = objection.or((needs_agents && agents.is_empty()).then(|| NO_AGENTS.into()));
    trouble.iter().for_each(|trouble| tracing::warn!("{trouble}"));

    let recovering = Arc::clone(&engine);
    if trouble.is_none() && engine.host.state.exists() {
        std::thread::spawn(move || recovering.recover().inspect_err(|failure| tracing::warn!("{failure}")));
    }
    // A JSON escape takes up to six bytes for one byte of a prompt.
    let longest_message = engine.limits.prompt_bytes.saturating_mul(6).saturating_add(16 << 20);
    let server = Server {
        name: match settings.serving.compat {
            None => "bridge-host",
            Some(Compat::CodexAgyBridge) => "codex-agy-bridge",
            Some(Compat::IaBridgeMcp) => "ia-bridge-mcp",
            Some(Compat::McpBridgeGo) => "mcp-bridge",
        },
        instructions: trouble.unwrap_or(if runs_agents { INSTRUCTIONS } else { desktop::INSTRUCTIONS }.into()),
        tools: tools.into_iter().map(Arc::new).collect(),
        calls: Default::default(),
        asked: Default::default(),
        style: Style { can_follow_up, lean: has(ToolSet::Agent) && !has(ToolSet::Ask) },
        roster: roster.map(Arc::new),
        has_prompts: reviews,
        agents: Arc::new(agents),
        engine,
    };

    // Each waiting call holds a thread, and a call that cancels a run needs a free one.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4096).build();
    let runtime = runtime.or_fail(Kind::Interrupted, "Cannot start")?;
    let served = runtime.block_on(async {
        let stdio = transport::Stdio::new(longest_message).or_fail(Kind::Interrupted, "Cannot start")?;
        match server.serve(stdio).await {
            Ok(running) => running.waiting().await.map(drop).or_fail(Kind::Interrupted, "The server stopped"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).or_fail(Kind::Interrupted, "The client did not open an MCP session"),
        }
    });
    // The server does not wait for calls that still follow a run. Their runs continue after it exits.
    runtime.shutdown_background();
    served
}

fn tools(settings: &Settings, agents: &Agents, roster: Option<&Roster>, can_follow_up: bool) -> Result<Vec<Tool>> {
    let (ceiling, fallback) = (&settings.host.policy.ceiling, &settings.serving.fallback);
    let sets = match settings.serving.compat {
        Some(Compat::CodexAgyBridge) => return Ok(compat_agy::tools(ceiling)),
        Some(Compat::IaBridgeMcp) => return Ok(compat_ia::tools(roster)),
        Some(Compat::McpBridgeGo) => &[ToolSet::Workspace, ToolSet::Desktop][..],
        None => &settings.serving.tools,
    };
    let mut tools = Vec::new();
    for set in ToolSet::value_variants().iter().filter(|set| sets.contains(set)) {
        tools.extend(match set {
            ToolSet::Ask => agents.iter().map(|agent| ask::tool(agent, ceiling, fallback, can_follow_up)).collect(),
            ToolSet::Agent => agent::tools(agents, ceiling, fallback, can_follow_up),
            ToolSet::Runs => runs::tools(),
            ToolSet::Goals => goals::tools(agents, ceiling, can_follow_up),
            ToolSet::Review => review::tools(roster, can_follow_up),
            ToolSet::Workspace => desktop::workspace_tools(settings)?,
            ToolSet::Desktop => desktop::desktop_tools(settings)?,
        });
    }
    for tier in Tier::ALL.iter().filter(|tier| **tier > ceiling.tier()) {
        tools.iter_mut().for_each(|tool| tool.withhold("tier", &tier.to_string()));
    }
    Ok(tools)
}
