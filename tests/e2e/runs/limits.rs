//! Limits on a run's memory, processes and temporary files. Each script stops by itself a little past a small limit.

use super::*;

in_both_modes!(
    memory_is_limited_for_the_whole_tree,
    memory_that_is_shared_counts_once,
    processes_and_threads_are_limited,
    temporary_files_are_limited_however_they_are_hidden,
);

const MIB: u64 = 1 << 20;

fn limited(mode: Mode, key: &str, value: u64) -> World {
    let world = World::in_mode(mode);
    world.config(&format!("[limits]\n{key} = {value}"));
    world
}

fn python(code: &str) -> String {
    format!("python3 -c 'import ctypes, os, subprocess, threading, time\n{code}'")
}

fn holding(mebibytes: u64, seconds: u64) -> String {
    python(&format!("held = b\"x\" * ({mebibytes} << 20); time.sleep({seconds})"))
}

/// Returns the error's message.
#[track_caller]
fn is_ended(world: &World, script: &str, key: &str, flags: &[&str]) -> String {
    let flags =
        [&["--timeout-ms=60000"][..], if flags.is_empty() { &["--tier=workspace-write"] } else { flags }].concat();
    let result = world.ask(&format!("$ {script}\nsleep 600"), &flags);
    assert_eq!(
        (&result["status"], &result["error"]["kind"]),
        (&json!("failed"), &json!("limit")),
        "{script}: {result:#}"
    );
    assert_has!(result["error"]["message"], format!("limits.{key}"));
    assert_eq!(audited(world, &id_of(&result))[0]["errorKind"], "limit");
    assert_eq!((world.strays(), world.temporary_folders()), (vec![], vec![]));
    result["error"]["message"].to_string()
}

fn memory_is_limited_for_the_whole_tree(mode: Mode) {
    let world = limited(mode, "memory_bytes", 100 * MIB);
    assert_eq!(world.answer(&format!("{}; echo fine", holding(60, 1))), "fine");
    let in_a_file =
        "file = os.memfd_create(\"m\")\nfor _ in range(150): os.write(file, b\"x\" * (1 << 20))\ntime.sleep(600)";
    let without_its_first_thread = "def hold(): time.sleep(0.2); held = b\"x\" * (150 << 20); time.sleep(600)\n\
        threading.Thread(target=hold).start(); ctypes.CDLL(None).pthread_exit(0)";
    for script in [
        holding(150, 600),
        format!("for _ in 1 2 3 4; do (setsid {} &) done", holding(35, 600)),
        python(in_a_file),
        python(without_its_first_thread),
    ] {
        is_ended(&world, &script, "memory_bytes", &[]);
    }
    // At the floor, shared memory lies in the run's temporary folder.
    if mode.namespaces {
        is_ended(&world, "head -c 150M /dev/zero > /dev/shm/held", "memory_bytes", &[]);
        let detached = "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p
for _ in range(5): at = c.shmat(c.shmget(0, 30 << 20, 0o600), None, 0); ctypes.memset(at, 1, 30 << 20); c.shmdt(ctypes.c_void_p(at))";
        is_ended(&world, &python(detached), "memory_bytes", &[]);
    }
    let without_its_tag = format!("prlimit --locks=100 {}", holding(150, 600));
    is_ended(&world, &without_its_tag, "memory_bytes", &["--max-tier=full-access", "--tier=full-access"]);
}

fn memory_that_is_shared_counts_once(mode: Mode) {
    let world = limited(mode, "memory_bytes", 120 * MIB);
    let code = "import mmap; reserved = mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE); held = b\"x\" * (70 << 20)
for _ in range(5): os.fork() or (time.sleep(1), os._exit(0))
for _ in range(5): os.wait()
for _ in range(100): os.waitpid(os.posix_spawn(\"/bin/true\", [\"true\"], {}), 0)
print(\"fine\")";
    let result = world.jailed(&python(code));
    let used = &audited(&world, &id_of(&result))[0]["resources"];
    assert!(result["answer"] == "fine" && used["peakMemoryBytes"].as_u64() < Some(120 * MIB), "{result:#} {used}");
    assert!(used["peakProcesses"].as_u64() >= Some(6), "{used}");
}

/// Many temporary files make the looks at open files rare.
#[test]
fn memory_that_was_given_back_no_longer_counts() {
    let world = limited(Mode::best(), "memory_bytes", 120 * MIB);
    let code = "file = os.memfd_create(\"m\")\nfor _ in range(75): os.write(file, b\"x\" * (1 << 20))
time.sleep(2); os.close(file); held = b\"x\" * (75 << 20); time.sleep(1); print(\"fine\")";
    assert_eq!(world.answer(&format!("cd $TMPDIR; seq 6000 | xargs touch; {}", python(code))), "fine");
}

fn processes_and_threads_are_limited(mode: Mode) {
    let world = limited(mode, "processes", 30);
    assert_eq!(
        world.answer("for _ in $(seq 15); do sleep 1 & done; wait; seq 200 | xargs -n1 true; echo fine"),
        "fine"
    );
    for script in [
        "for _ in $(seq 60); do (setsid sleep 600 &) done".into(),
        "split() { [ $1 = 0 ] || { split $(($1 - 1)) & split $(($1 - 1)) & }; sleep 600; }; split 6".into(),
        python("for _ in range(60): threading.Thread(target=time.sleep, args=[600]).start()"),
    ] {
        is_ended(&world, &script, "processes", &[]);
    }
}

fn temporary_files_are_limited_however_they_are_hidden(mode: Mode) {
    let world = limited(mode, "tmp_bytes", 20 * MIB);
    let within = "mkdir -p $TMPDIR/$(seq -s/ 150); sleep 0.3; head -c 30M /dev/zero > in-workspace; cd $TMPDIR; truncate -s 1G sparse; head -c 12M /dev/zero > a; ln a b; sleep 0.3";
    assert_eq!(world.answer(within), "");
    for script in [
        "mkdir -p $TMPDIR/a/b; for n in 1 2 3; do head -c 10M /dev/zero > $TMPDIR/a/b/$n; done",
        "head -c 30M /dev/zero > /tmp/large",
        "exec 3> $TMPDIR/gone; rm $TMPDIR/gone; head -c 30M /dev/zero >&3",
        "cd $TMPDIR; seq 6000 | xargs touch",
    ] {
        is_ended(&world, script, "tmp_bytes", &[]);
    }
    let quick = world.ask("$ fallocate -l 30M $TMPDIR/large", &[]);
    assert_eq!(quick["error"]["kind"], "limit", "{quick:#}");
}

/// Each run has a disk of its own here, so that no other test's files count.
#[test]
fn by_default_a_run_leaves_half_of_its_temporary_disk_free() {
    require!(is_root(), "root, to mount a small disk");
    for flag in ["--no-namespaces", "--landlock-abi=99"] {
        for before in ["", "mkdir $TMPDIR/unlisted; chmod 300 $TMPDIR/unlisted; TMPDIR=$TMPDIR/unlisted;"] {
            let world = World::in_mode(Mode { root: false, ..Mode::best() });
            let script = format!(
                "$ {before} for n in $(seq 60); do head -c 1M /dev/zero > $TMPDIR/$n || touch full; sleep 0.05; done"
            );
            let mount = "mount -t tmpfs -o size=50m,mode=1777 tmpfs /var/tmp && exec setpriv --reuid 65534 --regid 65534 --clear-groups \"$@\"";
            let mut command = std::process::Command::new("unshare");
            command.args(["-m", "sh", "-c", mount, "sh"]).arg(world.program(world.binary()).get_program());
            command.env_clear().envs(&world.env).current_dir(&world.workspace);
            let result = world
                .finish(command.args([flag, "ask", "codex", "--json", "--tier=workspace-write", &script]), b"")
                .json();
            assert_eq!((&result["error"]["kind"], world.read("full")), (&json!("limit"), None), "{result:#}");
            let cause = if before.is_empty() { "more than its disk had left" } else { "limits.tmp_bytes" };
            assert_has!(result["error"]["message"], cause);
        }
    }
}

#[test]
fn an_administrator_caps_each_and_is_named() {
    let mut world = World::new();
    let limits = |world: &World| world.run(&["policy", "codex", "--json"]).json()["limits"].clone();
    let machine: u64 = world.sh("echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE)))").ok().parse().unwrap();
    assert!((1 << 30..machine).contains(&limits(&world)["memory_bytes"].as_u64().unwrap()), "{}", limits(&world));
    govern(&mut world, "[limits]\nmemory_bytes = 90_000_000\nprocesses = 25\ntmp_bytes = 9_000_000");
    world.config("[limits]\nprocesses = 5000\ntmp_bytes = 8_000_000");
    assert_eq!(limits(&world), json!({"memory_bytes": 90_000_000, "processes": 25, "tmp_bytes": 8_000_000}));
    assert_has!(
        is_ended(&world, "for _ in $(seq 40); do sleep 600 & done", "processes", &[]),
        "admin/policy.toml sets that"
    );
    assert_has!(is_ended(&world, "head -c 9M /dev/zero > $TMPDIR/a", "tmp_bytes", &[]), "raise that in the config");
    for wrong in ["0", "-1", "'2G'"] {
        world.config(&format!("[limits]\nmemory_bytes = {wrong}"));
        assert_has!(world.run(&["ask", "codex", "x"]).complaint(2), "config.toml: line 2");
    }
}

#[test]
fn a_command_and_a_verify_are_limited_too_and_the_work_so_far_can_be_undone() {
    let world = limited(Mode::best(), "processes", 20);
    let many = "echo > made; for _ in $(seq 40); do sleep 600 & done; wait";
    assert_has!(world.run(&["exec", "--", "sh", "-c", many]).complaint(137), "limits.processes");
    world.run(&["runs", "undo", "last"]).ok();
    assert_eq!(world.read("made"), None);
    let verify = &world.ask("$ true", &["--tier=workspace-write", &format!("--verify=sh -c '{many}'")])["verify"];
    assert_eq!(verify["passed"], false);
    assert_has!(verify["output"], "limits.processes");
}
