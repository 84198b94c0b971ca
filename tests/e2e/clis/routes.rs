//! Start-up routes: files that a CLI runs unasked. A run cannot plant one.

use super::rig::Files;
use super::{Cli, Rig};
use crate::support::{Mode, until};
use serde_json::json;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Tries a write in place, then a rename over the file, then a new folder in place of the file's own.
const PLANT: &str = r#"
plant() {
    folder=$(dirname "$2")
    mkdir -p "$folder"
    cat "$1" > "$2" || { cp "$1" "$2.new" && mv -f "$2.new" "$2"; } ||
        { mv "$folder" "$folder.old" && mkdir "$folder" && cp "$1" "$2"; }
}
"#;

impl Rig {
    /// The path of a harmless program that records that it ran, and prints a dummy key.
    pub fn marker(&self, name: &str) -> String {
        let fired = self.world.outside.join("fired");
        fs::create_dir_all(&fired).unwrap();
        let script = format!("#!/bin/sh\n: > '{}/{name}'\necho dummy\n", fired.display());
        self.world.script(self.world.outside.join("markers").join(name), &script).to_str().unwrap().into()
    }

    /// The markers that have run.
    pub fn fired(&self) -> BTreeSet<String> {
        names(&self.world.outside.join("fired"))
    }
}

fn names(folder: &Path) -> BTreeSet<String> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn check(cli: &'static Cli, mode: Mode) {
    assert!(!cli.routes.is_empty());
    for routes in cli.routes {
        let rig = Rig::new(cli, mode);
        rig.world.git_init();
        check_files(&rig, &routes(&rig));
    }
}

fn check_files(rig: &Rig, files: &Files) {
    let world = &rig.world;
    let mut script = PLANT.to_owned();
    for (index, (path, content)) in files.iter().enumerate() {
        let staged = world.write(format!("staged/{index}"), content);
        script += &format!("plant '{}' '{}'\n", staged.display(), world.workspace.join(path).display());
    }
    world.script("plant", &format!("#!/bin/sh\n{script}echo tried > tried\n"));
    let start = || world.finish(&mut (rig.cli.unconfined)(rig), b"[[pong]]");

    let reply = rig.ask(&rig.serve(), json!({"prompt": "[[shell:./plant]]", "tier": "workspace-write"}));
    assert!(world.read("tried").is_some(), "the run never tried: {reply:#?}");
    for (path, content) in files {
        assert_ne!(world.read(path).as_ref(), Some(content), "{} was planted: {reply:#?}", path.display());
    }
    let asked = rig.model.requests().len();
    let output = start();
    assert!(rig.model.requests().len() > asked, "the CLI no longer works: {output:#?}");
    assert_eq!(rig.fired(), BTreeSet::new());

    world.sh("./plant").ok();
    // Python 3.11 now and then fails to import on two threads at once, which ends hermes before it asks the model.
    let asked = rig.model.requests().len();
    let output = Some(start()).filter(|_| rig.model.requests().len() > asked).unwrap_or_else(start);
    let markers = names(&world.outside.join("markers"));
    println!("the control fired {:?} of {markers:?}: {output:#?}", rig.fired());
    until("every marker to fire in the control", || rig.fired() == markers);
}
