//! `bridge-host doctor`: which CLIs start here, and which promises this machine keeps.

use super::Verdict;
use super::output::{self, heading, row, say};
use super::policy::{self, CredentialsReport};
use super::probes::{self, Findings, Outcome};
use bridge_base::failure::{Failure, Kind, OrFail, Result};
use bridge_base::files;
use bridge_base::outcome::{Refusal, Status};
use bridge_base::text::{self, listed};
use bridge_config::{Agent, Agents, Settings};
use bridge_confine::Layer;
use bridge_engine::arguments::fields;
use bridge_engine::{Call, Engine, view};
use bridge_exec::unpack;
use bridge_manifest::Tier;
use bridge_policy::{Program, workspace};
use serde::Serialize;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;

const VERSION_TIME: Duration = Duration::from_secs(30);
const APPARMOR_RESTRICTS: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const LIVE_TIME_MS: u64 = 120_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    json: bool,
    /// Also send one real prompt to each CLI, which uses your accounts
    #[arg(long)]
    live: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Usable,
    Failing,
    Missing,
}

#[derive(Serialize)]
struct Cli {
    name: String,
    status: State,
    program: Option<PathBuf>,
    version: Option<String>,
    confined: bool,
    problem: Option<String>,
    caveat: Option<String>,
    credentials: Option<CredentialsReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<Live>,
}

#[derive(Serialize)]
struct Live {
    answered: bool,
    /// The answer, or why there is none.
    text: String,
    refused: Vec<Refusal>,
}

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    clis: Vec<Cli>,
    enable: Vec<String>,
    sandbox: Sandbox,
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Sandbox {
    Probed(Findings),
    Failed { error: String },
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let agents = Agents::load(settings)?;
    settings.catalog.check_tables(&agents.iter().map(Agent::name).collect::<Vec<_>>())?;
    let engine = Engine::for_owner(settings, &agents);
    let mut clis: Vec<_> = agents.iter().map(|agent| examine(agent, &engine.host)).collect();
    for (cli, agent) in
        clis.iter_mut().zip(agents.iter()).filter(|(cli, _)| arguments.live && cli.status == State::Usable)
    {
        cli.live = Some(ask(&engine, agent).unwrap_or_else(|failure| Live {
            answered: false,
            text: failure.message,
            refused: Vec::new(),
        }));
    }
    let jail = probes::run(&engine.host);
    let enable: Vec<_> = clis.iter().filter(|cli| cli.status == State::Usable).map(|cli| cli.name.clone()).collect();
    let cli_fine = |cli: &Cli| match cli.status {
        State::Missing => settings.catalog.named.is_empty(),
        status => status == State::Usable && cli.live.as_ref().is_none_or(|live| live.answered),
    };
    let log = settings.host.log("").check_folder().err();
    let syslog = Vec::from_iter(settings.host.syslog.iter().filter_map(|sink| sink.check().err()).map(Failure::from));
    let fine = clis.iter().all(cli_fine)
        && log.is_none()
        && syslog.is_empty()
        && jail.as_ref().is_ok_and(|it| it.promises.iter().all(|it| it.outcome != Outcome::Broken));
    let mut notes = Vec::from_iter(log.map(|error| error.to_string()));
    notes.extend(syslog.into_iter().map(|failure| failure.message));
    notes
        .extend(workspace::unmoved(settings.default_workspace(), &settings.host.policy).err().map(|it| it.to_string()));
    let lacks_namespaces = jail.as_ref().is_ok_and(|it| !it.report.layers.contains(&Layer::Namespaces));
    if lacks_namespaces && files::small_text(APPARMOR_RESTRICTS.as_ref()).is_some_and(|it| it.trim() == "1") {
        notes.push("AppArmor keeps user namespaces from programs with no profile. The .deb package has one.".into());
    }
    if settings.host.ignores_proxy() {
        notes.push("HTTPS_PROXY is set, but runs do not use it; set BRIDGE_BYPASS_PROXY=false if they should.".into());
    }

    if arguments.json {
        let sandbox = jail.map_or_else(|failure| Sandbox::Failed { error: failure.message }, Sandbox::Probed);
        output::json(&Diagnosis { ok: fine, clis, enable, sandbox, notes });
        return Ok(fine.into());
    }
    print_clis(&clis);
    match jail {
        Ok(findings) => {
            let abi = findings.report.landlock_abi.map(|abi| format!(" (Landlock ABI {abi})")).unwrap_or_default();
            heading(&format!("Sandbox: {}{abi}", listed(&findings.report.layers)));
            output::table(
                &findings
                    .promises
                    .iter()
                    .map(|it| row![format!("  {}", it.promise), it.describe()])
                    .collect::<Vec<_>>(),
            );
        }
        Err(failure) => heading(&format!("Sandbox: {failure}")),
    }
    say("");
    notes.iter().for_each(say);
    say(match enable.is_empty() {
        true => "No CLI is usable, so there is no adapter to enable.".into(),
        false => format!("Enable: bridge-host --adapter {}", enable.join(" --adapter ")),
    });
    Ok(fine.into())
}

fn examine(agent: &Agent, host: &bridge_exec::Host) -> Cli {
    let manifest = &agent.adapter.manifest;
    let (name, caveat) = (manifest.name.clone(), manifest.caveat.clone());
    let mut cli = Cli {
        name,
        status: State::Missing,
        program: None,
        version: None,
        confined: false,
        problem: None,
        caveat,
        credentials: None,
        live: None,
    };
    let mut start = || {
        let program = agent.installed_program(&host.policy)?;
        (cli.status, cli.program) = (State::Failing, Some(program.path.clone()));
        unpack::ensure(agent.installed_as(&program), host)?;
        cli.credentials = credentials(agent, &program, host);
        let done = unpack::version(agent.installed_as(&program), VERSION_TIME, host)?;
        if !done.succeeded() {
            let why = done.complaint();
            return Err(Kind::CliFailed
                .because(format!("It does not start in the jail: {why}. If it lacks a path, add --allow-read.")));
        }
        let printed = String::from_utf8_lossy(&done.stdout).into_owned() + &done.stderr;
        cli.version = printed.lines().find(|line| !line.trim().is_empty()).map(|line| text::one_line(line, 60));
        (cli.status, cli.confined) = (State::Usable, !done.report.layers.is_empty());
        Ok(())
    };
    cli.problem = start().err().map(|failure| failure.message);
    cli
}

/// None if a run would be refused, which `policy` explains.
fn credentials(agent: &Agent, program: &Program, host: &bridge_exec::Host) -> Option<CredentialsReport> {
    let scratch = tempfile::tempdir_in(host.env().temporary_folder()).ok()?;
    let workspace = agent
        .workspace(&host.policy)
        .or_else(|_| workspace::check(scratch.path(), "--workspace", &host.policy))
        .ok()?;
    policy::reach_of(agent, program, (&workspace, Tier::ReadOnly), host).ok().as_ref().map(CredentialsReport::of)
}

fn ask(engine: &Engine, agent: &Agent) -> Result<Live> {
    let scratch = tempfile::tempdir_in(engine.host.env().temporary_folder())
        .or_fail(Kind::Interrupted, "Cannot make a temporary folder")?;
    let workspace = agent
        .workspace(&engine.host.policy)
        .or_else(|_| workspace::check(scratch.path(), "--workspace", &engine.host.policy))?;
    let arguments =
        fields(json!({"prompt": "Reply with the one word: pong", "tier": Tier::ReadOnly, "timeout_ms": LIVE_TIME_MS}));
    let started = engine.start(agent, &Call { arguments, workspace: Some(workspace), ..Call::default() })?;
    let run = engine.wait_for(&started.id, None, |_| false)?;
    let text = match view::ending(&run).and_then(|ending| ending.error.as_ref()) {
        Some(error) => error.message.clone(),
        None => text::one_line(&engine.runs.answer(&run, 0, view::PAGE_BYTES)?.0, 80),
    };
    Ok(Live { answered: run.status == Status::Completed, text, refused: run.progress.refused })
}

fn print_clis(clis: &[Cli]) {
    let mut rows = vec![row!["CLI", "STATUS", "VERSION", "PROGRAM"]];
    for cli in clis {
        let status = match (cli.status, cli.confined) {
            (State::Usable, true) => "starts confined",
            (State::Usable, false) => "starts UNCONFINED",
            (State::Failing, _) => "found but failing",
            (State::Missing, _) => "missing",
        };
        let program = cli.program.as_ref().map_or("-".into(), |path| path.display().to_string());
        rows.push(row![cli.name, status, cli.version.as_deref().unwrap_or("-"), program]);
    }
    output::table(&rows);
    say("");
    for Cli { name, problem, caveat, live, program, credentials, .. } in clis {
        credentials.iter().for_each(|it| say(format!("{name}'s credentials: {it}")));
        problem
            .iter()
            .chain(caveat.iter().filter(|_| program.is_some()))
            .for_each(|text| say(format!("{name}: {text}")));
        if let Some(Live { answered, text, refused }) = live {
            say(format!("{name} {}: {text}", if *answered { "answered" } else { "did not answer" }));
            refused.iter().for_each(|it| say(format!("  {it}")));
        }
    }
}
