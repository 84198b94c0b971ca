//! A refresh token works once, so a CLI that spends one in the jail must be able to save the next.

use super::claude::CLAUDE;
use super::grok::GROK;
use super::{Cli, Rig};
use crate::support::{Mode, on_path, repository, tools};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const CERTIFICATE: &str = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
    -addext subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com";

/// `sign_in` gets the token server's URL, and gives the content of `file` with an expired token.
fn check(cli: &'static Cli, file: &str, sign_in: fn(&mut Rig, &str) -> Value) {
    require!(cli.can_run() && on_path("openssl").is_some(), "scripts/install-clis, loopback alone and openssl");
    require!(Mode::best().is_possible(), "namespaces");
    for mode in [Mode::best(), Mode::floor()] {
        let mut rig = Rig::new(cli, mode);
        rig.world.sh(CERTIFICATE).ok();
        let mut command = Command::new(tools().join("node/bin/node"));
        command.arg(repository().join("tests/e2e/clis/token-server.mjs")).args(["key.pem", "cert.pem"]);
        command.current_dir(&rig.world.workspace).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let expired = sign_in(&mut rig, &url);
        let file = rig.world.write(rig.home(file), expired.to_string());

        let result = rig.ask(&rig.serve(), json!({"prompt": "[[pong]]", "tier": "read-only"})).ok();
        server.wait().unwrap();
        assert!(rig.world.read(file).unwrap().contains("new-refresh"), "{result:#}");
    }
}

#[test]
#[ignore = "make test-clis"]
fn claude_keeps_a_rotated_token() {
    check(&CLAUDE, ".claude/.credentials.json", |rig, url| {
        let certificate = rig.world.workspace.join("cert.pem");
        rig.world.env.remove("ANTHROPIC_API_KEY");
        rig.world.set("NODE_EXTRA_CA_CERTS", certificate).set("NO_PROXY", "127.0.0.1").flag(format!("--proxy={url}"));
        json!({"claudeAiOauth": {
            "accessToken": "old", "refreshToken": "old-refresh", "expiresAt": 1000, "scopes": ["user:inference"],
        }})
    });
}

#[test]
#[ignore = "make test-clis"]
fn grok_keeps_a_rotated_token() {
    check(&GROK, ".grok/auth.json", |rig, url| {
        rig.world.set("GROK_OIDC_ISSUER", url).set("GROK_OIDC_CLIENT_ID", "client");
        rig.world.flag(url.replace("http://", "--allow-host="));
        json!({format!("{url}::client"): {
            "key": "old", "refresh_token": "old-refresh", "auth_mode": "oidc", "user_id": "user",
            "create_time": "2020-01-01T00:00:00Z", "expires_at": "2020-01-02T00:00:00Z",
            "oidc_issuer": url, "oidc_client_id": "client",
        }})
    });
}
