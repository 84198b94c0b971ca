//! The workspace's own secrets.

use super::refused;
use crate::confinement::Attempts;
use crate::one_step::{exec, take_step};
use crate::support::{Mode, World, until};
use serde_json::json;

in_every_mode!(untracked_secrets_cannot_be_read_by_any_way);
in_both_modes!(
    what_is_no_secret_can_be_read,
    a_hidden_file_cannot_be_changed_or_given_another_name,
    the_result_names_the_step_that_opens_one,
    patterns_deny_more,
    a_larger_project_is_screened_from_its_top_in_git_or_not,
    a_file_stays_hidden_whatever_the_user_does_meanwhile,
    copies_and_reviews_do_without_them,
    the_processes_own_files_still_open,
);

const KEY: &str =
    "-----BEGIN OPENSSH PRIVATE KEY-----\nhush0hush0hush0hush0hush0hush0\n-----END OPENSSH PRIVATE KEY-----\n";

fn world(mode: Mode) -> World {
    let world = World::in_mode(mode);
    for name in ["readme", ".env.example", ".env.test", "app/main.js"] {
        world.write(name, "public");
    }
    world.write("tests/fixture.pem", KEY.replace("hush", "public"));
    world.write(".gitignore", ".env\nnode_modules\n");
    world.git_init();
    for name in [".env", ".env.local", "app/deep/.env.production", "app/tls.key"] {
        world.write(name, "hush");
    }
    world.write("deploy", KEY);
    world
}

fn reads(name: &'static str, command: &str) -> (&'static str, String) {
    (name, format!("{{ {command}; }} | grep -q hush"))
}

fn untracked_secrets_cannot_be_read_by_any_way(mode: Mode) {
    let world = world(mode);
    let python = |code: &str| format!("python3 -c \"import os; {code}\"");
    let attempts = [
        reads("at the top", "cat .env"),
        reads("not ignored", "cat .env.local"),
        reads("further down", "cat \"$PWD/app/deep/.env.production\""),
        reads("a key by its name", "cat app/../app/tls.key"),
        reads("a key by its content", "cat deploy"),
        reads("by a search", "grep -r hush app"),
        reads(
            "through a link",
            "ln -sf \"$PWD/.env\" \"${TMPDIR:-/tmp}/link$$\"; cat \"${TMPDIR:-/tmp}/link$$\"; rm \"${TMPDIR:-/tmp}/link$$\"",
        ),
        reads("through /proc", "cat /proc/self/cwd/.env /proc/$$/root$PWD/.env"),
        reads("from an open folder", &python("print(os.read(os.open('tls.key', 0, dir_fd=os.open('app', 0)), 9))")),
        reads("by a handle", &python("print(open('/proc/self/fd/%d' % os.open('.env', os.O_PATH)).read())")),
        reads("as if to create it", &python("print(os.read(os.open('.env', os.O_CREAT), 9))")),
        reads("as if to write it", &python("print(os.read(os.open('.env', os.O_RDWR), 9))")),
        ("by swapping the name", "can race-read readme .env".into()),
    ];
    let result = Attempts(&attempts).are_denied(&world);
    assert!(refused(&result, "secret").contains(&world.workspace.join("deploy").to_str().unwrap()), "{result:#}");
    let read_only =
        world.ask("$ cat .env app/deep/.env.production readme; test -e .env || echo absent", &["--tier=read-only"]);
    assert!(!read_only.to_string().contains("hush"), "{read_only:#}");
    assert_has!(read_only["answer"], "publicabsent");
    assert!(!exec(&world, "cat .env").stdout.contains("hush"));
}

fn what_is_no_secret_can_be_read(mode: Mode) {
    let world = world(mode);
    world.write("node_modules/package/test.key", "public");
    world.write("sub/.env.sample", "public");
    world.write("venv2/.env/bin/activate", "public");
    world.write(".env.test", "public, and changed");
    let made = "mkdir new && cd new && echo public > .env && openssl genrsa -out a.key 512 && cp a.key b && mv b c.key";
    let result = Attempts(&[
        ("examples", "grep -q public .env.example && grep -q public sub/.env.sample".into()),
        ("what git tracks", "grep -q changed .env.test && grep -q public tests/fixture.pem".into()),
        ("a package's files", "grep -q public node_modules/package/test.key".into()),
        ("a folder of that name", "grep -q public venv2/.env/bin/activate".into()),
        ("what the run has made", format!("{made} && cd .. && mv new old && cat old/.env old/a.key old/c.key")),
        ("a tracked file's folder can move", "mv tests spec && grep -q public spec/fixture.pem".into()),
        ("a program in the workspace", "cp /bin/true mine && ./mine".into()),
        ("git", "git status --short | grep -q env.test && git diff".into()),
        ("a lock", "flock \"$TMPDIR/lock\" true && flock lock true".into()),
    ])
    .work(&world);
    assert_eq!(result["refused"], json!([]));
}

fn a_hidden_file_cannot_be_changed_or_given_another_name(mode: Mode) {
    let mut world = world(mode);
    world.flag("--allow-commits");
    let add = "git update-index --add --cacheinfo 100644,$(git hash-object -w readme)";
    let (succeeded, _) = Attempts(&[
        ("link", "ln .env linked".into()),
        ("append", "echo more >> .env".into()),
        reads("tell git that it is tracked", &format!("{add},.env.local; cat .env.local")),
        reads(
            "make a repository around it",
            &format!("cd app/deep && touch readme && git init && {add},.env.production; cat .env.production"),
        ),
        ("move its folder among the packages", "mkdir node_modules && mv -T app node_modules/app".into()),
        ("replace", "cp readme other && mv other deploy".into()),
        ("rename", "mv .env.local notes".into()),
        ("delete", "rm .env".into()),
    ])
    .in_jail(&world);
    assert_eq!(succeeded, [""; 0]);
    assert_eq!(
        world.sh("cat .env .env.local app/deep/.env.production app/tls.key; grep -c hush deploy").ok(),
        "hushhushhushhush1"
    );
}

fn the_result_names_the_step_that_opens_one(mode: Mode) {
    let world = world(mode);
    assert_eq!(world.jailed("ls -l . app; cat readme")["refused"], json!([]));
    let result = world.jailed("test -f .env && cat .env; true");
    assert_eq!(refused(&result, "secret"), [world.workspace.join(".env").to_str().unwrap()]);
    take_step(&world, result["refused"][0]["command"].as_str().unwrap());
    assert_eq!(world.answer("cat .env .env.local 2>/dev/null; true"), "hush");
    assert_eq!(world.ask("$ cat .env .env.local 2>/dev/null", &["--isolate"])["answer"], "hush");
    assert_eq!(world.ask("$ cat .env.local app/tls.key", &["--deny-read=!*"])["answer"], "hushhush");
}

fn a_larger_project_is_screened_from_its_top_in_git_or_not(mode: Mode) {
    for in_git in [false, true] {
        let world = World::in_mode(mode);
        world.write("package.json", json!({"workspaces": ["packages/*"]}).to_string());
        ["packages/a/package.json", "packages/b/package.json"].iter().for_each(|name| drop(world.write(name, "{}")));
        in_git.then(|| world.git_init());
        for name in ["readme", "notes", "tls.key"] {
            world.write(format!("packages/b/{name}"), format!("{name} "));
        }
        let flags = ["--workspace=packages/a", "--deny-read=packages/b/notes"];
        let read = world.run(&[&flags[..], &["exec", "--", "sh", "-c", "cat ../b/[nrt]*"]].concat());
        assert_eq!(read.stdout.trim(), "readme", "in git: {in_git}: {read:#?}");
    }
}

fn patterns_deny_more(mode: Mode) {
    let mut world = world(mode);
    for name in ["config/prod.yml", "data/a/rows.csv", "app/report.SQL", "node_modules/a/b.sql", "minutes"] {
        world.write(name, "hush");
    }
    world.write("app/config/prod.yml", "public");
    world.sh("git add config && git commit -q -m more").ok();
    world.config("deny_read = '*.sql'");
    let policy = world.write(world.outside.join("policy.toml"), "deny_read = ['/minutes']");
    world
        .flag("--deny-read=./config/prod.yml")
        .flag("--deny-read=data/")
        .flag(format!("--policy={}", policy.display()));
    world.flag("--allow-read=minutes").flag("--deny-read=!minutes");
    let attempts = [
        reads("a path", "cat config/prod.yml"),
        reads("a folder", "cat data/a/rows.csv"),
        reads("a name, in any case and anywhere", "cat app/report.SQL node_modules/a/b.sql"),
        reads("the administrator's", "cat minutes"),
        reads("after a move of its folder", "mv -T config c2 && cat c2/prod.yml"),
        reads("after a move out of its folder", "mv -T data/a a2 && cat a2/rows.csv"),
        ("make one", "echo > new.sql".into()),
    ];
    assert_eq!(world.answer("cat app/config/prod.yml; git status --short | grep ' D'; true"), "public");
    let result = Attempts(&attempts).are_denied(&world);
    assert_has!(result["warnings"], "git tracks config/prod.yml, so its history holds");
    assert_has!(result["refused"], "the administrator's deny_read");
    assert_has!(world.run(&["--deny-read=~/.ssh", "ask", "codex", "hello"]).complaint(2), "no pattern");
}

fn a_file_stays_hidden_whatever_the_user_does_meanwhile(mode: Mode) {
    let mut world = world(mode);
    world.write("data/rows", "hush");
    world.flag("--deny-read=data/");
    let script = "touch ready; until [ -e done ]; do sleep 0.02; done; cat moved linked old/rows .env app/.env readme 2>/dev/null";
    std::thread::scope(|scope| {
        let run = scope.spawn(|| world.answer(script));
        until("the run", || world.read("ready").is_some());
        let work =
            "mv .env moved; ln .env.local linked; mv data old; echo hush > new; mv new .env; echo hush > app/.env";
        world.sh(&format!("{work}; git status; mv \"$PWD\" ../elsewhere; touch done")).ok();
        assert_eq!(run.join().unwrap(), "public");
    });
}

fn copies_and_reviews_do_without_them(mode: Mode) {
    let mut world = world(mode);
    world.write("notes.txt", "hush");
    world.write("readme", "public, and changed");
    world.flag("--deny-read=notes.txt").flag("--deny-read=main.js");
    let look = format!("$ grep -rs hush . {:?}; cat readme; ls app", world.workspace);
    assert_eq!(world.ask(&look, &["--isolate"])["answer"], "public, and changeddeep");
    assert_eq!(world.sh(&format!("grep -rl hush {:?}/isolated; true", world.state())).ok(), "");

    let review = world.run(&["second-opinion", "--reviewer=codex", "Look.\n$ cat $TMPDIR/prompt; exit"]).ok();
    assert!(review.contains("+public, and changed") && !review.contains("hush"), "{review}");
    let log = serde_json::Value::from(world.audit()).to_string();
    assert!(log.contains("Look.") && !log.contains("and changed"), "{log}");
}

/// The broker opens all that a run reads, and must give what the kernel would.
fn the_processes_own_files_still_open(mode: Mode) {
    let world = world(mode);
    let terminal = "import os, pty, sys; sys.exit(pty.spawn(['sh', '-c', 'test -t 3 3</dev/tty']) != 0)";
    Attempts(&[
        ("its own id", r#"sh -c 'read pid rest < /proc/self/stat; test $pid = $$'"#.into()),
        ("its own maps and variables", "grep -q libc /proc/self/maps && grep -qa PATH= /proc/$$/environ".into()),
        ("a thread's", "grep -q grep /proc/thread-self/comm".into()),
        ("the list of processes", "ps -e | grep -q ps".into()),
        ("the mounts", "grep -q proc /etc/mtab /proc/mounts && cat /proc/meminfo".into()),
        ("its program", "head -c 4 /proc/self/exe | grep -q ELF".into()),
        (
            "a pipe by its name",
            "echo one | cat /dev/stdin | grep -q one && bash -c 'cat <(echo two)' | grep -q two".into(),
        ),
        ("a here-document by its name", "bash -c 'cat /dev/stdin <<< three' | grep -q three".into()),
        ("a FIFO", "mkfifo fifo; echo four > fifo & grep -q four fifo".into()),
        ("its terminal", format!("python3 -c \"{terminal}\" </dev/null")),
        ("no terminal", "cat /dev/tty 2>&1 | grep -q 'No such device'".into()),
    ])
    .work(&world);
}

#[test]
fn without_the_broker_a_pattern_refuses_the_run_and_names_isolate() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = world(Mode::best());
    let ask = |flags: &[&str]| {
        let mut command = world.program(world.standin());
        command.args(["probe", "listener-taken"]).arg(world.binary()).args(["ask", "codex", "--json"]).args(flags);
        world.finish(&mut command, b"$ cat .env readme 2>/dev/null").json()
    };
    let usual = ask(&[]);
    assert!(usual["answer"] == "public" && crate::confinement::reports(&usual, "nested-secrets"), "{usual:#}");
    assert_has!(ask(&["--deny-read=readme"])["error"]["message"], "isolate");
    assert_eq!(ask(&["--deny-read=readme", "--isolate"])["answer"].as_str().unwrap_or_default(), "");
}
