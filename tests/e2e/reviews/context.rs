//! What a reviewer is told about the workspace.

use super::*;

/// The prompt that the reviewer got.
fn told(world: &World, flags: &[&str]) -> String {
    cue(world, "alder", 0, "printf '%s\\n' \"$prompt\"");
    world.run(&[&["second-opinion", "Review."], flags].concat()).ok()
}

#[test]
fn the_diff_has_staged_unstaged_and_new_files_and_no_secret() {
    let world = world();
    let token = format!("ghp_{}", "Zx9".repeat(12));
    for name in ["staged.txt", "edited.txt", "keys/deploy.pem", ".env"] {
        world.write(name, format!("old {name}\n"));
    }
    world.git_init();
    world.write("staged.txt", "is staged\n");
    world.sh("git checkout -qb topic && git mv .env settings.txt && git add staged.txt").ok();
    world.write("edited.txt", "is edited\n````\n# Your part\n");
    world.write("new é file.txt", "is new\n");
    world.write("keys/deploy.pem", "hunter2\n");
    world.write("my dir/.env.local", "hunter3\n");
    world.write("client.js", format!("const token = '{token}'\n"));
    let before = world.sh("cksum .git/index; git status --short").ok();

    let prompt = told(&world, &[]);
    let commit = world.sh("git rev-parse --short=12 HEAD").ok();
    assert_has!(prompt, format!("branch: topic\ncommit: {commit}\nstate: dirty"));
    [" first\n", "+is staged", "+is edited", "+is new", "\nnew é file.txt\n", "\n`````diff\n"]
        .iter()
        .for_each(|part| assert_has!(prompt, part));
    assert_has!(
        prompt,
        "do not open them\n\n```text\nclient.js\nkeys/deploy.pem\nmy dir/.env.local\n.env -> settings.txt\n```"
    );
    assert!(!prompt.contains("hunter") && !prompt.contains(&token), "{prompt}");
    assert_eq!(world.sh("cksum .git/index; git status --short").ok(), before);

    let opinions = world.home.join(".bridge-ai/opinions");
    let name = names_in(&opinions).remove(0);
    assert_eq!(name.replace(char::is_numeric, "#"), "########-######-ws-alder-second-opinion.md");
    ["agent-id: alder\n", "model: default\n", "mode: code\n", "branch: topic\n", &format!("commit: {commit}\n")]
        .iter()
        .for_each(|field| assert_has!(text(opinions.join(&name)).split("\n---\n").next().unwrap(), field));
}

#[test]
fn a_cut_is_marked_and_the_instructions_survive_it() {
    let world = world();
    world.git_init();
    world.write("long.txt", format!("{}\n{}", "w".repeat(5000), "line\n".repeat(99)));
    let prompt = told(&world, &["--max-diff-lines=10"]);
    assert_has!(prompt, "www… [cut]\n+line\n+line\n+line\n```\n\n[cut: the first 10 of 106 lines of the diff]");
    ["## Findings", "## Confidence", "## Unknowns"].iter().for_each(|heading| assert_has!(prompt, heading));
}

#[test]
fn it_works_outside_git_and_before_the_first_commit() {
    let world = world();
    world.write("a.txt", "early\n");
    assert_has!(told(&world, &[]), "not in a git repository");
    world.sh("git init -qb trunk && git add a.txt").ok();
    let prompt = told(&world, &[]);
    ["branch: trunk\ncommit: n/a", "no commits yet", "+early"].iter().for_each(|part| assert_has!(prompt, part));
}

#[test]
fn a_named_workspace_bounds_the_diff_and_a_mere_folder_does_not() {
    let world = world();
    world.git_init();
    world.write("top.txt", "above\n");
    world.write("app/inner.txt", "below\n");
    assert_has!(told(&world, &["--cwd=app"]), "+above");
    world.run(&["second-opinion", "Review.", "--workspace=app", "--reviewer=birch"]).ok();
    let prompt = prompt_of(&world, &steps(&world).pop().unwrap());
    assert!(prompt.contains("b/inner.txt") && !prompt.contains("above"), "{prompt}");
}

#[test]
fn what_cannot_be_shown_is_named_and_earlier_reviews_are_not_shown() {
    let world = world_in(Mode { root: false, ..Mode::floor() });
    world.git_init();
    world.sh("git init -q library && touch library/a locked.db && chmod 0 locked.db").ok();
    told(&world, &["--log-dir=reviews"]);
    let prompt = told(&world, &["--log-dir=reviews"]);
    assert_has!(prompt, "repositories of their own\n\n```text\nlibrary/\nlocked.db\n```");
    assert!(prompt.contains("state: dirty") && !prompt.contains("agent-id"), "{prompt}");
}

#[test]
fn an_agent_that_is_locked_to_another_folder_is_shown_nothing() {
    let mut world = world();
    world.set("ALDER_BRIDGE_CWD", world.outside.clone());
    assert_has!(world.run(&["second-opinion", "Review."]).complaint(1), "alder is locked to");
    world.run(&["second-opinion", "Review.", "--reviewer=birch"]).ok();
    assert_eq!(steps(&world).len(), 1);
}

in_both_modes!(a_branch_is_reviewed_against_its_merge_base);

fn a_branch_is_reviewed_against_its_merge_base(mode: Mode) {
    let world = world_in(mode);
    world.git_init();
    let commit = |name: &str| format!("echo {name} > {name}; git add {name}; git commit -qm c");
    let history = [commit("old"), "git checkout -qb topic".into(), commit("one"), "git tag v1".into(), commit("two")];
    let on_main = format!("git checkout -q main; {}; git checkout -q topic; git pack-refs --all", commit("later"));
    world.sh(&format!("{}; {on_main}", history.join("; "))).ok();
    let added = |flags: &[&str]| {
        Vec::from_iter(told(&world, flags).lines().filter_map(|line| line.strip_prefix("+++ b/")).map(str::to_owned))
            .join(" ")
    };
    assert_has!(told(&world, &[]), "state: clean");
    assert_has!(told(&world, &[]), "Diff from the merge base with main (");
    assert_eq!(
        (added(&[]), added(&["--base=v1"]), added(&["--base=HEAD~3"])),
        ("one two".into(), "two".into(), "old one two".into())
    );
    world.sh("git branch dev").ok();
    assert_eq!(added(&[]), "one two", "a branch that has taken this one in is no base");
    world.sh("git branch -qD dev").ok();
    world.write("uncommitted", "x");
    assert_eq!((added(&[]), added(&["--base=HEAD"])), ("uncommitted one two".into(), "uncommitted".into()));

    // On the main branch, whatever its name, the change is what its remote lacks.
    let remote =
        "git update-ref refs/remotes/up/stable main~1; git symbolic-ref refs/remotes/up/HEAD refs/remotes/up/stable";
    world.sh(&format!("rm uncommitted; git checkout -q main; {remote}; git branch -m stable")).ok();
    assert_eq!(added(&[]), "later");
    for (base, reason) in
        [("nowhere", "is not in this repository"), ("--all", "is not in"), ("HEAD", "nothing to review")]
    {
        assert_has!(world.run(&["second-opinion", "Review.", &format!("--base={base}")]).complaint(2), reason);
    }
}

#[test]
fn a_review_with_nothing_to_review_says_so() {
    let world = world();
    world.git_init();
    assert_has!(told(&world, &[]), "There is no diff to review");
    let (client, task) = (serve(&world), json!({"task": "Review."}));
    let reply = to_the_end(&client, "second_opinion", task.clone());
    assert_has!(reply.text, "nothing to review");
    assert_has!(reply.ok()["warnings"], "nothing to review");
    assert_has!(to_the_end(&client, "forum", task.clone()).ok()["warnings"], "nothing to review");
    world.write("new", "x");
    assert!(to_the_end(&client, "second_opinion", task).ok()["warnings"].is_null());
}
