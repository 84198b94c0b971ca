//! Listing and reading reviews.

use super::*;

#[test]
fn a_long_review_comes_in_pages_and_a_forum_by_file() {
    let world = world();
    cue(&world, "alder", 0, "yes é | head -n 20000");
    let client = serve(&world);
    let opinion = to_the_end(&client, "second_opinion", json!({"task": "Review."})).ok();
    let folder = folder_of(&to_the_end(&client, "forum", json!({"task": "Decide."})).ok());
    let listed = client.call("review_list", json!({})).ok();
    let named = |kind| listed["reviews"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap().clone();
    let (forum, mut whole, mut offset) = (named("forum"), String::new(), json!(0));
    while !offset.is_null() {
        let page =
            client.call("review_read", json!({"review": named("second-opinion")["review"], "offset": offset})).ok();
        assert!(page["content"].as_str().unwrap().len() <= 32_000);
        (whole, offset) = (whole + page["content"].as_str().unwrap(), page["next_offset"].clone());
    }
    assert_eq!(whole, text(opinion["review"]["path"].as_str().unwrap()));
    let read = |file: Value| client.call("review_read", json!({"review": forum["review"], "file": file}));
    assert_eq!((&forum["complete"], read(json!(null)).text), (&json!(true), text(folder.join(REPLIES[4]))));
    assert_eq!(read(json!(REPLIES[1])).text, text(folder.join(REPLIES[1])));
}

#[test]
fn reading_stays_inside_the_reviews_of_this_workspace() {
    let world = world();
    let secret = world.write(world.outside.join("secret.md"), "hunter2");
    let sessions = world.home.join(".bridge-ai/sessions");
    let ours = format!("---\nworkspace: {}\nformat: 1\n---\nhunter2", world.outside.display());
    for (folder, context) in
        [("20260101-000001-ws", "ours"), ("20260101-000002-other", "hunter2"), ("20260101-000003-ws", &ours)]
    {
        world.write(sessions.join(folder).join("00-shared-context.md"), context);
    }
    world.write(sessions.join("20260101-000005-ws/00-shared-context.md"), "Work root: /another/client/ws\nhunter2");
    world.write(world.outside.join("00-shared-context.md"), "hunter2");
    world.write(world.home.join(".bridge-ai/config.json"), r#"{"note": "hunter2"}"#);
    std::os::unix::fs::symlink(&secret, sessions.join("20260101-000001-ws/link.md")).unwrap();
    std::os::unix::fs::symlink(&world.outside, sessions.join("20260101-000004-ws")).unwrap();

    let (client, compat) = (serve(&world), world.serve(&["--compat=ia-bridge-mcp"]));
    let listed = client.call("review_list", json!({})).ok();
    assert_eq!((listed["reviews"].as_array().unwrap().len(), &listed["reviews"][0]["complete"]), (1, &json!(false)));
    let read = |review: &str, file: &str| {
        let old = compat.call("ia_bridge_read_file", json!({"session_dir": review, "file_name": file})).data;
        (client.call("review_read", json!({"review": review, "file": file})), old)
    };
    let (reply, old) = read("20260101-000001-ws", "00-shared-context.md");
    assert_eq!((reply.text.as_str(), &old["content"]), ("ours", &json!("ours")));
    for (review, file) in [
        ("20260101-000001-ws", "link.md"),
        ("20260101-000001-ws", "../../config.json"),
        ("20260101-000001-ws", secret.to_str().unwrap()),
        ("20260101-000002-other", "00-shared-context.md"),
        ("20260101-000003-ws", "00-shared-context.md"),
        ("20260101-000004-ws", "secret.md"),
        ("20260101-000005-ws", "00-shared-context.md"),
        ("..", "config.json"),
        (world.outside.to_str().unwrap(), "secret.md"),
    ] {
        let (reply, old) = read(review, file);
        assert!(
            reply.is_error && old["ok"] == false && !format!("{reply:?} {old}").contains("hunter2"),
            "{reply:?} {old}"
        );
    }
    assert_has!(client.call("forum", json!({"resume": world.outside})).error("denied"), "is not in a folder below");
}
