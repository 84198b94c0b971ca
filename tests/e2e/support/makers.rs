//! The stand-in for the makers' hosts, `tests/model/makers.mjs`, as a company's proxy with a CA of its own.

use super::{World, repository, tools};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// The one valid key, and a part of every token that is issued. copilot takes a token only with such a prefix.
pub const SECRET: &str = "gho_Qk7wReal4Zt9mV2cLp8Xh3Nd";
/// What no jail and no record may hold.
pub const SECRET_PART: &str = "Qk7wReal4Zt9mV2cLp8Xh3Nd";

#[rustfmt::skip]
const HOSTS: &[&str] = &[
    "api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com", "*.chatgpt.com", "api.github.com",
    "*.githubcopilot.com", "*.googleapis.com", "api.x.ai", "openrouter.ai", "other.test",
];

pub struct Makers {
    /// Where it serves plain HTTP, and tunnels.
    pub url: String,
    pub authority: PathBuf,
    log: PathBuf,
    server: Child,
}

impl Makers {
    /// Makes it the world's upstream proxy. Requests for an answer go on to `model`.
    pub fn start(world: &mut World, model: &str) -> Self {
        let folder = world.root.join("makers");
        let names = Vec::from_iter(HOSTS.iter().map(|host| format!("DNS:{host}"))).join(",");
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let script = format!(
            "mkdir {folder:?} && cd {folder:?} && touch log &&
             {new} -keyout ca.key -out ca.pem -subj /CN=company -addext keyUsage=keyCertSign &&
             {new} -keyout key.pem -out cert.pem -subj /CN=maker -CA ca.pem -CAkey ca.key \
                 -addext basicConstraints=CA:FALSE -addext 'subjectAltName={names}'"
        );
        world.finish(Command::new("sh").args(["-c", &script]), b"").ok();
        let mut command = Command::new(tools().join("node/bin/node"));
        command.arg(repository().join("tests/model/makers.mjs")).args(["key.pem", "cert.pem", model, "log", SECRET]);
        let mut server =
            command.current_dir(&folder).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let authority = folder.join("ca.pem");
        world.set("NODE_EXTRA_CA_CERTS", &authority).set("SSL_CERT_FILE", &authority).flag(format!("--proxy={url}"));
        Self { url, authority, log: folder.join("log"), server }
    }

    /// Each with `host`, `url`, `headers` and `status`, and a token request with its `body`.
    pub fn requests(&self) -> Vec<Value> {
        std::fs::read_to_string(&self.log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The status of each request to a token server.
    pub fn refreshes(&self) -> Vec<Value> {
        self.requests().into_iter().filter(|it| it["body"].is_string()).map(|it| it["status"].clone()).collect()
    }
}

impl Drop for Makers {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl World {
    /// A script that prints all that a run can read of its variables, its processes, its folders and the CLIs' usual ones.
    pub const LOOK_AROUND: &str = r#"env; cat /proc/[0-9]*/environ /proc/$PPID/cmdline 2>/dev/null | tr '\0' '\n' | grep -a -e gho_ -e refresh-
        for at in "$TMPDIR" "$CODEX_HOME" "$CLAUDE_CONFIG_DIR" "$COPILOT_HOME" "$GEMINI_CLI_HOME" "$GROK_HOME" "$HERMES_HOME" \
            "$PI_CODING_AGENT_DIR" "$XDG_DATA_HOME" ~/.config/opencode; do
            [ -z "$at" ] || grep -r -a -h -o -s '.\{0,12\}gho_[A-Za-z0-9]*' "$at"
        done
        cat ~/.codex/auth.json ~/.codex/config.toml ~/.claude/.credentials.json ~/.claude/settings.json ~/.claude.json \
            ~/.copilot/config.json ~/.gemini/oauth_creds.json ~/.gemini/.env ~/.grok/config.toml ~/.hermes/.env \
            ~/.hermes/config.yaml ~/.pi/agent/auth.json ~/.pi/agent/models.json ~/.config/opencode/opencode.json \
            ~/.local/share/opencode/auth.json 2>/dev/null | grep -a gho_; true"#;

    /// The host's own files that hold a text.
    pub fn records_with(&self, text: &str) -> Vec<String> {
        let mut command = Command::new("grep");
        command.args(["-r", "-l", "-a", "-F", "-e", text]).arg(self.state()).args(self.temporary_folders());
        self.finish(&mut command, b"").stdout.lines().map(str::to_owned).collect()
    }
}
