//! A stored sign-in, with an agent that speaks to the token server itself.

use super::refused;
use crate::support::makers::{Makers, SECRET, SECRET_PART};
use crate::support::{Mode, World, until};
use serde_json::{Value, json};

in_both_modes!(parallel_runs_refresh_once_and_get_only_placeholders, the_users_own_refresh_is_waited_for_and_used);

const FUNCTIONS: &str = r#"
token() { python3 -c "import json, sys; it = json.load(sys.stdin); print(it.get('tokens', it)['$1'])"; }
refresh() { curl -sS https://auth.openai.com/oauth/token -d grant_type=refresh_token -d scope=less -d refresh_token=$(token refresh_token < $CODEX_HOME/auth.json) "$@"; }
use() { curl -sS -o /dev/null -w '%{http_code}' https://chatgpt.com/models -H "Authorization: Bearer $(token access_token)"; }
"#;

fn world(mode: Mode) -> (World, Makers) {
    let mut world = World::in_mode(mode);
    let makers = Makers::start(&mut world, "http://127.0.0.1:1");
    let tokens = json!({"access_token": format!("expired-{SECRET}"), "refresh_token": format!("refresh-0-{SECRET}"), "account_id": "mine"});
    world.write(world.home.join(".codex/auth.json"), json!({"tokens": tokens, "other": 1}).to_string());
    (world, makers)
}

fn stored(world: &World) -> Value {
    serde_json::from_str(&world.read(world.home.join(".codex/auth.json")).unwrap()).unwrap()
}

fn parallel_runs_refresh_once_and_get_only_placeholders(mode: Mode) {
    let (world, makers) = world(mode);
    let script = format!(
        "{FUNCTIONS} touch at-$SESSION; until [ $(ls at-* | wc -l) = 3 ]; do sleep 0.02; done
         refresh > $TMPDIR/new; refresh; use < $TMPDIR/new; use < $CODEX_HOME/auth.json; echo; {}
         echo '{{\"tokens\": {{\"access_token\": \"planted\"}}}}' > $CODEX_HOME/auth.json",
        World::LOOK_AROUND
    );
    std::thread::scope(|scope| {
        for run in [1, 2, 3].map(|number| {
            scope.spawn({
                let (world, script) = (&world, &script);
                move || world.answer(&format!("{script} # {number}"))
            })
        }) {
            let answer = run.join().unwrap();
            assert!(answer.contains("}200200\n") && !answer.contains(SECRET_PART), "{answer}");
        }
    });
    assert_eq!(makers.refreshes(), [200]);
    assert!(!Value::from(makers.requests()).to_string().contains("less"));
    let stored = stored(&world);
    assert_eq!(stored["tokens"]["refresh_token"], format!("refresh-1-{SECRET}"));
    assert!(stored["tokens"]["access_token"].to_string().contains(SECRET), "{stored}");
    assert_eq!((&stored["other"], &stored["tokens"]["account_id"]), (&json!(1), &json!("mine")));
    assert_eq!(world.records_with(SECRET_PART), [""; 0]);
}

fn the_users_own_refresh_is_waited_for_and_used(mode: Mode) {
    let (world, makers) = world(mode);
    let script = format!(
        "{FUNCTIONS} touch ready; until [ -e locked ]; do sleep 0.02; done; refresh | use; cat $CODEX_HOME/auth.json"
    );
    std::thread::scope(|scope| {
        let run = scope.spawn(|| world.answer(&script));
        until("the run", || world.read("ready").is_some());
        let theirs = format!(
            r#"exec 9>> ~/.codex/auth.lock; flock 9; touch locked
               new=$(curl -sS {}/oauth/token -d refresh_token=refresh-0-{SECRET}); echo "{{\"tokens\": $new}}" > ~/.codex/auth.json"#,
            makers.url
        );
        world.sh(&theirs).ok();
        let answer = run.join().unwrap();
        assert!(answer.starts_with("200") && !answer.contains(SECRET_PART), "{answer}");
    });
    assert_eq!(makers.refreshes(), [200]);
}

#[test]
fn a_refresh_is_saved_though_the_run_has_ended_and_another_token_is_refused() {
    let (world, makers) = world(Mode::best());
    let theirs = "curl -sS https://auth.openai.com/oauth/token -d grant_type=refresh_token -d refresh_token=theirs";
    let result = world.jailed(&format!("{FUNCTIONS} {theirs}; refresh --max-time 0.25; true"));
    assert_eq!(refused(&result, "credential"), ["auth.openai.com:443"]);
    // On a slow machine the request may not have left in time, and then nothing is spent.
    let spent = makers.refreshes().len();
    assert_eq!(stored(&world)["tokens"]["refresh_token"], format!("refresh-{spent}-{SECRET}"));
}

#[test]
fn an_entry_that_stays_inside_is_kept_in_step_beside_those_that_do_not() {
    let (world, _makers) = world(Mode::best());
    let mut first = stored(&world);
    first["server"] = json!({"token": "of-a-server-1"});
    world.write(world.home.join(".codex/auth.json"), first.to_string());
    let result = world.jailed("cd $CODEX_HOME; sed -i 's/server-1/server-2/; s/mine/theirs/' auth.json; cat auth.json");
    assert!(
        crate::confinement::reports(&result, "credentials") && !result.to_string().contains(SECRET_PART),
        "{result:#}"
    );
    first["server"]["token"] = json!("of-a-server-2");
    assert_eq!(stored(&world), first);
}
