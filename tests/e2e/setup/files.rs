//! Config files as people save them.

use super::{CODEX, CURSOR, DESKTOP, OURS, machine, put, setup, snapshot, text};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

const GEMINI: &str = ".gemini/settings.json";
const OPENCODE: &str = ".config/opencode/opencode.json";
const HERMES: &str = ".hermes/config.yaml";
const GROK: &str = ".grok/config.toml";

/// In each round every client has one file. Text in «» must come through untouched.
#[rustfmt::skip]
const ROUNDS: &[&[(&str, &str)]] = &[
    &[
        (DESKTOP, "«\u{feff}{\r\n\t\"mcpServers\": {\r\n\t\t\"é\": {\"command\":\"x\"}»\r\n«\t},\r\n\t\"n\": 1.50e3\r\n}\r\n»"),
        (GEMINI, "«// top\n{\n    \"mcpServers\": {\n        // about x\n        \"x\": {\"command\": \"a//b\"}» «/* end */»\n    }\n}"),
        (OPENCODE, "«{\r\n  \"model\": \"m\", // why\r\n»}\r\n"),
        (CODEX, "«\u{feff}# top\r\nmodel = 'm'   # why\r\n\r\n[mcp_servers.x]\r\ncommand = \"x\"\r\n\r\n[tui]\r\n# last = 1\r\n»"),
        (HERMES, "«\u{feff}# top\r\nmcp_servers:\r\n    x: &x\r\n        args:\r\n        - a  # why\r\n»«\r\n# next\r\ny: *x\r\n»"),
        (OURS, "«\u{feff}# top\r\nmax_tier = 'read-only' # why\r\n»«\r\n[review] # roles\r\nreviewer = 'codex'\r\n»"),
    ],
    &[
        (DESKTOP, "{«\"a\":1»}"),
        (CURSOR, "«// nothing yet»\n"),
        (CODEX, "«a = 1\nb = 2\r\nc = \"\"\"\r\n[mcp_servers.bridge-host]\n\"\"\"»"),
        (GROK, "«mcp_servers = { x = { command = 'x' }» } «# inline»\n"),
        (HERMES, "«---\nprompt: |\n  mcp_servers:\n  # text\n1: .inf\n»mcp_servers: {} «# none»\n«z: 2\n»"),
        (OURS, "«review.reviewer = 'codex'»\n«# the end»"),
    ],
    &[
        (DESKTOP, ""),
        (CURSOR, "{\"mcpServers\": null}"),
        (GROK, "«mcp_servers.x.command = 'x'\n»"),
        (CODEX, "«[mcp_servers]\n# none\n»"),
        (HERMES, "«# mcp_servers:\n#   x: 1\nmodel: m»"),
    ],
    &[(HERMES, "{«\"model\": \"m\"»}"), (".claude.json", r#"{«"history": ["cut \ud83d", "C:\\udo"]»}"#)],
];

#[test]
fn all_else_in_a_file_stays_and_uninstall_gives_back_its_bytes() {
    for (round, edited_since) in ROUNDS.iter().flat_map(|round| [(round, false), (round, true)]) {
        let world = machine();
        round.iter().for_each(|(file, content)| drop(put(&world, file, content.replace(['«', '»'], ""))));
        let before = snapshot(&world);
        let check = |has_entry: bool| {
            for (file, content) in *round {
                let now = text(&world, file);
                content.split('«').skip(1).for_each(|kept| assert_has!(now, kept.split('»').next().unwrap()));
                assert_eq!(now.contains(world.root.to_str().unwrap()), has_entry, "{file}: {now}");
                let all_crlf = |text: &str| text.matches("\r\n").count() == text.matches('\n').count();
                assert!(!(content.contains('\n') && all_crlf(content)) || all_crlf(&now), "{file}: {now:?}");
            }
        };
        let words = ["--forum-defaults=codex,codex,codex"];
        setup(&world, &words).ok();
        check(true);
        assert_has!(setup(&world, &words).ok(), "Nothing to change.");
        // After any edit, uninstall has to find its keys instead of going back to the old text.
        for (file, _) in round.iter().filter(|_| edited_since) {
            put(&world, file, text(&world, file) + " ");
        }
        world.run(&["uninstall"]).ok();
        check(false);
        assert!(edited_since || snapshot(&world) == before, "{:#?}", snapshot(&world));
    }
}

#[test]
fn a_file_that_cannot_be_changed_is_named_with_its_line_and_left() {
    let cases: &[(&str, &[u8], &str)] = &[
        (DESKTOP, b"{\n  // no comments here\n}", "line 2: Comments"),
        (DESKTOP, b"{\n  \"a\": 1,\n}", "line 2: Trailing commas"),
        (DESKTOP, b"\xff\xfe{\0}\0", "line 1: it is UTF-16"),
        (CURSOR, b"{\r\n\"a\": 1\r\n\"b\": 2}", "line 2: Expected comma"),
        (CURSOR, b"{\n\n\"mcpServers\": []}", "line 3: mcpServers does not hold keys"),
        (CURSOR, b"{\n\"mcpServers\": {},\n\"mcpServers\": {\"x\": 1}}", "line 2: mcpServers is repeated"),
        (CURSOR, b"[]", "line 1: it does not hold keys"),
        (GEMINI, b"\xef\xbb\xbf{}", "line 1: it starts with a byte order mark"),
        (CODEX, b"a = 1\nb = \n", "line 2: "),
        (CODEX, b"a = 1\n\n# caf\xe9\n", "line 3: it is not UTF-8"),
        (HERMES, b"a: 1\nb: c: d\n", "line 2: "),
        (HERMES, b"a: 1\nmcp_servers: {x: {command: x}}\n", "line 2: mcp_servers is repeated, or written in a form"),
    ];
    for (file, content, cause) in cases {
        let world = machine();
        let path = put(&world, file, content);
        put(&world, GROK, "");
        assert_has!(setup(&world, &[]).complaint(1), format!("{}: {cause}", path.display()));
        assert_eq!(fs::read(path).unwrap(), *content);
        assert_has!(text(&world, GROK), "[mcp_servers.bridge-host]");
    }
}

#[test]
fn links_modes_and_our_own_utf16_stay_and_a_read_only_file_is_refused() {
    let world = machine();
    let real = put(&world, "dotfiles/codex.toml", "model = 'm'\n");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(world.home.join(".codex")).unwrap();
    symlink("../dotfiles/codex.toml", world.home.join(CODEX)).unwrap();
    fs::set_permissions(put(&world, CURSOR, "{}"), fs::Permissions::from_mode(0o444)).unwrap();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let ours = put(&world, OURS, utf16("\u{feff}version = 1\r\n"));
    let before = snapshot(&world);

    assert_has!(setup(&world, &[]).complaint(1), "mcp.json: it is read-only");
    assert_has!(text(&world, "dotfiles/codex.toml"), "[mcp_servers.bridge-host]");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(fs::read(ours).unwrap().starts_with(&utf16("\u{feff}version = 1\r\npath = [")));
    world.run(&["uninstall"]).ok();
    assert_eq!(snapshot(&world), before);
}
