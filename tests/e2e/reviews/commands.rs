//! The two commands, and the prompts that stand for them.

use super::*;

#[test]
fn a_link_runs_the_command_which_shows_each_step_and_ends_with_the_path() {
    let world = world();
    let link = world.root.join("bin/forum");
    std::os::unix::fs::symlink(world.binary(), &link).unwrap();
    let flags = ["--task", "-", "--constraints", "--fast", "--mode", "async", "--timeout-seconds", "100"];
    let output = world.finish(world.program(&link).args(flags), b"Decide from stdin.");
    let folder = world.home.join(".bridge-ai/sessions");
    let folder = folder.join(names_in(&folder).remove(0));
    for step in ["alder delivered A's proposal", "birch is writing B's critique", "cedar delivered the synthesis"] {
        assert_has!(output.stderr, step);
    }
    let verdict = folder.join(REPLIES[4]);
    let closing = format!("IA bridge session completed: {}\nOpen: {}", folder.display(), verdict.display());
    assert_eq!(output.ok(), format!("{}\n\n{closing}", body(verdict)));
    assert_has!(text(folder.join("00-shared-context.md")), "Decide from stdin.\n\nConstraints: --fast");
}

#[test]
fn a_reviewer_that_fails_or_hangs_means_exit_1_and_no_file() {
    let world = world();
    let link = world.root.join("bin/second-opinion");
    std::os::unix::fs::symlink(world.binary(), &link).unwrap();
    let run = |flags: &[&str]| world.finish(world.program(&link).args(flags), b"");
    assert_has!(run(&["--help"]).ok(), "--reviewer");
    assert_has!(run(&[]).complaint(2), "needs a task");
    assert_has!(run(&["x", "--model-override=alder"]).stderr, "ID:MODEL");
    for (script, seconds, said) in
        [("exit 3", "100", "cli_failed"), ("sleep 1000", "1", "timeout"), ("exit 0", "100", "bad_output")]
    {
        cue(&world, "birch", 0, script);
        let output = run(&["Review.", "--reviewer=birch", "--timeout-seconds", seconds]);
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{output:?}");
        assert_has!(output.stderr, format!("{said}: birch did not deliver the review"));
    }
    assert_eq!((names_in(world.home.join(".bridge-ai/opinions")), world.strays()), (vec![], vec![]));
    assert_has!(run(&["Review."]).ok(), "\n\nSecond opinion saved to: /");
}

#[test]
fn reviews_begun_in_one_second_get_a_file_each() {
    let world = world();
    let client = serve(&world);
    cue(&world, "alder", 0, &until_released(&world));
    let start = |task| client.call("second_opinion", json!({"task": task, "wait_seconds": 0})).ok();
    let started = ["one", "two", "three"].map(start);
    until("all three", || working(&client) == 3);
    release(&world);
    for result in started.map(|started| finished(&client, &started["run_id"])) {
        assert_eq!(body(result["review"]["path"].as_str().unwrap()), result["answer"]);
    }
}

#[test]
fn the_prompts_lead_to_the_tools() {
    let world = world();
    let client = serve(&world);
    let listed = client.request("prompts/list", json!({})).unwrap();
    assert_eq!([0, 1].map(|at| listed["prompts"][at]["name"].as_str()), [Some("second-opinion"), Some("forum")]);
    let get = |arguments| client.request("prompts/get", json!({"name": "second-opinion", "arguments": arguments}));
    let prompt = get(json!({"task": "Is \"this\" safe?", "reviewer": "cedar"})).unwrap();
    let message = prompt["messages"][0]["content"]["text"].as_str().unwrap();
    let (tool, arguments) =
        (message.split('`').nth(1).unwrap(), message.lines().find(|line| line.starts_with('{')).unwrap());
    let result = to_the_end(&client, tool, serde_json::from_str(arguments).unwrap()).ok();
    assert_eq!(result["review"]["agents"], json!(["cedar"]));
    assert_has!(get(json!({})).unwrap_err(), "`task` is required");
}

#[test]
fn the_plugin_names_only_tools_and_parameters_that_are_served() {
    let world = world();
    let tools = serve(&world).tools();
    let run = to_the_end(&serve(&world), "second_opinion", json!({"task": "Review."})).ok();
    let parameters = tools.iter().flat_map(|tool| tool["inputSchema"]["properties"].as_object().unwrap().keys());
    let names: Vec<_> = tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    let fields: Vec<_> = parameters.chain(run.as_object().unwrap().keys()).map(String::as_str).collect();
    for command in ["forum", "second-opinion"].map(|name| text(repository().join(format!("plugin/commands/{name}.md"))))
    {
        let allowed = command.split("mcp__bridge-host__").skip(1).map(|rest| rest.split([',', '\n']).next().unwrap());
        assert!(allowed.clone().count() > 1 && allowed.into_iter().all(|tool| names.contains(&tool)), "{command}");
        for word in command.split('`').skip(1).step_by(2).filter(|word| word.contains('_')) {
            assert!(names.contains(&word) || fields.contains(&word), "{word}");
        }
    }
}

#[test]
fn a_task_that_reads_like_a_policy_flag_is_a_task() {
    let world = world();
    world.run(&["second-opinion", "--task", "--network=open", "--json"]).ok();
    let step = &steps(&world)[0];
    assert_has!(prompt_of(&world, step), "--network=open");
    assert_eq!(step["confinement"]["network"], "allowlist");
}

#[test]
fn cwd_does_not_climb_out_of_a_named_workspace() {
    let world = world();
    world.write("sub/a", "");
    world.git_init();
    world.run(&["second-opinion", "x", "--workspace=sub", "--cwd=sub"]).ok();
    world.run(&["second-opinion", "y", "--cwd=sub"]).ok();
    let workspaces: Vec<_> = steps(&world).iter().map(|step| step["workspace"].clone()).collect();
    assert_eq!(workspaces, [json!(world.workspace.join("sub")), json!(world.workspace)]);
}
