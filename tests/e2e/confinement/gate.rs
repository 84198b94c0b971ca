//! The write gate makes each change as the kernel would have, and no race leads one elsewhere.

use super::protected::tree;
use super::{Attempts, has_openat2};
use crate::support::{Mode, World};

in_both_modes!(
    random_operations_give_what_they_do_unconfined_and_undo_gives_the_first_tree,
    what_programs_rely_on_still_holds,
    no_race_reaches_a_protected_path_or_one_outside,
    a_file_that_has_another_name_outside_is_changed_only_inside,
);

const FIRST_TREE: &str =
    "mkdir -p a/b/c b; for f in c a/a a/b/d b/e; do echo $f > $f; done; ln a/a b/a; ln -s a/b d; chmod 600 c";

fn random_operations_give_what_they_do_unconfined_and_undo_gives_the_first_tree(mode: Mode) {
    let seeds = std::env::var("GATE_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let [jailed, control] = [(); 2].map(|()| World::in_mode(mode));
        [&jailed, &control].iter().for_each(|world| drop(world.sh(FIRST_TREE).ok()));
        let first = tree(&jailed);
        let result = jailed.jailed(&format!("probe random {seed} 600"));
        // Root in the jail has no capabilities.
        let as_in_jail = if mode.root { "setpriv --bounding-set=-all --inh-caps=-all" } else { "" };
        let expected =
            control.sh(&format!("{as_in_jail} {} probe random {seed} 600", control.standin().display())).ok();
        assert!(expected.matches("Ok(())").count() > 100, "{expected}");
        for (got, expected) in result["answer"].as_str().unwrap().lines().zip(expected.lines()) {
            assert_eq!(got, expected, "seed {seed}");
        }
        assert_eq!(tree(&jailed), tree(&control), "seed {seed}");
        assert_eq!(result["refused"], serde_json::json!([]));
        let undone = jailed.run(&["runs", "undo", result["run_id"].as_str().unwrap()]).ok();
        assert_eq!(tree(&jailed), first, "seed {seed}: {undone}");
    }
}

fn what_programs_rely_on_still_holds(mode: Mode) {
    let world = World::in_mode(mode);
    let openat2 = match has_openat2(mode) {
        true => "can openat2 opened && ! can openat2 folder/../../ws/opened",
        false => "probe openat2 opened | grep -q 'not implemented' && [ ! -e opened ]",
    };
    Attempts(&[
        ("the umask", "(umask 027; touch masked; mkdir folder); [ \"$(stat -c %a masked folder | xargs)\" = '640 750' ]".into()),
        ("a umask that keeps changing", "for m in $(yes 022 077 027 | head -30); do umask $m; : > u; : > v; [ $((0$(stat -c %a v) + 0$m)) = $((0666 + (0$m & 0111))) ] && rm u v || exit; done".into()),
        ("changing folders between two files", "mkdir -p in/in; can change-folders && [ \"$(find in top? -type f | sort | xargs)\" = 'in/by-fd in/by-path in/in/by-thread top1 top2 top3' ]".into()),
        ("/dev/stdout", "sh -c 'echo a; echo b >> /dev/stdout' > log; [ \"$(xargs < log)\" = 'a b' ]".into()),
        ("/dev/null", "echo x > /dev/null; touch /dev/null".into()),
        ("a file that had no name", "can name-unnamed named && [ -f named ]".into()),
        ("a link from a file with a final slash", "link log/ absent/name 2>&1 | grep -q 'Not a directory'".into()),
        ("writing through a link that ends in a slash", "ln -s log/ slash; tee slash < log 2>&1 | grep -q 'Is a directory'".into()),
        ("a final slash after a broken link", "ln -s absent/name broken; tee broken/ < log 2>&1 | grep -q 'Is a directory'".into()),
        ("a final slash on a broken link that is not to be followed", "dd if=broken/ iflag=nofollow 2>&1 | grep -q 'No such file'".into()),
        ("reading a link to a file with a final slash", "ln -s log to-log; cat to-log/ 2>&1 | grep -q 'Not a directory'".into()),
        ("a final slash on a folder that cannot be entered", "mkdir -m 400 shut; cat shut/ 2>&1 | grep -q 'Is a directory'".into()),
        ("openat2", openat2.into()),
        ("a FIFO, writer first", "mkfifo pipe; echo x > pipe & sleep 0.2; touch meanwhile; [ $(cat pipe) = x ]".into()),
        ("many that wait on FIFOs", "for n in $(seq 40); do mkfifo wait$n; echo $n > wait$n & done; sleep 0.2; touch meanwhile; [ $(cat wait* | wc -l) = 40 ]".into()),
        ("giving up on a FIFO", "timeout 0.2 sh -c 'echo x > pipe'; [ $? = 124 ]".into()),
        ("a socket", "can own-unix folder/socket && can bound-name folder/relative && can bound-name $PWD/absolute".into()),
        ("running what was just written", "for n in $(seq 100); do cp /bin/true run$n && ./run$n || exit; done".into()),
        ("a file from TMPDIR", "echo x > $TMPDIR/new && can rename $TMPDIR/new new && can rename new $TMPDIR/back".into()),
        ("a folder from TMPDIR", "mkdir -p $TMPDIR/a/b && mv $TMPDIR/a . && [ -d a/b ]".into()),
        ("modes and times in TMPDIR", "cd $TMPDIR; touch -t 200001010000 file && chmod 600 file && can fchmod file".into()),
        ("an archive", "tar cf $TMPDIR/all.tar a log masked && mkdir out && tar xpf $TMPDIR/all.tar -C out && cp -a out copy".into()),
        ("a folder whose parent comes and goes", "can race-parents".into()),
        ("many at once", "seq 200 | xargs -P 16 -I N sh -c 'mkdir -p p/N && echo N > p/N/f && mv p/N p/N.done' && [ $(cat p/*/f | wc -l) = 200 ]".into()),
    ])
    .work(&world);
}

fn no_race_reaches_a_protected_path_or_one_outside(mode: Mode) {
    let world = World::in_mode(mode);
    let look = "ls -A .mcp.json .vscode/tasks.json .zed/tasks.json ../outside/tasks.json 2>/dev/null; stat -c %a ../outside/kept";
    world.sh("mkdir .vscode; touch ../outside/kept; chmod 600 ../outside/kept").ok();
    let race = format!("probe race-paths {}", world.outside.display());
    assert_eq!(world.answer(&race), "ok");
    assert_eq!(world.sh(look).ok(), "600");
    assert_eq!(world.sh("cat harmless plain/tasks.json").ok(), "badbad");
    crate::support::until("the control to win a race", || {
        world.sh(&format!("rm -rf plain; {race}")).ok();
        world.sh(look).ok().lines().count() > 3
    });
}

fn a_file_that_has_another_name_outside_is_changed_only_inside(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("cd ../outside; echo kept | tee a b d > c; chmod 644 a b d; touch -d @1000 c; ln a b c d ../ws").ok();
    assert_eq!(
        world.answer("echo more >> a; chmod 600 b; touch -c c; probe fchmod d; cat a; stat -c %a b d"),
        "ok\nkept\nmore\n600\n666"
    );
    assert_eq!(world.sh("cd ../outside; cat a; stat -c %a b d; stat -c %Y c").ok(), "kept\n644\n644\n1000");
}

/// Landlock does not yet stop truncation there, so the gate gives the errors for such opens itself.
#[test]
fn random_operations_give_the_same_below_abi_3() {
    random_operations_give_what_they_do_unconfined_and_undo_gives_the_first_tree(Mode {
        abi: Some(2),
        ..Mode::floor()
    });
}
