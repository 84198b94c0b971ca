//! A forum of three real CLIs. Each has a scripted model of its own, whose log shows what it was told.

use super::claude::CLAUDE;
use super::codex::CODEX;
use super::pi::PI;
use super::{Model, NEEDS, Rig};
use crate::reviews::{REPLIES, body, folder_of};
use crate::support::{Mode, tools};
use serde_json::json;

#[test]
#[ignore = "make test-clis"]
fn the_model_requests_show_who_saw_what() {
    require!([CODEX, CLAUDE, PI].iter().all(|cli| cli.can_run()), NEEDS);
    let Rig { world, model: codex, .. } = &mut Rig::new(&CODEX, Mode::best());
    let [claude, pi] = [CLAUDE, PI].map(|cli| {
        let model = Model::start();
        (cli.set_up)(world, &model);
        let path = format!("{}/{}/node_modules/.bin:{}", tools().display(), cli.name, world.env["PATH"].display());
        world.set("PATH", path);
        model
    });
    world.git_init();
    world.write("cache.rs", "the-new-code\n");

    let client = world.serve(&["--tools=review"]);
    let arguments = json!({"task": "Decide. [[unique]]", "agent_a": "claude", "agent_b": "codex", "synthesizer": "pi"});
    let result = client.call("forum", arguments).ok();
    let replies = REPLIES.map(|name| body(folder_of(&result).join(name)));
    assert_eq!(result["answer"].as_str().unwrap().trim(), replies[4]);

    // For each request: which replies it held anywhere, and which one it was answered with.
    let seen = |model: &Model| {
        let requests = model.requests().into_iter().filter_map(|request| {
            let wrote = replies.iter().position(|reply| request["plan"]["text"] == *reply)?;
            let turns = request["turns"].to_string();
            assert_has!(turns, "+the-new-code");
            Some((wrote, (0..5).filter(|at| turns.contains(&replies[*at])).collect::<Vec<_>>()))
        });
        requests.collect::<Vec<_>>()
    };
    assert_eq!(seen(&claude), [(0, vec![]), (2, vec![0, 1])]);
    assert_eq!(seen(codex), [(1, vec![]), (3, vec![0, 1])]);
    assert_eq!(seen(&pi), [(4, vec![0, 1, 2, 3])]);
    assert!(claude.heard("You are A.") && codex.heard("You are B."));
    for (model, others) in [(&claude, ["codex"; 2]), (codex, ["claude"; 2]), (&pi, ["claude", "codex"])] {
        let turns = model.last_request()["turns"].as_array().unwrap().clone();
        let asked = turns.iter().filter_map(|turn| turn[1].as_str()).find(|text| text.contains("# Your part")).unwrap();
        assert!(others.iter().all(|name| !asked.to_lowercase().contains(name)), "{asked}");
    }
    assert_eq!(world.strays(), []);
}
