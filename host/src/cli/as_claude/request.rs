//! Turns claude's flags and stdin into a call on the engine.

use super::flags::Flags;
use crate::cli::ask::read_text;
use crate::cli::output::note;
use bridge_base::SessionId;
use bridge_base::failure::{Kind, OrFail, Result, denied, invalid};
use bridge_base::paths::{self, Trail};
use bridge_config::{Agent, Settings};
use bridge_engine::Call;
use bridge_engine::arguments::fields;
use bridge_manifest::Tier;
use bridge_policy::workspace;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Map, Value, json};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

const MODEL: &str = "BRIDGE_HOST_MODEL";
const CARRY_ON: &str = "Carry on with any work that is pending.";
/// How long stdin may stay silent when there is a prompt without it.
const STDIN_PATIENCE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// claude works where it is started. If the operator has named workspaces, that must be in one.
pub fn workspace(agent: &Agent, settings: &Settings) -> Result<PathBuf> {
    let roots: Vec<_> = agent.settings.workspace.iter().chain(&settings.workspaces.named).cloned().collect();
    match paths::inside_any(settings.host.env().current_folder(), &roots) {
        false if roots.is_empty() || settings.workspaces.from_flag => agent.workspace(&settings.host.policy),
        _ => Ok(workspace::inside(
            &settings.host.env().current_folder().to_string_lossy(),
            &roots,
            &settings.host.policy,
        )?),
    }
}

pub fn call(
    flags: &Flags,
    agent: &Agent,
    tier: Tier,
    workspace: &Path,
    resumed: Option<&SessionId>,
    folders: &[PathBuf],
    settings: &Settings,
) -> Result<Call> {
    let mut instructions = Vec::new();
    for (inline, file) in
        [("system-prompt", "system-prompt-file"), ("append-system-prompt", "append-system-prompt-file")]
    {
        instructions.extend(flags.last(inline).map(str::to_owned));
        instructions.extend(flags.last(file).map(|path| read_file(file, path, workspace, settings)).transpose()?);
    }
    instructions.extend(folders.iter().map(|folder| mention(folder)));
    instructions.retain(|part| !part.trim().is_empty());

    let model =
        settings.host.env().text(MODEL).or(flags.last("model").map(str::to_owned)).filter(|model| model != "default");
    let mut arguments =
        fields(json!({"prompt": prompt(flags, settings)?, "session_id": resumed, "model": model, "tier": tier}));
    arguments.retain(|_, value| !value.is_null());
    arguments.extend(options(flags, agent, tier));
    Ok(Call {
        arguments,
        workspace: Some(workspace.into()),
        instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
        origin: bridge_store::Origin { labels: fields(json!({"as_claude": true})), ..Default::default() },
        ..Call::default()
    })
}

/// The adapter's own options of the same meaning, where it has them and they leave the tier as it is.
fn options(flags: &Flags, agent: &Agent, tier: Tier) -> Map<String, Value> {
    let fits = |name: &str, value: &Value| {
        agent.adapter.manifest.options.get(name).is_some_and(|option| {
            option.check(value).is_ok() && option.selects.is_empty() && option.needs.values().all(|it| *it <= tier)
        })
    };
    let mut options = Map::new();
    match flags.last("effort").map(Value::from) {
        Some(effort) if fits("effort", &effort) => drop(options.insert("effort".into(), effort)),
        Some(effort) => note(format!("bridge-host: ignored --effort, since {} has no effort {effort}", agent.name())),
        None => {}
    }
    let unasked =
        flags.has("dangerously-skip-permissions") || flags.last("permission-mode") == Some("bypassPermissions");
    if unasked && tier > Tier::ReadOnly && fits("dangerously_allow_all", &true.into()) {
        options.insert("dangerously_allow_all".into(), true.into());
    }
    options
}

/// Other CLIs know neither of the folder, nor where claude would look for skills in it.
fn mention(folder: &Path) -> String {
    let (shown, skills) = (folder.display(), folder.join(".claude/skills"));
    match skills.is_dir() {
        true => format!(
            "You can also read {shown}. Each folder in {} is a skill: read its SKILL.md when a task calls for it.",
            skills.display()
        ),
        false => format!("You can also read {shown}."),
    }
}

fn prompt(flags: &Flags, settings: &Settings) -> Result<String> {
    let (stdin, given) = (io::stdin(), flags.prompt.join(" "));
    let speaks = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&STDIN_PATIENCE)) != Ok(0);
    let piped = match stdin.is_terminal() {
        true if given.is_empty() => return Err(invalid("There is no prompt; give one as an argument or on stdin.")),
        false if given.is_empty() || speaks() => read_text(stdin.lock(), "stdin", settings.limits.prompt_bytes)?,
        _ => String::new(),
    };
    let parts: Vec<_> = [given, piped].into_iter().filter(|part| !part.trim().is_empty()).collect();
    match &flags.in_doubt {
        _ if !parts.is_empty() => Ok(parts.join("\n")),
        Some(flag) => Err(invalid(format!("There is no prompt, unless {flag} took it; put `--` before the prompt."))),
        None => {
            note("bridge-host: the prompt is empty, so the agent is asked to carry on");
            Ok(CARRY_ON.into())
        }
    }
}

/// We read this outside the jail, so an agent must not be able to aim it at a file of its choice.
fn read_file(flag: &str, path: &str, workspace: &Path, settings: &Settings) -> Result<String> {
    let written = [settings.host.policy.places.written(), vec![workspace.into()]].concat();
    let (whole, what) = (settings.host.env().current_folder().join(path), format!("--{flag} {path}"));
    let Trail { links, end, .. } = Trail::of(&whole);
    let root_of = |step: &PathBuf| written.iter().filter(|root| step.starts_with(root)).max();
    let Some(root) = links.iter().chain([&end]).find_map(root_of) else {
        let file = std::fs::File::open(whole).or_fail(Kind::InvalidInput, format_args!("Cannot open {what}"))?;
        return read_text(file, &what, settings.limits.prompt_bytes);
    };
    let below = end
        .strip_prefix(root)
        .map_err(|_| denied(format!("{what} goes through a link that agents can change; name its real path.")))?;
    let open = |folder: cap_std::fs::Dir| {
        if folder.metadata(below)?.is_file() { folder.open(below) } else { Err(io::Error::other("it is not a file")) }
    };
    let file = cap_std::fs::Dir::open_ambient_dir(root, cap_std::ambient_authority()).and_then(open);
    read_text(
        file.or_fail(Kind::InvalidInput, format_args!("Cannot open {what}"))?,
        &what,
        settings.limits.prompt_bytes,
    )
}
