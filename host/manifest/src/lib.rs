//! An adapter's `adapter.toml`, which declares all that the adapter may reach. `docs/manifest.md` describes each key.

pub mod credentials;
pub mod effort;
pub mod hosts;
pub mod parameter;
pub mod setup;
mod tier;
pub mod variables;
pub mod word;

pub use tier::Tier;

use credentials::Credentials;
use hosts::HostPattern;
use parameter::{Parameter, Type};
use serde::{Deserialize, Serialize};
use setup::Setup;
use std::collections::BTreeMap;
use std::path::{Component, Path};
use word::Word;

/// The setting through which a generic adapter gets the operator's arguments.
pub const ARGS: &str = "args";

const CONTRACT: i64 = 1;

/// Parameters of every `ask_*` tool, which no option may shadow.
const COMMON: [&str; 7] = ["prompt", "session_id", "model", "tier", "timeout_ms", "wait_seconds", "isolate"];
#[rustfmt::skip]
pub const SLOTS: [&str; 11] = [
    "prompt", "prompt-file", "model", "session", "timeout-seconds", "workspace", "tmp", "output-file", "image", "schema",
    "schema-file",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub contract: i64,
    pub name: String,
    pub version: String,
    pub description: String,
    /// The operator's `[agents.ID]` entry supplies the program, its arguments and its reach.
    #[serde(default)]
    pub generic: bool,
    #[serde(default)]
    pub program: String,
    pub install: Option<String>,
    pub sign_in: Option<String>,
    pub caveat: Option<String>,
    #[serde(default)]
    pub default_tier: Tier,
    #[serde(default = "version_flag")]
    pub version_arguments: Vec<String>,
    #[serde(default = "version_flag")]
    pub unpack_arguments: Vec<String>,
    #[serde(default)]
    pub keyring: bool,
    #[serde(default)]
    pub hosts: Vec<HostPattern>,
    /// Allowed as `hosts` are, but the CLI works without them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub side_hosts: Vec<HostPattern>,
    /// The CLI tries these by itself, as for updates. They are refused without asking the person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unasked_hosts: Vec<HostPattern>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interactive: Option<Interactive>,
    #[serde(default)]
    pub workspace_protected: Vec<String>,
    #[serde(default)]
    pub metadata: Vec<String>,
    #[serde(default)]
    pub audit: Vec<String>,
    #[serde(default)]
    pub arguments: Vec<Argument>,
    #[serde(default)]
    pub session: Session,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
    #[serde(default)]
    pub options: BTreeMap<String, Parameter>,
    #[serde(default)]
    pub settings: BTreeMap<String, Parameter>,
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub folders: BTreeMap<String, Folder>,
    #[serde(default, skip_serializing_if = "Setup::is_empty")]
    pub setup: Setup,
    #[serde(default, skip_serializing_if = "Credentials::is_empty")]
    pub credentials: Credentials,
}

/// How the CLI takes images. Without this, it takes none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Images {
    pub most: usize,
    /// The adapter gets their content and sends it, in place of naming their files with `{image}`.
    #[serde(default)]
    pub inline: bool,
}

/// What `launch` adds in order to start the CLI's own screen in the jail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Interactive {
    pub arguments: Vec<Word>,
    pub set: BTreeMap<String, Word>,
}

fn version_flag() -> Vec<String> {
    vec!["--version".into()]
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Argument {
    pub word: Word,
    #[serde(default)]
    pub then: Vec<Word>,
    pub tier: Option<Tier>,
    #[serde(default)]
    pub confined: bool,
    pub option: Option<String>,
}

impl Argument {
    pub fn always(word: Word) -> Self {
        Self { word, then: Vec::new(), tier: None, confined: false, option: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Session {
    pub style: SessionStyle,
    pub parameter: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum SessionStyle {
    #[default]
    None,
    Preset,
    Reported,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variables {
    pub pass: Vec<String>,
    pub set: Vec<String>,
    /// Variables to remove. Only an agent that the operator has configured can have any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unset: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Folder {
    pub path: String,
    pub macos: Option<String>,
    pub moved_by: Option<String>,
    pub moved_suffix: Option<String>,
    pub write: Vec<String>,
    pub create: Vec<String>,
    pub protected: Vec<String>,
    pub read_only: Vec<String>,
    pub command_prefix: BTreeMap<String, String>,
    pub unpacked: bool,
    /// If set, a confined run gets a private folder in place of this one.
    pub private: Option<Crossing>,
}

/// What is copied between the user's folder and a run's private folder. Paths are relative to those folders, and `*`
/// matches any part of a name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Crossing {
    /// The CLI has no variable for its folder, so it gets another `HOME`.
    pub by_home: bool,
    pub config: Vec<String>,
    /// As `config`, but the run may write its copy.
    pub caches: Vec<String>,
    pub extracts: BTreeMap<String, Extract>,
    pub sign_in: Vec<String>,
    pub locks: Vec<String>,
    /// On macOS this variable is set to the original value of `moved_by`. The CLI derives the name of its Keychain
    /// entry from that value.
    pub keyring_variable: Option<String>,
    pub sessions: Vec<String>,
    /// Each item maps JSON pointers to strings. A session's line that matches all of an item is not copied back.
    pub without_lines: Vec<BTreeMap<String, String>>,
    pub database: Option<Database>,
}

/// The keys of a JSON file that a run gets. The file's other keys hold what a run must not read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extract {
    pub keys: Vec<String>,
    /// Where the file is while no variable moves the folder.
    pub unmoved: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Database {
    pub file: String,
    /// Further databases in which a session to resume is sought.
    pub also_from: Vec<String>,
    /// Tables that are copied to the run in full, such as the schema's version.
    pub whole: Vec<String>,
    /// Each table of a session, with its column for the session's id. The session's own table is first.
    pub rows: Vec<(String, String)>,
    /// The columns, as `table.column`, that are not copied back.
    pub without: Vec<String>,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            contract: i64,
        }
        // A newer contract may have keys that we do not know, so a wrong contract is reported in place of a parse
        // error.
        let manifest: Self = bridge_base::text::from_toml(text).map_err(|error| match toml::from_str(text) {
            Ok(Versioned { contract }) if contract != CONTRACT => wrong_contract(contract),
            _ => error,
        })?;
        manifest.validate()?;
        ensure(manifest.env.unset.is_empty(), || "only the operator may unset a variable".into())?;
        ensure(!manifest.generic || manifest.program.is_empty() && manifest.arguments.is_empty(), || {
            "a generic adapter takes `program` and `arguments` from the operator, so drop them".into()
        })?;
        Ok(manifest)
    }

    /// The name of this adapter's variable with this suffix, such as `CODEX_BRIDGE_ENTRY`.
    pub fn variable(&self, suffix: &str) -> String {
        format!("{}_BRIDGE_{suffix}", self.name).to_uppercase()
    }

    fn knows_slot(&self, slot: &str) -> bool {
        match slot.split_once(':') {
            Some(("option", name)) => self.options.contains_key(name),
            Some(("folder", name)) => self.folders.contains_key(name),
            _ => SLOTS.contains(&slot),
        }
    }

    pub fn validate(&self) -> Result<(), String> {
        ensure(self.contract == CONTRACT, || wrong_contract(self.contract))?;
        let names = self.options.keys().chain(self.settings.keys()).chain(self.folders.keys());
        for name in names.chain([&self.name]).chain(&self.session.parameter) {
            ensure(is_name(name), || format!("`{name}` is not a name: use up to 40 of a-z, 0-9 and _"))?;
        }
        let bare = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure(
            self.generic || self.program.starts_with(char::is_alphanumeric) && self.program.chars().all(bare),
            || format!("`program` must be a bare name, not `{}`", self.program),
        )?;
        ensure(self.default_tier != Tier::FullAccess, || "`default_tier` cannot be full-access".into())?;
        for name in self.options.keys().chain(&self.session.parameter) {
            ensure(!COMMON.contains(&name.as_str()), || format!("every tool has a parameter `{name}` already"))?;
        }
        for (name, parameter) in self.options.iter().chain(&self.settings) {
            let default = parameter.default.as_ref().map_or(Ok(()), |default| parameter.check(default));
            default.map_err(|problem| format!("the default of `{name}` {problem}"))?;
        }
        self.arguments.iter().try_for_each(|argument| self.validate_argument(argument))?;

        let movers = self.folders.values().filter_map(|folder| folder.moved_by.as_ref());
        let keyrings = self.folders.values().filter_map(|folder| folder.private.as_ref()?.keyring_variable.as_ref());
        let interactive = self.interactive.clone().unwrap_or_default();
        for slot in interactive.arguments.iter().chain(interactive.set.values()).flat_map(Word::slots) {
            let is_there = matches!(slot, "tmp" | "workspace") || slot.starts_with("folder:") && self.knows_slot(slot);
            ensure(is_there, || format!("there is no slot `{{{slot}}}` in `interactive`"))?;
        }
        for name in
            self.env.pass.iter().chain(&self.env.set).chain(interactive.set.keys()).chain(movers).chain(keyrings)
        {
            ensure(variables::adapter_may_use(name), || {
                format!("an adapter may not pass or set the variable `{name}`")
            })?;
        }
        for name in &self.env.unset {
            let ours = ["PATH", "HOME", "TMPDIR"].contains(&name.as_str()) || name.starts_with("BRIDGE_HOST_");
            ensure(variables::is_name(name) && !ours, || format!("the variable `{name}` cannot be unset"))?;
        }
        self.setup.validate(|slot| self.knows_slot(slot))?;
        self.credentials.validate(&self.setup, |slot| self.knows_slot(slot))?;
        self.workspace_protected.iter().try_for_each(|path| inside(path))?;
        self.folders.values().try_for_each(Folder::validate)
    }

    fn validate_argument(&self, argument: &Argument) -> Result<(), String> {
        for slot in argument.then.iter().chain([&argument.word]).flat_map(Word::slots) {
            ensure(self.knows_slot(slot), || format!("there is no slot `{{{slot}}}`"))?;
        }
        argument.option.iter().try_for_each(|name| {
            let boolean = self.options.get(name).is_some_and(|option| option.kind == Type::Boolean);
            ensure(boolean, || format!("`{}` depends on `{name}`, which is not a boolean option", argument.word))
        })
    }
}

impl Folder {
    fn validate(&self) -> Result<(), String> {
        for path in self.macos.iter().chain([&self.path]) {
            ensure(path != "~", || "a folder cannot be the home folder itself".into())?;
            let rest = path.strip_prefix("~/").or_else(|| path.strip_prefix('/'));
            inside(rest.ok_or_else(|| format!("the folder `{path}` must start with ~/ or /"))?)?;
        }
        let below = self.write.iter().chain(&self.create).chain(&self.protected).chain(&self.moved_suffix);
        below.chain(&self.read_only).chain(self.command_prefix.keys()).try_for_each(|path| inside(path))?;
        self.private.iter().try_for_each(|crossing| self.validate_private(crossing))
    }

    fn validate_private(&self, crossing: &Crossing) -> Result<(), String> {
        let path = &self.path;
        ensure(if crossing.by_home { path.starts_with("~/") } else { self.moved_by.is_some() }, || {
            format!("the private folder `{path}` needs `moved_by`, or `by_home` and a path that starts with ~/")
        })?;
        ensure([&self.write, &self.create, &self.protected, &self.read_only].iter().all(|it| it.is_empty()), || {
            format!(
                "a run never writes the private folder `{path}`, so drop `write`, `create`, `protected` and `read_only`"
            )
        })?;
        let database = crossing.database.iter();
        let names = crossing.sign_in.iter().chain(&crossing.locks).chain(crossing.extracts.keys());
        for name in names.chain(database.clone().map(|it| &it.file)) {
            ensure(Path::new(name).file_name().is_some_and(|it| it == name.trim_end_matches('/')), || {
                format!("`{name}` must be a name directly in `{path}`")
            })?;
        }
        for source in crossing.extracts.values().filter_map(|extract| extract.unmoved.as_ref()) {
            inside(
                source
                    .strip_prefix("~/")
                    .ok_or_else(|| format!("`unmoved` must start with ~/, which `{source}` does not"))?,
            )?;
        }
        let patterns = crossing
            .config
            .iter()
            .chain(&crossing.caches)
            .chain(&crossing.sessions)
            .chain(database.flat_map(|it| &it.also_from));
        for pattern in patterns {
            inside(pattern)?;
            ensure(Path::new(pattern).file_name().is_some(), || format!("`{pattern}` names nothing in `{path}`"))?;
            let rest = ["{session}", "{session-start}", "{workspace}"]
                .iter()
                .fold(pattern.clone(), |it, slot| it.replace(slot, ""));
            ensure(!rest.contains('{'), || {
                format!("`{pattern}` has a slot other than {{session}}, {{session-start}} and {{workspace}}")
            })?;
        }
        Ok(())
    }
}

fn wrong_contract(contract: i64) -> String {
    format!("it is written for contract {contract} and this bridge-host knows {CONTRACT}, so upgrade bridge-host")
}

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

pub fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    name.len() <= 40 && name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(allowed)
}

fn inside(path: &str) -> Result<(), String> {
    let stays = Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure(stays, || format!("the path `{path}` leaves its folder"))
}
