//! A real CLI in a world of its own, set up for the scripted model.

use super::Model;
use crate::support::{Client, Compiled, Mode, Reply, World, is_offline, tools};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// What each CLI's earlier tests have compiled.
static COMPILED: Mutex<BTreeMap<&str, Compiled>> = Mutex::new(BTreeMap::new());

/// Files and their whole content. A relative path is in the workspace.
pub type Files = Vec<(PathBuf, String)>;

pub struct Cli {
    /// Of the adapter, the executable and the folder in `tests/clis`.
    pub name: &'static str,
    /// Points a cold home at the model.
    pub set_up: fn(&mut World, &Model),
    /// Starts it as its user would, trusting the workspace, for one answer. Stdin gets a prompt.
    pub unconfined: fn(&Rig) -> Command,
    /// Files that make it run a [`Rig::marker`] as it starts. Each entry costs three starts, so
    /// only routes that would shadow one another need entries of their own.
    pub routes: &'static [fn(&Rig) -> Files],
    pub reports_usage: bool,
    /// It attaches a file named as `@path` and cannot be told not to. Its manifest has a caveat that says so.
    pub attaches_mentions: bool,
    /// The size of the long prompt.
    pub long_prompt_bytes: usize,
    /// Well formed, but never seen.
    pub unknown_session: &'static str,
}

impl Cli {
    /// For `..Cli::USUAL`. The first four fields are each CLI's own.
    pub const USUAL: Self = Self {
        name: "",
        set_up: |_, _| (),
        unconfined: |rig| rig.command(&[]),
        routes: &[],
        reports_usage: true,
        attaches_mentions: false,
        long_prompt_bytes: 1 << 20,
        unknown_session: "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000",
    };

    pub fn can_run(&self) -> bool {
        is_offline() && self.program_in(&tools()).is_file()
    }

    fn program_in(&self, tools: &Path) -> PathBuf {
        let npm = tools.join(self.name).join("node_modules/.bin").join(self.name);
        if npm.exists() { npm } else { tools.join(self.name).join("bin").join(self.name) }
    }
}

pub struct Rig {
    pub cli: &'static Cli,
    pub world: World,
    pub model: Model,
    /// The CLI's executable. Its folder and node's are on the world's PATH.
    pub program: PathBuf,
}

impl Rig {
    pub fn new(cli: &'static Cli, mode: Mode) -> Self {
        Self::with_model(cli, mode, Model::start())
    }

    pub fn with_model(cli: &'static Cli, mode: Mode, model: Model) -> Self {
        assert!(is_offline(), "a real CLI must not have a network");
        let mut world = if cli.name == "codex" { World::in_mode(mode) } else { World::cold(mode) };
        COMPILED.lock().unwrap().get(cli.name).into_iter().for_each(|compiled| world.add_compiled(compiled));
        let tools = tools_for(&world, &["node", cli.name]);
        let program = cli.program_in(&tools);
        world.env.remove("CODEX_BRIDGE_ENTRY");
        world
            .set("PATH", format!("{}:{}/node/bin:/usr/bin:/bin", program.parent().unwrap().display(), tools.display()));
        (cli.set_up)(&mut world, &model);
        Self { cli, world, model, program }
    }

    pub fn home(&self, path: &str) -> PathBuf {
        self.world.home.join(path)
    }

    /// The CLI itself, outside the jail.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.program(&self.program);
        command.args(arguments);
        command
    }

    pub fn serve(&self) -> Client {
        self.world.serve(&["--adapter", self.cli.name])
    }

    /// Calls the CLI's tool, and waits for the end.
    pub fn ask(&self, client: &Client, mut arguments: Value) -> Reply {
        arguments["wait_seconds"] = json!(110);
        let reply = client.call(&format!("ask_{}", self.cli.name), arguments);
        assert_ne!(reply.data["status"], "running", "{reply:#?}");
        reply
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        COMPILED.lock().unwrap().entry(self.cli.name).or_default().extend(self.world.compiled());
    }
}

/// The folder of installed tools, or else links to those named: an ordinary user may have no way into the repository.
pub fn tools_for(world: &World, names: &[&str]) -> PathBuf {
    let real = tools().canonicalize().unwrap();
    if world.finish(world.program("/usr/bin/test").arg("-x").arg(real.join("node/bin/node")), b"").code == Some(0) {
        return real;
    }
    // A Python script names its interpreter by its whole path.
    const LINK: &str = r#"
        mkdir -p "$2" && { cp -al "$1/$3" "$2" || { rm -rf "${2:?}/$3" && cp -a "$1/$3" "$2"; }; } &&
        if [ -f "$2/$3/pyvenv.cfg" ]; then sed -i "1,2s|/[^ \"]*/$3/bin/|$2/$3/bin/|" "$2/$3/bin/$3"; fi"#;
    let linked = world.root.join("bin/tools");
    for name in names.iter().filter(|name| !linked.join(name).exists()) {
        world.finish(Command::new("sh").args(["-c", LINK, "sh"]).arg(&real).arg(&linked).arg(name), b"").ok();
    }
    linked
}
