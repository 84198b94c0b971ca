//! Going on with a forum that failed, was killed, or was begun by ia-bridge-mcp.

use super::*;
use rustix::process::{Pid, Signal, kill_process};

fn kill_conductor(client: &Client, id: &Value) {
    let status = client.call("run_status", json!({"run_id": id, "compact": false})).ok();
    kill_process(Pid::from_raw(status["runner_pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(finished(client, id)["error"]["kind"], "interrupted");
}

/// A forum that waits in `round`, with all that can be done before that done.
fn held_in(world: &World, round: usize) -> (Client, Value) {
    let (agent, before) = [("birch", "10000"), ("birch", "11100"), ("cedar", "11110")][round - 1];
    cue(world, agent, round, &until_released(world));
    let client = serve(world);
    let started = client.call("forum", json!({"task": "Decide.", "wait_seconds": 0})).ok();
    let pending = folder_of(&started).join(format!(".{}.run", REPLIES[before.find('0').unwrap()]));
    until("the round", || replies(&folder_of(&started)) == before && pending.exists() && working(&client) == 1);
    (client, started)
}

fn killed_with_all_its_processes(round: usize) {
    let world = world();
    let (client, started) = held_in(&world, round);
    let folder = folder_of(&started);
    let kept = REPLIES.map(|name| world.read(folder.join(name)));
    drop(client);
    for (pid, _) in world.processes() {
        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    }
    until("them to die", || world.processes().is_empty());
    release(&world);

    let client = serve(&world);
    assert_eq!(finished(&client, &started["run_id"])["error"]["kind"], "interrupted");
    to_the_end(&client, "forum", json!({"resume": folder.file_name().unwrap().to_str()})).ok();
    assert_eq!(replies(&folder), "11111");
    for (name, before) in REPLIES.iter().zip(kept).filter(|(_, before)| before.is_some()) {
        assert_eq!(world.read(folder.join(name)), before);
    }
    let completed = steps(&world).iter().filter(|line| line["runStatus"] == "completed").count();
    assert_eq!((completed, steps(&world).len()), (5, 6));
}

#[test]
fn a_forum_killed_in_round_one_resumes() {
    killed_with_all_its_processes(1);
}

#[test]
fn a_forum_killed_in_round_two_resumes() {
    killed_with_all_its_processes(2);
}

#[test]
fn a_forum_killed_in_round_three_resumes() {
    killed_with_all_its_processes(3);
}

#[test]
fn a_step_that_outlives_its_conductor_is_not_paid_for_twice() {
    let world = world();
    let (client, started) = held_in(&world, 2);
    kill_conductor(&client, &started["run_id"]);
    release(&world);
    to_the_end(&client, "forum", json!({"resume": folder_of(&started)})).ok();
    assert_eq!((replies(&folder_of(&started)).as_str(), steps(&world).len()), ("11111", 5));
}

#[test]
fn a_cancel_reaches_the_steps_of_a_dead_conductor() {
    let world = world();
    let (client, started) = held_in(&world, 1);
    kill_conductor(&client, &started["run_id"]);
    assert_eq!(working(&client), 1);
    client.call("run_cancel", json!({"run_id": started["run_id"]})).ok();
    until("the step to end", || working(&client) == 0);
}

#[test]
fn a_failed_step_leaves_no_file_and_the_resume_keeps_agents_workspace_and_context() {
    let world = world();
    world.git_init();
    world.write("draft.txt", "as it was");
    cue(&world, "cedar", 2, "echo half an answer; echo 'rate limit reached (429)' >&2; exit 1");
    let failed = world.run(&["forum", "Decide.", "--agent-a=cedar", "--synthesizer=alder", "--json"]).json();
    let folder = folder_of(&failed);
    assert_eq!((&failed["error"]["kind"], replies(&folder).as_str()), (&json!("rate_limit"), "11010"));
    assert_has!(failed["error"]["message"], "cedar did not deliver A's critique");
    let resume = |more: &[&str]| {
        let mut command = world.command(&[&["forum", "--resume", folder.to_str().unwrap()], more].concat());
        world.finish(command.current_dir(&world.outside), b"")
    };
    assert_has!(resume(&["--agent-a=alder"]).complaint(2), "cedar has replied as agent-a already");

    cue(&world, "cedar", 2, "");
    world.write("draft.txt", "edited since");
    resume(&["--task", "Mind the cost."]).ok();
    assert_has!(text(folder.join(REPLIES[2])), "agent-id: cedar");
    assert_has!(text(folder.join(REPLIES[4])), "agent-id: alder");
    for prompt in ["31-agent-a-critique.prompt.txt", "51-synthesis.prompt.txt"].map(|name| text(folder.join(name))) {
        assert!(prompt.contains("Mind the cost.") && prompt.contains("+as it was") && !prompt.contains("edited since"));
    }
    assert!(steps(&world).iter().all(|line| line["workspace"] == json!(world.workspace)));
    assert_eq!(steps(&world).len(), 6);

    assert_has!(resume(&[]).ok(), body(folder.join(REPLIES[4])));
    assert_has!(resume(&["More."]).complaint(2), "That forum is complete");
    assert_eq!(steps(&world).len(), 6);
}

#[test]
fn a_folder_of_ia_bridge_mcp_resumes_and_its_empty_reply_counts_as_missing() {
    let world = world();
    let folder = world.home.join(".bridge-ai/sessions/20260301-101500-ws");
    let context = "# Shared Context\n\n- Task: pick a queue\n- Agent A: cedar (big)\n- **Agent B**: alder\n- Synthesizer: birch\n";
    let front =
        |agent| format!("---\nagent-id: {agent}\nagent-name: X\nmodel: default\ntimestamp: 1\nround: round-1\n---\n\n");
    world.write(folder.join("00-shared-context.md"), context);
    world.write(folder.join("01-round1-shared-prompt.txt"), "their prompt");
    world.write(folder.join(REPLIES[0]), front("cedar") + "their proposal\n");
    world.write(folder.join(REPLIES[1]), front("alder"));

    to_the_end(&serve(&world), "forum", json!({"resume": folder})).ok();
    assert_eq!((body(folder.join(REPLIES[0])).as_str(), steps(&world).len()), ("their proposal", 4));
    for (name, agent) in REPLIES.iter().zip(["cedar", "alder", "cedar", "alder", "birch"]) {
        assert_has!(text(folder.join(name)), format!("agent-id: {agent}"));
    }
    let prompt = text(folder.join("51-synthesis.prompt.txt"));
    assert!(
        prompt.contains("pick a queue") && prompt.contains("their proposal") && !prompt.contains("cedar"),
        "{prompt}"
    );
    assert_eq!(text(folder.join("00-shared-context.md.1.old")), context);
    assert_eq!(text(folder.join("01-round1-shared-prompt.txt.1.old")), "their prompt");
}

#[test]
fn replies_without_front_matter_are_kept_and_the_context_names_the_workspace() {
    let mut world = World::new();
    world.set("CLAUDE_BRIDGE_ENTRY", "/bin/false");
    let folder = world.home.join(".bridge-ai/sessions/20260101-090000-ws");
    world.write(folder.join("00-shared-context.md"), format!("Work root: {}\n", world.workspace.display()));
    REPLIES[..4].iter().for_each(|name| drop(world.write(folder.join(name), format!("text {}", &name[..2]))));

    let mut command = world.command(&["forum", "--resume=20260101-090000-ws", "--synthesizer=codex"]);
    world.finish(command.current_dir(&world.outside), b"").ok();
    let steps = steps(&world);
    assert_eq!((steps.len(), &steps[0]["adapter"]["name"]), (1, &json!("codex")));
    assert_eq!(steps[0]["workspace"], json!(world.workspace));
    ["text 10", "text 20", "text 30", "text 40"]
        .iter()
        .for_each(|said| assert_has!(prompt_of(&world, &steps[0]), said));
}

#[test]
fn the_rounds_after_a_deleted_reply_are_redone_and_their_old_text_is_kept() {
    let world = world();
    let client = serve(&world);
    let folder = folder_of(&to_the_end(&client, "forum", json!({"task": "Decide."})).ok());
    let before = REPLIES.map(|name| text(folder.join(name)));
    std::fs::remove_file(folder.join(REPLIES[2])).unwrap();
    to_the_end(&client, "forum", json!({"resume": folder})).ok();
    let same = [0, 1, 2, 3, 4].map(|step| text(folder.join(REPLIES[step])) == before[step]);
    assert_eq!(same, [true, true, false, true, false]);
    assert_eq!(text(folder.join("50-final-synthesis.md.1.old")), before[4]);
}

#[test]
fn a_folder_that_an_agent_could_edit_opens_no_other_workspace_or_file() {
    let world = world();
    cue(&world, "birch", 1, "exit 1");
    let folder = folder_of(&world.run(&["forum", "Decide.", "--log-dir=reviews", "--json"]).json());
    cue(&world, "birch", 1, "");
    let (context, resume) = (folder.join("00-shared-context.md"), ["forum", "--resume", folder.to_str().unwrap()]);
    let honest = text(&context);
    world.write(&context, honest.replace("/ws\n", "/outside\n"));
    assert_has!(world.run(&resume).complaint(1), "/outside; resume it with that as the workspace");

    world.write(&context, honest);
    world.write(folder.join("01-round1-shared-prompt.txt"), "planted");
    std::os::unix::fs::symlink(world.outside.join("made"), folder.join("01-round1-shared-prompt.txt.1.old")).unwrap();
    world.run(&resume).ok();
    assert_eq!(
        (names_in(&world.outside), text(folder.join("01-round1-shared-prompt.txt.2.old"))),
        (vec![], "planted".into())
    );
}

#[test]
fn more_of_a_task_than_a_prompt_can_hold_is_refused_and_not_saved() {
    let world = world();
    let config = world.home.join(".config/bridge-host/config.toml");
    world.config(&(text(config) + "[limits]\nprompt_bytes = 20000\n"));
    cue(&world, "cedar", 3, "exit 1");
    let client = serve(&world);
    let folder = folder_of(&to_the_end(&client, "forum", json!({"task": "Decide."})).data);
    let resume = |task: &str| to_the_end(&client, "forum", json!({"resume": folder, "task": task}));
    assert_has!(resume(&"x".repeat(19_990)).error("invalid_input"), "limits.prompt_bytes");
    cue(&world, "cedar", 3, "");
    resume("Briefly.").ok();
}
