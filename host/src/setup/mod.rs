//! Registers the server with MCP clients, and undoes that. Both first make a [`Plan`], which changes nothing.

mod clients;
mod command;
mod config;
mod document;
mod links;
mod plugin;
mod record;
mod register;
pub mod uninstall;
mod variables;

pub use clients::Client;
pub use record::Record;

use bridge_base::failure::{Failure, Kind, OrFail, Result, invalid};
use bridge_base::{paths, text};
use bridge_config::{Agent, Agents, Settings};
use bridge_policy::program;
use clap::ValueEnum;
use command::ClientProgram;
use document::{Document, Syntax};
use register::Registration;
use std::path::{Path, PathBuf};
use variables::Variables;

/// The server's name in each client. The plugin's commands name its tools by it.
const NAME: &str = "bridge-host";

/// What the user asked for. An empty list leaves things as they are.
pub struct SetupOptions {
    pub config: PathBuf,
    /// If empty, every client that is found is set up.
    pub clients: Vec<Client>,
    pub agents: Vec<String>,
    /// A, B and the synthesizer.
    pub forum: Vec<String>,
    /// The server's flags, each as `--flag` or `--flag=value`.
    pub flags: Vec<String>,
    pub pre_approve: bool,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The clients that need no change.
    pub settled: Vec<String>,
    pub notes: Vec<String>,
    /// Each problem keeps only one file from being changed.
    pub problems: Vec<Failure>,
}

type Action = Box<dyn FnOnce(&mut Record) -> Result<()>>;

pub struct Step {
    /// A line that says what the step does, then lines of detail.
    pub lines: Vec<String>,
    pub action: Action,
}

impl Plan {
    fn step(&mut self, lines: Vec<String>, action: impl FnOnce(&mut Record) -> Result<()> + 'static) {
        self.steps.push(Step { lines, action: Box::new(action) });
    }
}

/// What setup has found here.
pub struct Machine<'a> {
    pub agents: Vec<Agent>,
    pub clients: Vec<Client>,
    pub record: Record,
    settings: &'a Settings,
    options: &'a SetupOptions,
    binary: PathBuf,
    variables: Variables,
    config_names_tools: bool,
}

impl<'a> Machine<'a> {
    pub fn survey(options: &'a SetupOptions, settings: &'a Settings) -> Result<Self> {
        let agents = agents(options, settings)?;
        let wanted = |client: &Client| match options.clients.is_empty() {
            true => client.has_traces(&settings.host) || ClientProgram::find(*client, settings).is_some(),
            false => options.clients.contains(client),
        };
        // A link to the binary on PATH is preferred, since a package manager's link outlasts an upgrade and its target
        // does not.
        let binary = std::env::current_exe().or_fail(Kind::Interrupted, "Cannot find bridge-host's own path")?;
        let on_path = program::find_tool(NAME, None, &settings.host.policy)
            .filter(|it| paths::resolve(it) == paths::resolve(&binary));
        Ok(Self {
            clients: Client::value_variants().iter().copied().filter(wanted).collect(),
            record: Record::load(settings)?,
            binary: on_path.unwrap_or(binary),
            variables: Variables::of(&agents, settings),
            config_names_tools: Document::read(&options.config, Syntax::Toml)?
                .get(&document::key(&["tools"]))
                .is_some(),
            agents,
            settings,
            options,
        })
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        let mut planned = vec![config::plan(self, &mut plan)];
        for client in &self.clients {
            planned.push(Registration::new(*client, self).and_then(|registration| registration.plan(self, &mut plan)));
            if *client == Client::Claude && planned.last().is_some_and(Result::is_ok) {
                planned.push(plugin::plan(self, &mut plan));
            }
        }
        links::plan(self, &mut plan);
        plan.problems = planned.into_iter().filter_map(Result::err).collect();

        let notes = [
            (self.agents.is_empty(), "No agent's CLI is installed; install one, and run setup again."),
            (self.clients.is_empty(), "No MCP client was found; name one with --clients, or see --print."),
            (self.config_names_tools, "The config's own `tools` decides which tools are served."),
            (
                self.settings.workspaces.from_flag && self.clients.iter().any(|client| !client.is_desktop()),
                "--workspace holds for Claude Desktop and Cursor; in other clients, agents work in the client's folder.",
            ),
        ];
        plan.notes.extend(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into()));
        plan
    }

    /// Where a client's entry belongs, and its text.
    pub fn snippet(&self, client: Client) -> Result<(PathBuf, String)> {
        Registration::new(client, self)?.alone().map(|document| (document.path, document.text))
    }

    fn shown(&self, path: &Path) -> String {
        shown(path, self.settings)
    }
}

/// The agents that the server will offer. An agent that the user named must be able to run.
fn agents(options: &SetupOptions, settings: &Settings) -> Result<Vec<Agent>> {
    let mut settings = settings.clone();
    if !options.agents.is_empty() {
        settings.catalog.named = options.agents.clone();
    }
    let mut agents = Agents::load(&settings)?;
    if !options.agents.is_empty() {
        agents
            .iter()
            .try_for_each(|agent| agent.installed_program(&settings.host.policy).map(drop))
            .map_err(invalid)?;
    }
    agents.keep_installed(&settings.host.policy);
    match options.forum.iter().find(|name| agents.iter().all(|agent| agent.name() != *name)) {
        Some(name) => Err(invalid(format!(
            "--forum-defaults names {name}, which is not among the agents ({}); install it, or pick from those.",
            text::listed(agents.iter().map(Agent::name))
        ))),
        None => Ok(agents.0),
    }
}

fn shown(path: &Path, settings: &Settings) -> String {
    path.strip_prefix(settings.host.home())
        .map_or(path.to_owned(), |below| Path::new("~").join(below))
        .display()
        .to_string()
}
