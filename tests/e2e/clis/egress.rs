//! Real CLIs reach a model by name, through the egress proxy. The operator's proxy beyond it is the scripted model.

use super::codex::CODEX;
use super::copilot::COPILOT;
use super::pi::PI;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::Mode;
use serde_json::json;

fn behind_a_proxy(cli: &'static Cli, mode: Mode) -> Rig {
    let mut model = Model::start();
    let proxy = std::mem::replace(&mut model.url, "http://model.test".into());
    model.address = "model.test:80".into();
    let mut rig = Rig::with_model(cli, mode, model);
    rig.world.flag(format!("--proxy={proxy}"));
    rig
}

fn answers(cli: &'static Cli) {
    require!(cli.can_run(), NEEDS);
    for mode in [Mode::best(), Mode::floor()] {
        let rig = behind_a_proxy(cli, mode);
        assert_eq!(rig.ask(&rig.serve(), json!({"prompt": "[[pong]]"})).ok()["answer"], "pong");
        assert!(rig.model.log().lines().any(|line| line.starts_with(r#"{"proxy""#) && line.contains("model.test")));
    }
}

#[test]
fn codex_reaches_an_allowed_host() {
    answers(&CODEX);
}

#[test]
#[ignore = "make test-clis"]
fn copilot_reaches_the_host_of_its_base_url() {
    answers(&COPILOT);
}

#[test]
#[ignore = "make test-clis"]
fn pi_reaches_an_allowed_host() {
    answers(&PI);
}

#[test]
fn slow_codex_is_stopped_when_its_provider_is_refused() {
    require!(CODEX.can_run(), NEEDS);
    for mode in [Mode::best(), Mode::floor()] {
        let mut rig = behind_a_proxy(&CODEX, mode);
        // This leaves codex's own number of retries.
        rig.world.write(rig.home(".codex/config.toml"), "");
        rig.world.set("CODEX_API_KEY", "dummy").flag("--network=none");
        let reply = rig.ask(&rig.serve(), json!({"prompt": "[[pong]]"}));
        assert_has!(reply.data["refused"], "--allow-host api.openai.com");
        assert_has!(
            reply.error("denied"),
            "refuses. api.openai.com:443 was refused; allow it with --network allowlist"
        );
        assert_eq!(rig.model.log(), "");
    }
}
