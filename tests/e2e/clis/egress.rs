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
fn codex_is_refused_an_unlisted_host_and_the_result_names_it() {
    require!(CODEX.can_run(), NEEDS);
    let mut rig = behind_a_proxy(&CODEX, Mode::best());
    rig.world.flags.retain(|flag| !flag.starts_with("--allow-host"));
    let reply = rig.ask(&rig.serve(), json!({"prompt": "[[pong]]"}));
    assert!(reply.is_error, "{reply:#?}");
    assert_has!(reply.data["refused"], "--allow-host model.test");
    assert_has!(reply.data["error"]["message"], "--allow-host model.test");
    assert!(!rig.model.log().contains("model.test"));
}
