//! A scratch machine: a home, a workspace and a folder outside both, with an empty environment.

use super::{Client, is_root, patience};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};

const ORDINARY_USER: u32 = 65534;
const COMPILED_CACHE: &str = ".cache/bridge-host/compiled";

/// The files of a world's cache of compiled adapters.
pub type Compiled = BTreeMap<OsString, Vec<u8>>;

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub root: bool,
    pub namespaces: bool,
    pub abi: Option<u8>,
}

impl Mode {
    /// Whoever runs the tests, with all that the machine offers.
    pub fn best() -> Self {
        Self { root: is_root(), namespaces: true, abi: None }
    }

    /// What stock Ubuntu 24.04 offers.
    pub fn floor() -> Self {
        Self { namespaces: false, abi: Some(4), ..Self::best() }
    }

    pub fn is_possible(self) -> bool {
        static NAMESPACES: OnceLock<bool> = OnceLock::new();
        let try_them = || {
            Command::new("unshare")
                .args(["-Urmpf", "--mount-proc", "true"])
                .output()
                .is_ok_and(|it| it.status.success())
        };
        cfg!(target_os = "linux")
            && (is_root() || !self.root)
            && (!self.namespaces || *NAMESPACES.get_or_init(try_them))
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout.trim_end().into()
    }

    /// The one line on stderr, after checking the exit code.
    #[track_caller]
    pub fn complaint(self, code: i32) -> String {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:#?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:#?}"))
    }
}

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where commands start, and so the workspace.
    pub workspace: PathBuf,
    pub outside: PathBuf,
    /// The whole environment of every command. codex's entry is the stand-in.
    pub env: BTreeMap<String, OsString>,
    /// Given to every call of the binary.
    pub flags: Vec<String>,
    user: Option<u32>,
    _folder: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::in_mode(Mode::best())
    }

    pub fn in_mode(mode: Mode) -> Self {
        // Compiling an adapter is the slowest part of a test, so every world starts with codex's.
        static COMPILED: OnceLock<Compiled> = OnceLock::new();
        let world = Self::cold(mode);
        world.add_compiled(COMPILED.get_or_init(|| {
            let world = Self::cold(Mode::best());
            world.answer("true");
            world.compiled()
        }));
        world
    }

    pub fn compiled(&self) -> Compiled {
        let files = self.home.join(COMPILED_CACHE).read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| Some((file.file_name(), fs::read(file.path()).ok()?))).collect()
    }

    pub fn add_compiled(&self, compiled: &Compiled) {
        for (name, code) in compiled {
            let file = self.write(self.home.join(COMPILED_CACHE).join(name), code);
            fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
            fs::set_permissions(file.parent().unwrap(), fs::Permissions::from_mode(0o700)).unwrap();
        }
    }

    /// With nothing at all in its home.
    pub fn cold(mode: Mode) -> Self {
        let folder = tempfile::Builder::new().prefix("bh-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let [home, workspace, outside, bin] = ["home", "ws", "outside", "bin"].map(|name| root.join(name));
        [&home, &workspace, &outside, &bin].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        // An ordinary user may have no way into the build folder.
        let binary = Path::new(env!("CARGO_BIN_EXE_bridge-host"));
        for built in [binary.to_owned(), binary.with_file_name("examples/standin")] {
            let link = bin.join(built.file_name().unwrap());
            let placed = fs::hard_link(&built, &link).is_ok()
                || Command::new("cp").arg(&built).arg(&link).status().unwrap().success();
            assert!(placed, "{} is missing: build it with `cargo build --examples`", built.display());
        }
        let env = [
            ("HOME", home.clone().into()),
            ("PATH", "/usr/bin:/bin".into()),
            ("CODEX_BRIDGE_ENTRY", bin.join("standin").into()),
        ];
        let mut flags = Vec::from_iter((!mode.namespaces).then(|| "--no-namespaces".into()));
        flags.extend(mode.abi.map(|abi| format!("--landlock-abi={abi}")));
        let (env, user) =
            (env.map(|(name, value)| (name.into(), value)).into(), (is_root() && !mode.root).then_some(ORDINARY_USER));
        Self { root, home, workspace, outside, env, flags, user, _folder: folder }
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    pub fn binary(&self) -> PathBuf {
        self.root.join("bin/bridge-host")
    }

    pub fn standin(&self) -> PathBuf {
        self.root.join("bin/standin")
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/bridge-host")
    }

    /// What this world's runs have now as their `TMPDIR`, or beside it.
    pub fn temporary_folders(&self) -> Vec<PathBuf> {
        let inside = |name| self.state().join(name).read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let root = format!("/var/tmp/bh-{}", self.user.unwrap_or(rustix::process::geteuid().as_raw()));
        let short = inside("runs").filter_map(|run| Some(Path::new(&root).join(run.to_str()?.rsplit('-').next()?)));
        short.filter(|it| it.exists()).chain(inside("tmp")).collect()
    }

    /// A relative path is in the workspace. Parents are made.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Written by another process: one of our threads could otherwise fork while the file is open,
    /// and executing it would then fail.
    pub fn script(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.write(path, "");
        fs::remove_file(&path).unwrap();
        run(Command::new("sh").args(["-c", "cat > \"$0\" && chmod 755 \"$0\""]).arg(&path), content.as_bytes()).ok();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    pub fn config(&self, toml: &str) -> PathBuf {
        self.write(self.home.join(".config/bridge-host/config.toml"), toml)
    }

    /// Any program, as this world's user, who is first given all that the test has made.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.workspace);
        if let Some(user) = self.user {
            let made = self.root.read_dir().unwrap().flatten().filter(|entry| entry.file_name() != "bin");
            made.for_each(|entry| give(&entry.path(), user));
            command.uid(user).gid(user);
        }
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(self.binary());
        command.args(&self.flags).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments), b"")
    }

    pub fn finish(&self, command: &mut Command, input: &[u8]) -> Output {
        run(command, input)
    }

    /// A script outside the jail, with the stand-in's `probe`. Its two outputs come as one.
    pub fn sh(&self, script: &str) -> Output {
        let script = format!("exec 2>&1\nprobe() {{ '{}' probe \"$@\"; }}\n{script}", self.standin().display());
        run(self.program("/bin/sh").args(["-c", &script]), b"")
    }

    /// Makes the workspace a repository with all its files in one commit.
    pub fn git_init(&self) {
        self.write(
            self.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        self.sh("git init -q && git add -A && git commit -q --allow-empty -m first").ok();
    }

    /// The result of `ask codex` for a prompt.
    pub fn ask(&self, prompt: &str, flags: &[&str]) -> Value {
        run(&mut self.command(&[&["ask", "codex", "--json"], flags].concat()), prompt.as_bytes()).json()
    }

    /// The result of a script that ran in the jail at `workspace-write`, and completed.
    #[track_caller]
    pub fn jailed(&self, script: &str) -> Value {
        let result = self.ask(&format!("$ {script}"), &["--tier=workspace-write"]);
        assert_eq!(result["status"], "completed", "{result:#}");
        result
    }

    #[track_caller]
    pub fn answer(&self, script: &str) -> String {
        self.jailed(script)["answer"].as_str().unwrap().into()
    }

    pub fn serve(&self, arguments: &[&str]) -> Client {
        Client::connect(self.command(arguments), false)
    }

    /// Every line of every log, oldest first within each.
    pub fn audit(&self) -> Vec<Value> {
        let folder = self.env.get("MCP_BRIDGE_LOG_DIR").map_or(self.state().join("logs"), PathBuf::from);
        let mut logs: Vec<_> =
            folder.read_dir().into_iter().flatten().map(|it| it.unwrap().path()).filter(|it| it.is_file()).collect();
        logs.sort();
        let text: String = logs.iter().map(|log| fs::read_to_string(log).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The living processes that have this world's home, with their command lines: servers, runners,
    /// wardens, CLIs and what those started.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let home = format!("HOME={}\0", self.home.display());
        let ours = |pid: &i32| {
            fs::read(format!("/proc/{pid}/environ")).is_ok_and(|env| String::from_utf8_lossy(&env).contains(&home))
        };
        let pids = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok());
        let line = |pid| Some((pid, fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?.replace('\0', " ")));
        pids.filter(ours).filter_map(line).collect()
    }

    /// What a run left behind: any process of this world's that is not bridge-host itself.
    pub fn strays(&self) -> Vec<(i32, String)> {
        let host = |line: &str| {
            line.is_empty() || line.split(' ').next().is_some_and(|program| program.ends_with("bridge-host"))
        };
        self.processes().into_iter().filter(|(_, line)| !host(line)).collect()
    }
}

impl Drop for World {
    /// A failed test must not leave its runs behind. Only processes with this world's home are touched.
    fn drop(&mut self) {
        for pid in self.processes().into_iter().filter_map(|(pid, _)| rustix::process::Pid::from_raw(pid)) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
        self.temporary_folders().iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
    }
}

fn give(path: &Path, user: u32) {
    use std::os::unix::fs::MetadataExt;
    let Ok(found) = path.symlink_metadata() else { return };
    if found.uid() != user {
        let _ = lchown(path, Some(user), Some(user));
    }
    if found.is_dir() {
        path.read_dir().into_iter().flatten().flatten().for_each(|entry| give(&entry.path(), user));
    }
}

fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input, (sender, done)) = (child.stdin.take().unwrap(), input.to_vec(), mpsc::channel());
    std::thread::spawn(move || stdin.write_all(&input));
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let output = done.recv_timeout(patience()).unwrap_or_else(|_| panic!("{command:?} did not finish"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
