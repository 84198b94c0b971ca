//! `doctor` with real CLIs.

use super::codex::CODEX;
use super::copilot::COPILOT;
use super::pi::PI;
use super::{Cli, NEEDS, Rig};
use crate::support::{Mode, repository};
use serde_json::{Value, json};

fn finds_and_asks(cli: &'static Cli) {
    require!(cli.can_run(), NEEDS);
    let rig = Rig::new(cli, Mode::best());
    let pins = std::fs::read(repository().join("tests/clis").join(cli.name).join("package.json")).unwrap();
    let pins: Value = serde_json::from_slice(&pins).unwrap();
    let version = pins["dependencies"].as_object().unwrap().values().next().unwrap().as_str().unwrap();

    let report = rig.world.run(&["doctor", "--json"]).json();
    let found = report["clis"].as_array().unwrap().iter().find(|it| it["name"] == cli.name).unwrap();
    assert_eq!((&found["status"], &found["confined"]), (&json!("usable"), &json!(true)), "{report:#}");
    assert_has!(found["version"], version);
    assert!(report["enable"].as_array().unwrap().contains(&json!(cli.name)), "{report:#}");
    assert!(rig.model.requests().is_empty(), "only --live may use the account");

    let live = rig.world.run(&["doctor", "--live", "--adapter", cli.name]).ok();
    assert_has!(live, format!("{} answered: pong", cli.name));
}

#[test]
fn finds_and_asks_codex() {
    finds_and_asks(&CODEX);
}

#[test]
#[ignore = "make test-clis"]
fn finds_and_asks_copilot() {
    finds_and_asks(&COPILOT);
}

#[test]
#[ignore = "make test-clis"]
fn finds_and_asks_pi() {
    finds_and_asks(&PI);
}
