//! agy's completion marker and stability window, against a stand-in script.

use super::*;

/// Runs what the prompt holds between `<<` and `>>`. `$LINE` is all that it was sent.
const AGY: &str = r#"#!/bin/sh
ARGS="$*" SESSION=c$(date +%s%N) STEP=0
while [ $# -gt 0 ]; do [ "$1" = --conversation ] && SESSION=$2; shift; done
read -r LINE
MARKER=$(printf %s "$LINE" | grep -o 'AGY_RUN_COMPLETE_[0-9a-f]*' | tail -n 1)
step() {
  STEP=$((STEP + 1))
  printf '{"event":"step_update","step_update":{"step_index":%s,"state":"%s",%s}}\n' $STEP "${STATE:-DONE}" "$1"
}
reply() { step "\"step_type\":\"agent_response\",\"text_delta\":\"$*\""; }
last() { reply "$*\\n$MARKER"; }
tool() { step "\"step_type\":\"tool\",\"tool_name\":\"$1\",\"tool_info\":{\"parameters\":{\"line\":\"$2\"},\"output\":\"$3\"}"; }
trouble() { step "\"step_type\":\"error_message\",\"text_delta\":\"$*\""; }
result() { printf '{"event":"result","result":{"status":"SUCCESS","response":"%s\\n%s"}}\n' "$*" "$MARKER"; }
printf '{"event":"init","conversation_id":"%s"}\n' "$SESSION"
SCRIPT=${LINE#*<<}
eval "${SCRIPT%>>*}"
"#;

pub fn install(world: &mut World, variable: &str) {
    let script = world.script(world.root.join("bin/agy"), AGY);
    world.set(variable, script);
}

fn serve(world: &mut World, stability: &str) -> Client {
    install(world, "AGY_BRIDGE_ENTRY");
    world.set("AGY_BRIDGE_COMPLETION_STABILITY_SECONDS", stability).serve(&["--adapter=agy"])
}

fn begin(client: &Client, script: &str) -> String {
    id_of(&client.call("ask_agy", json!({"prompt": format!("<<{script}>>"), "wait_seconds": 0})).ok())
}

#[test]
fn a_marked_reply_and_silence_end_a_run_that_would_wait_for_ever() {
    let mut world = World::new();
    let client = serve(&mut world, "0.2");
    // A line that is no event must not call off the window for good.
    for script in ["tool echo $MARKER $MARKER; last Fixed.; sleep 1000", "last Fixed.; sleep 0.1; echo; sleep 1000"] {
        let id = begin(&client, script);
        assert_eq!(completed(&client, &id)["answer"], "Fixed.");
        assert_eq!(world.strays(), []);
    }
    let shown = world.sh(&format!("grep -rl AGY_RUN_COMPLETE {}", world.state().display()));
    assert_eq!((shown.code, shown.stdout.as_str()), (Some(1), ""));
}

#[test]
fn a_reply_without_the_marker_does_not_end_the_run() {
    let mut world = World::new();
    let client = serve(&mut world, "0");
    let id = begin(&client, &format!("reply Waiting for the build.; {}; last Built.; sleep 1000", gate(&world, "go")));
    at_work(&client, &id);
    assert_eq!(client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 0.5})).ok()["done"], false);
    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "Built.");
}

#[test]
fn new_work_after_the_marker_calls_off_the_stop() {
    let mut world = World::new();
    let client = serve(&mut world, "0.1");
    // One write, so that no pause of the machine's can come between the two events.
    let both = "{ last Early.; (STATE=ACTIVE; tool build x y); } > $TMPDIR/both; cat $TMPDIR/both";
    let id = begin(&client, &format!("{both}; {}; last Late.; result Late.", gate(&world, "go")));
    at_work(&client, &id);
    assert_eq!(client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 0.6})).ok()["done"], false);
    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "Late.");
}

#[test]
fn the_window_is_waited_out_unless_agy_ends_first() {
    let mut world = World::new();
    let client = serve(&mut world, "3600");
    let id = begin(&client, &format!("last Done.; {}; result Done.", gate(&world, "go")));
    at_work(&client, &id);
    assert_eq!(client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 0.5})).ok()["done"], false);
    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "Done.");
}
