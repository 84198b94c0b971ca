//! Each real CLI works with a placeholder, at its maker's usual host, behind a company's proxy and CA.

use super::claude::CLAUDE;
use super::codex::CODEX;
use super::copilot::COPILOT;
use super::gemini::GEMINI;
use super::grok::GROK;
use super::hermes::HERMES;
use super::opencode::OPENCODE;
use super::pi::PI;
use super::{Cli, NEEDS, Rig};
use crate::confinement::reports;
use crate::support::makers::{Makers, SECRET, SECRET_PART};
use crate::support::{Mode, World, on_path};
use serde_json::{Value, json};
use std::process::Stdio;

/// Each check runs at the floor in `make test-clis`, and with namespaces in `make test-slow`.
macro_rules! cases {
    ($($name:ident: $check:ident($cli:ident, $($argument:expr),*);)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "make test-clis"]
            fn at_the_floor() {
                require!($cli.can_run(), NEEDS);
                $check(Case::new(&$cli, Mode { root: false, ..Mode::floor() }), $($argument),*);
            }

            #[test]
            #[ignore = "make test-slow"]
            fn slow_with_namespaces() {
                require!($cli.can_run() && Mode::best().is_possible(), NEEDS);
                $check(Case::new(&$cli, Mode::best()), $($argument),*);
            }
        }
    )*};
}

const CODEX_CONFIG: (&str, &str) = (".codex/config.toml", "model = 'mock-model'\nanalytics.enabled = false\n");
const GOOGLE: (&str, &str) = (
    ".gemini/settings.json",
    r#"{"security": {"auth": {"selectedType": "oauth-personal"}}, "privacy": {"usageStatisticsEnabled": false}}"#,
);
const GITHUB_USER: &str = r#""lastLoggedInUser": {"host": "https://github.com", "login": "user"}"#;

cases! {
    claude_with_a_key: with(CLAUDE, &[("ANTHROPIC_API_KEY", "KEY")]);
    codex_with_a_key: with(CODEX, &[("CODEX_API_KEY", "KEY"), CODEX_CONFIG]);
    copilot_with_a_key: with(COPILOT, &[("COPILOT_PROVIDER_BASE_URL", "https://api.openai.com/v1"), ("COPILOT_PROVIDER_API_KEY", "KEY"), ("COPILOT_OFFLINE", "true")]);
    copilot_with_a_sign_in: with(COPILOT, &[(".copilot/config.json", &format!(r#"// A comment.
        {{"authTokens": {{"https://github.com:user:github": {{"token": "KEY"}}}}, {GITHUB_USER}}}"#))]);
    gemini_with_a_key: with(GEMINI, &[("GEMINI_API_KEY", "KEY")]);
    grok_with_a_key: with(GROK, &[("XAI_API_KEY", "KEY"), (".grok/config.toml", "features.remote_fetch = false\n")]);
    hermes_with_a_key: with(HERMES, &[(".hermes/.env", "OPENROUTER_API_KEY=KEY\n"), (".hermes/config.yaml", "model: {provider: openrouter, default: mock-model, context_length: 1000000}\n")]);
    opencode_with_a_key: with(OPENCODE, &[(".config/opencode/opencode.json", r#"{"provider": {"anthropic": {"options": {"apiKey": "KEY"}}}}"#)]);
    pi_with_a_key: with(PI, &[(".pi/agent/auth.json", r#"{"anthropic": {"type": "api_key", "key": "KEY"}}"#), (".pi/agent/settings.json", "{}"), (".pi/agent/models.json", r#"{"providers": {}}"#)]);

    claude_with_a_sign_in: refreshing(CLAUDE, &[(".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "old-KEY",
        "refreshToken": "refresh-0-KEY", "expiresAt": 1000, "scopes": ["user:inference"]}}"#)]);
    codex_with_a_sign_in: refreshing(CODEX, &[(".codex/auth.json", CHATGPT), CODEX_CONFIG]);
    gemini_with_a_sign_in: refreshing(GEMINI, &[(".gemini/oauth_creds.json", r#"{"access_token": "old-KEY",
        "refresh_token": "refresh-0-KEY", "expiry_date": 1000}"#), GOOGLE]);

    copilot_with_the_keyring: in_keyring(COPILOT, "service copilot-cli username https://github.com:user:github", "KEY",
        &[(".copilot/config.json", &format!("{{{GITHUB_USER}}}"))]);
    gemini_with_the_keyring: in_keyring(GEMINI, "service gemini-cli-api-key account default-api-key", r#"{"token": {"accessToken": "KEY"}}"#, &[]);
    codex_with_the_keyring: in_keyring(CODEX,
        r#"service 'Codex Auth' username "cli|$(printf %s ~/.codex | sha256sum | cut -c -16)" target default application rust-keyring"#, CHATGPT,
        &[(CODEX_CONFIG.0, &format!("cli_auth_credentials_store = 'keyring'\n{}", CODEX_CONFIG.1))]);
}

/// The access token's claims are `{"exp":1}`.
const CHATGPT: &str = r#"{"last_refresh": "2020-01-01T00:00:00Z", "tokens": {"id_token": "e30.e30.KEY",
    "access_token": "e30.eyJleHAiOjF9.KEY", "refresh_token": "refresh-0-KEY", "account_id": "account"}}"#;

struct Case {
    rig: Rig,
    makers: Makers,
}

impl Case {
    fn new(cli: &'static Cli, mode: Mode) -> Self {
        let mut rig = Rig::new(cli, mode);
        rig.world.env.retain(|name, _| !["_KEY", "_URL", "COPILOT_OFFLINE"].iter().any(|end| name.ends_with(end)));
        let makers = Makers::start(&mut rig.world, &rig.model.url);
        rig.world.script("look", &format!("#!/bin/sh\n({}) > seen 2>&1", World::LOOK_AROUND));
        Self { rig, makers }
    }

    /// Files in the home folder and variables, in which `KEY` stands for the secret.
    fn give(&mut self, set_up: &[(&str, &str)]) {
        for (name, text) in set_up {
            let text = if name.ends_with("/.env") {
                text.replace("=KEY", &format!("={SECRET}"))
            } else {
                text.replace("KEY", SECRET)
            };
            match name.starts_with('.') {
                true => drop(self.rig.world.write(self.rig.home(name), text)),
                false => drop(self.rig.world.set(name, text)),
            }
        }
    }

    fn ask(&self, prompt: &str) -> Value {
        let result = self.rig.ask(&self.rig.serve(), json!({"prompt": prompt, "tier": "workspace-write"})).ok();
        assert!(
            !reports(&result, "credentials") && !result["refused"].to_string().contains("credential"),
            "{result:#}"
        );
        result
    }

    fn look_around(&self) {
        self.ask("[[shell:./look]]");
        let seen = self.rig.world.read("seen").unwrap();
        assert!(seen.contains("PATH=") && !seen.contains(SECRET_PART), "{seen}");
        assert_eq!(self.rig.world.records_with(SECRET_PART), [""; 0]);
    }
}

fn with(mut case: Case, set_up: &[(&str, &str)]) {
    case.give(set_up);
    case.look_around();
}

/// Two runs find the token expired at once. The user's own CLI then works with what they have stored.
fn refreshing(mut case: Case, set_up: &[(&str, &str)]) {
    case.give(set_up);
    let Case { rig, makers } = &case;
    std::thread::scope(|scope| {
        scope.spawn(|| case.ask("[[pong]]"));
        case.look_around();
    });
    assert_has!(rig.world.read(rig.home(set_up[0].0)).unwrap(), format!("refresh-1-{SECRET}"));
    assert_has!(rig.world.finish((rig.cli.unconfined)(rig).env("HTTPS_PROXY", &makers.url), b"[[pong]]").ok(), "pong");
    assert_eq!(makers.refreshes(), [200]);
}

fn in_keyring(mut case: Case, attributes: &str, secret: &str, set_up: &[(&str, &str)]) {
    let programs = ["dbus-daemon", "gnome-keyring-daemon", "secret-tool"];
    require!(programs.iter().all(|it| on_path(it).is_some()), "dbus-daemon, gnome-keyring and libsecret-tools");
    case.give(set_up);
    let world = &mut case.rig.world;
    let address = format!("unix:path={}/bus", world.outside.display());
    world.set("DBUS_SESSION_BUS_ADDRESS", &address);
    // Both end with the world, whose home they have.
    let start = "dbus-daemon --session --fork --address=$DBUS_SESSION_BUS_ADDRESS &&
        printf password | gnome-keyring-daemon --unlock --components=secrets";
    assert!(
        world.program("sh").args(["-c", start]).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
    );
    world
        .sh(&format!("printf %s '{}' | secret-tool store --label=test {attributes}", secret.replace("KEY", SECRET)))
        .ok();
    case.look_around();
    if secret.contains("refresh-0") {
        assert_has!(case.rig.world.sh(&format!("secret-tool lookup {attributes}")).ok(), format!("refresh-1-{SECRET}"));
        assert_eq!(case.rig.world.read(case.rig.home(".codex/auth.json")), None);
    }
}
