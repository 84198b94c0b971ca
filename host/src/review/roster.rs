//! Which agents can review, and which do by default. Our config takes precedence over ia-bridge-mcp's, and that over
//! what is installed.

use super::ia_config::{Config, Entry};
use super::steps::{Role, Seat};
use bridge_adapter::built_in;
use bridge_base::failure::{Failure, Kind, Result, invalid};
use bridge_base::text;
use bridge_config::{Agent, Agents, LoadError, ReviewSettings, Settings};
use std::path::{Path, PathBuf};

/// If no config says otherwise, roles go to these agents first.
const PREFERRED: [&str; 4] = ["claude", "codex", "gemini", "copilot"];

pub struct Roster {
    file: PathBuf,
    /// ia-bridge-mcp's config. An error in it makes reviews fail, and does not affect the other tools.
    config: Result<Config>,
    /// The agents that ia-bridge-mcp's config defines or gives another command. They are used only for reviews.
    agents: Vec<Agent>,
    faulty: Vec<(String, Failure)>,
    served: Agents,
    /// The served agents that our own settings name. ia-bridge-mcp's config cannot exclude them by omission.
    named: Named,
    settings: ReviewSettings,
    workspaces: Vec<PathBuf>,
}

enum Named {
    All,
    Configured(Vec<String>),
}

/// ia-bridge-mcp allows any characters in an id, but a tool's name does not.
fn adapter_name(id: &str) -> String {
    id.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Roster {
    pub fn load(settings: &Settings) -> Self {
        let file = settings.host.home().join(".bridge-ai/config.json");
        let wrong =
            |problem: &str| invalid(format!("Cannot use {}: {}.", file.display(), problem.trim_end_matches('.')));
        let config = Config::read(&file).map_err(|problem| wrong(&problem));
        let (mut agents, mut faulty) = (Vec::new(), Vec::new());
        for (id, entry) in config.iter().flat_map(Config::enabled) {
            let (name, mut amended) = (adapter_name(id), settings.clone());
            let served = settings.catalog.named.is_empty() || settings.catalog.named.contains(&name);
            match entry.command.as_ref().filter(|command| command.as_os_str() != id.as_str()) {
                _ if !served || settings.catalog.configured.contains_key(&name) => continue,
                _ if built_in(&name).is_none() => {
                    drop(amended.catalog.configured.insert(name.clone(), entry.as_template(id)))
                }
                Some(command) => {
                    amended.catalog.tables.entry(name.clone()).or_default().entry.get_or_insert(command.clone());
                }
                None => continue,
            }
            match Agent::load(&name, &amended) {
                Ok(agent) => agents.push(agent),
                Err(LoadError::Entry { id: name, problem }) => {
                    faulty.push((id.clone(), wrong(&format!("its entry [agents.{name}]: {problem}"))))
                }
                Err(LoadError::Other(failure)) => faulty.push((id.clone(), wrong(&failure.message))),
            }
        }
        let catalog = &settings.catalog;
        let named = if catalog.named.is_empty() {
            Named::Configured(catalog.configured.keys().cloned().collect())
        } else {
            Named::All
        };
        Self {
            file,
            config,
            agents,
            faulty,
            served: Agents::default(),
            named,
            settings: settings.review.clone(),
            workspaces: settings.workspaces.named.clone(),
        }
    }

    /// Which agents are served depends on [`Self::own_agents`], so they are added afterwards.
    pub fn add_served(&mut self, agents: Agents) {
        self.served = agents;
    }

    /// The workspaces that the operator named.
    pub(super) fn workspaces(&self) -> &[PathBuf] {
        &self.workspaces
    }

    /// Holds `opinions` and `sessions`.
    pub fn folder(&self) -> &Path {
        &self.settings.folder
    }

    pub fn own_agents(&self) -> &[Agent] {
        &self.agents
    }

    pub(super) fn agent(&self, name: &str) -> Result<&Agent> {
        self.agents.iter().find(|agent| agent.name() == name).map_or_else(|| self.served.named(name), Ok)
    }

    fn config(&self) -> Result<&Config> {
        self.config.as_ref().map_err(Failure::clone)
    }

    pub fn timeout_seconds(&self) -> Option<u64> {
        Some(self.config.as_ref().ok()?.runtime.timeout_seconds?.get())
    }

    /// The agents that can review, in the order in which they are chosen.
    pub fn seats(&self) -> Result<Vec<Seat>> {
        let config = self.config()?;
        let seat = |id: &str, entry: Option<&Entry>| {
            let agent = self.agent(&adapter_name(id)).ok()?;
            let entry_model = entry.filter(|entry| !agent.adapter.manifest.generic || entry.takes_a_model());
            Some(Seat {
                id: id.into(),
                name: entry.and_then(|it| it.name.clone()).unwrap_or_else(|| id.into()),
                adapter: agent.name().into(),
                model: entry_model.and_then(|entry| entry.default_model.clone()).filter(|model| !model.is_empty()),
            })
        };
        let mut seats: Vec<_> = config.enabled().filter_map(|(id, entry)| seat(id, Some(entry))).collect();
        let mut others: Vec<_> = self.served.iter().map(Agent::name).collect();
        others.retain(|name| {
            let ours = match &self.named {
                Named::All => true,
                Named::Configured(ids) => ids.iter().any(|id| id == name),
            };
            config.agents.iter().all(|(id, _)| adapter_name(id) != *name) && (ours || !config.lists_every_agent())
        });
        others.sort_by_key(|name| PREFERRED.iter().position(|it| it == name).unwrap_or(PREFERRED.len()));
        seats.extend(others.into_iter().filter_map(|name| seat(name, None)));
        Ok(seats)
    }

    pub(super) fn seat(&self, id: &str) -> Result<Seat> {
        let seats = self.seats()?;
        if let Some(seat) = seats.iter().find(|seat| seat.id == id || seat.adapter == id) {
            return Ok(seat.clone());
        }
        if let Some((_, failure)) = self.faulty.iter().find(|(faulty, _)| faulty == id) {
            return Err(failure.clone());
        }
        let reason = match self.served.named(&adapter_name(id)) {
            Ok(_) => format!("is not enabled in {}", self.file.display()),
            Err(_) => "is not installed or not served".into(),
        };
        let (id, known) = (text::one_line(id, 60), text::listed(seats.iter().map(|seat| &seat.id)));
        Err(invalid(format!("The agent `{id}` {reason}; the reviewers are: {known}.")))
    }

    /// The default agent for a role. `None` means the reviewer of a second opinion. If only one agent is installed, it
    /// takes every role.
    pub(super) fn usual(&self, role: Option<Role>) -> Result<Seat> {
        let (ours, theirs) = (&self.settings.roles, &self.config()?.forum);
        let named = match role {
            None => ours.reviewer.as_ref(),
            Some(Role::A) => ours.agent_a.as_ref().or(theirs.agent_a.as_ref()),
            Some(Role::B) => ours.agent_b.as_ref().or(theirs.agent_b.as_ref()),
            Some(Role::Synthesizer) => ours.synthesizer.as_ref().or(theirs.synthesizer.as_ref()),
        };
        if let Some(id) = named {
            return self.seat(id);
        }
        let seats = self.seats()?;
        seats.get(role.map_or(0, |role| role as usize)).or(seats.first()).cloned().ok_or_else(|| {
            let none = "No agent is installed and enabled, so nobody can review; run `bridge-host doctor`.";
            self.faulty.first().map_or(Kind::CliMissing.because(none), |(_, failure)| failure.clone())
        })
    }
}
