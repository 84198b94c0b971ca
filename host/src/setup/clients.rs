//! What each MCP client needs: where its config lies, the shape of an entry, and its own command for adding one.

use super::NAME;
use super::document::{Key, Syntax, key};
use super::variables::Variables;
use bridge_exec::Host;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

/// The time limit for a tool call, set in clients whose default is shorter. A caller may ask to wait longer than our
/// usual 50 seconds.
const CALL_SECONDS: u64 = 600;
/// codex's default of 10 seconds can be too short while it is starting its other servers too.
const START_SECONDS: u64 = 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    #[value(alias = "claude-code")]
    Claude,
    ClaudeDesktop,
    Codex,
    Copilot,
    Gemini,
    Cursor,
    Opencode,
    Grok,
    Hermes,
}

/// How a client should start us.
pub struct Server<'a> {
    pub command: &'a str,
    pub args: &'a [String],
    pub variables: &'a Variables,
    pub pre_approve: bool,
}

pub fn claude_folder(host: &Host) -> PathBuf {
    host.env().path("CLAUDE_CONFIG_DIR").unwrap_or(host.home().join(".claude"))
}

impl Client {
    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Codex => "Codex",
            Self::Copilot => "Copilot",
            Self::Gemini => "Gemini",
            Self::Cursor => "Cursor",
            Self::Opencode => "opencode",
            Self::Grok => "grok",
            Self::Hermes => "hermes",
        }
    }

    pub fn program(self) -> String {
        self.to_string()
    }

    /// Whether the client starts its servers outside any project.
    pub fn is_desktop(self) -> bool {
        matches!(self, Self::ClaudeDesktop | Self::Cursor)
    }

    /// Whether there is a sign of the client other than its program. A CLI's folder does not count, since other
    /// products and our own runs make that folder too.
    pub fn has_traces(self, host: &Host) -> bool {
        let (file, home) = (self.file(host), host.home());
        let app = match self {
            Self::ClaudeDesktop => "Applications/Claude.app",
            Self::Cursor => "Applications/Cursor.app",
            _ => return file.exists(),
        };
        file.parent().is_some_and(Path::is_dir) || [Path::new("/"), home].iter().any(|root| root.join(app).is_dir())
    }

    pub fn file(self, host: &Host) -> PathBuf {
        let home = host.home();
        let folder = |variable, default| host.env().path(variable).unwrap_or(home.join(default));
        let unless = |usual: PathBuf, other: PathBuf| if other.exists() { other } else { usual };
        match self {
            Self::Claude => {
                unless(folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"), claude_folder(host).join(".config.json"))
            }
            Self::ClaudeDesktop if cfg!(target_os = "macos") => {
                home.join("Library/Application Support/Claude/claude_desktop_config.json")
            }
            Self::ClaudeDesktop => folder("XDG_CONFIG_HOME", ".config").join("Claude/claude_desktop_config.json"),
            Self::Codex => folder("CODEX_HOME", ".codex").join("config.toml"),
            Self::Copilot => folder("COPILOT_HOME", ".copilot").join("mcp-config.json"),
            Self::Gemini => folder("GEMINI_CLI_HOME", "").join(".gemini/settings.json"),
            Self::Cursor => home.join(".cursor/mcp.json"),
            Self::Opencode => {
                let folder = folder("XDG_CONFIG_HOME", ".config").join("opencode");
                unless(folder.join("opencode.jsonc"), folder.join("opencode.json"))
            }
            Self::Grok => folder("GROK_HOME", ".grok").join("config.toml"),
            Self::Hermes => folder("HERMES_HOME", ".hermes").join("config.yaml"),
        }
    }

    pub fn syntax(self) -> Syntax {
        match self {
            Self::Claude | Self::ClaudeDesktop => Syntax::Json,
            Self::Copilot | Self::Gemini | Self::Cursor | Self::Opencode => Syntax::Jsonc,
            Self::Codex | Self::Grok => Syntax::Toml,
            Self::Hermes => Syntax::Yaml,
        }
    }

    pub fn key(self) -> Key {
        let table = match self {
            Self::Codex | Self::Grok | Self::Hermes => "mcp_servers",
            Self::Opencode => "mcp",
            _ => "mcpServers",
        };
        key(&[table, NAME])
    }

    /// The server's entry. Variables are passed by reference, so no secret is written down. Claude Desktop has no
    /// references, and gets only the variables that hold paths.
    pub fn entry(self, server: &Server<'_>) -> Map<String, Value> {
        let Server { command, args, variables, pre_approve } = *server;
        let forward = |withheld: fn(&str) -> bool, prefix: &str| -> Map<_, _> {
            let names = variables.names().filter(|name| withheld(name));
            names.map(|name| (name.into(), format!("${{{prefix}{name}}}").into())).collect()
        };
        let entry = match self {
            Self::Claude => json!({"type": "stdio", "command": command, "args": args}),
            Self::ClaudeDesktop => json!({"command": command, "args": args, "env": variables.places}),
            Self::Codex => json!({
                "command": command, "args": args, "env_vars": variables.names().collect::<Vec<_>>(),
                "startup_timeout_sec": START_SECONDS, "tool_timeout_sec": CALL_SECONDS,
                "default_tools_approval_mode": pre_approve.then_some("approve"),
            }),
            Self::Copilot => json!({
                "type": "local", "command": command, "args": args, "tools": ["*"], "timeout": CALL_SECONDS * 1000,
                "env": forward(|name| name.starts_with("COPILOT_") || looks_secret(name), ""),
            }),
            Self::Gemini => json!({
                "command": command, "args": args, "env": forward(looks_secret, ""), "trust": pre_approve.then_some(true),
            }),
            Self::Cursor => {
                json!({"type": "stdio", "command": command, "args": args, "env": forward(|_| true, "env:")})
            }
            Self::Opencode => {
                json!({"type": "local", "command": ([&[command.into()], args].concat()), "timeout": CALL_SECONDS * 1000})
            }
            Self::Grok => json!({"command": command, "args": args}),
            Self::Hermes => json!({
                "command": command, "args": args, "env": forward(|_| true, ""), "timeout": CALL_SECONDS, "enabled": true,
            }),
        };
        let says_something = |value: &Value| !super::document::is_empty(value) && *value != json!([]);
        entry
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| says_something(it.1))
            .map(|(n, v)| (n.clone(), v.clone()))
            .collect()
    }

    /// The arguments of the client's own command for adding a server.
    pub fn add(self, server: &Server<'_>) -> Option<Vec<String>> {
        let command = server.command;
        let words: &[&str] = match self {
            Self::ClaudeDesktop | Self::Cursor => return None,
            Self::Claude => &["--scope", "user", NAME, "--", command],
            Self::Codex | Self::Copilot | Self::Opencode | Self::Grok => &[NAME, "--", command],
            Self::Gemini => &["--scope", "user", NAME, command, "--"],
            Self::Hermes => &[NAME, "--command", command, "--args"],
        };
        let words = ["mcp", "add"].iter().chain(words).map(|word| (*word).to_owned());
        Some(words.chain(server.args.iter().cloned()).collect())
    }
}

/// The program that an entry starts.
pub fn command_of(entry: &Value) -> &Value {
    entry["command"].get(0).unwrap_or(&entry["command"])
}

fn looks_secret(name: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSW", "AUTH", "CREDENTIAL", "CERT", "PRIVATE"].iter().any(|word| name.contains(word))
}
