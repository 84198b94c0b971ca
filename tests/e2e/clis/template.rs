//! The template adapter, confined, on the real codex and claude, with the entries that the docs give.

use super::codex::CODEX;
use super::{Cli, NEEDS, Rig};
use crate::authoring::blocks;
use crate::support::*;
use serde_json::json;

const CLAUDE: Cli = Cli {
    name: "claude",
    set_up: |world, model| {
        world.set("ANTHROPIC_BASE_URL", &model.url).set("ANTHROPIC_API_KEY", "dummy");
        world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").set("CLAUDE_CODE_MAX_RETRIES", "0");
        world.flag("--pass-env=CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC").flag("--pass-env=CLAUDE_CODE_MAX_RETRIES");
    },
    ..Cli::USUAL
};

fn answers_keeps_to_its_tier_and_fails_by_kind(cli: &'static Cli) {
    require!(cli.can_run(), NEEDS);
    let mut rig = Rig::new(cli, Mode::best());
    let own_folder = rig.home(".codex-plain");
    rig.world.write(own_folder.join("config.toml"), rig.world.read(rig.home(".codex/config.toml")).unwrap_or_default());
    // A configured agent has no manifest that says where its provider is named.
    rig.world.set("CODEX_HOME", own_folder).flag(format!("--allow-host={}", rig.model.address));
    let page = std::fs::read_to_string(repository().join("docs/configured-agents.md")).unwrap();
    rig.world.config(&blocks(&page, "toml").concat());
    let id = format!("plain_{}", cli.name);
    let client = rig.world.serve(&["--adapter", &id]);
    let ask = |prompt: &str, tier: &str| {
        client.call(&format!("ask_{id}"), json!({"prompt": prompt, "tier": tier, "wait_seconds": 110}))
    };

    let prompt = "--help {{model}} \"é\" [[shell:echo hi > made]]";
    let result = ask(prompt, "read-only").ok();
    assert_eq!(result["answer"], "done", "{result:#}");
    assert!(rig.model.heard(prompt));
    assert_eq!(rig.world.read("made"), None);
    ask(prompt, "workspace-write").ok();
    assert_eq!(rig.world.read("made").as_deref(), Some("hi\n"));
    ask("[[401]]", "read-only").error("auth");
}

#[test]
#[ignore = "make test-clis"]
fn codex_answers_in_a_file() {
    answers_keeps_to_its_tier_and_fails_by_kind(&CODEX);
}

#[test]
#[ignore = "make test-clis"]
fn claude_answers_on_stdout() {
    answers_keeps_to_its_tier_and_fails_by_kind(&CLAUDE);
}
