//! Finds a CLI, and the files that it needs in order to start.

use super::workspace::open_to_agents;
use crate::{Error, Places, Policy, Result};
use bridge_base::files;
use bridge_base::paths::{self, Trail};
use bridge_manifest::Manifest;
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

const MOST_HOPS: usize = 6;

/// Programs that run whatever their arguments or input say. Version numbers are ignored.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "ash", "nu", "pwsh", "busybox", "env", "xargs", "find",
    "sudo", "su", "doas", "nohup", "setsid", "nice", "timeout", "time", "watch", "script", "stdbuf", "unshare", "nsenter",
    "node", "nodejs", "deno", "bun", "python", "pypy", "perl", "ruby", "php", "lua", "tclsh", "java", "awk", "gawk", "sed",
    "osascript", "open", "xdg-open", "npm", "npx", "pnpm", "pnpx", "yarn", "bunx", "uv", "uvx", "pip", "pipx", "cargo", "go",
    "make", "git", "ssh", "docker", "podman", "tmux", "screen", "systemd-run", "mise", "asdf", "volta", "bridge-host",
];

/// Where installers put programs. A desktop client starts the host with a PATH that has none of these.
#[rustfmt::skip]
const USUAL_PLACES: &[&str] = &[
    "~/.local/bin", "~/.npm-global/bin", "~/.volta/bin", "~/.asdf/shims", "~/.local/share/mise/shims", "~/.nodenv/shims",
    "~/.local/share/pnpm", "~/.bun/bin", "~/.local/share/fnm/aliases/default/bin",
];

const BARE_PATH: &[&str] = &["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The path as it was found, with links unresolved, since a shim manager picks its tool by this name.
    pub path: PathBuf,
    /// The interpreter and its flags, if the host and not the kernel has to pick one.
    pub interpreter: Option<(PathBuf, Vec<String>)>,
    /// The program, its interpreter and whatever a wrapper script starts.
    pub files: Vec<PathBuf>,
}

impl Program {
    /// `entry` is the operator's path or name for the CLI, in place of the manifest's.
    pub fn resolve(
        manifest: &Manifest,
        entry: Option<&Path>,
        workspace: Option<&Path>,
        places: &Places,
    ) -> Result<Self> {
        let search = Search { places, workspace, others: &places.written() };
        let variable = manifest.variable("ENTRY");
        let missing = |what: String| {
            let how = manifest.install.as_ref().map(|how| format!(" ({how})")).unwrap_or_default();
            Error::CliMissing { what, how, variable: variable.clone() }
        };
        let name = entry.unwrap_or(manifest.program.as_ref());
        let path = match name.is_absolute() {
            true if name.is_file() => name.to_owned(),
            true => return Err(missing(format!("The {} CLI is not at {}", manifest.name, name.display()))),
            false => search.find(name, None).ok_or_else(|| {
                missing(format!(
                    "The {} CLI is missing: there is no `{}` on PATH outside the workspace and the write grants",
                    manifest.name,
                    name.display()
                ))
            })?,
        };
        if entry.is_none() && is_launcher(&manifest.program) {
            return Err(Error::Launcher { program: manifest.program.clone(), variable });
        }

        let mut program = Self { path: path.clone(), interpreter: None, files: Vec::new() };
        if let Some((name, flags)) = interpreter_by_name(&path) {
            let found = search
                .find(name.as_ref(), path.parent())
                .ok_or_else(|| Error::NoInterpreter { program: path.clone(), interpreter: name })?;
            program.interpreter = Some((found, flags));
        } else if !is_executable(&path) {
            return Err(Error::NotExecutable(path));
        }
        program.follow(&path, &search, MOST_HOPS);
        Ok(program)
    }

    /// One of the host's own helpers, which is a single executable.
    pub fn at(path: PathBuf) -> Self {
        Self { files: vec![path.clone()], path, interpreter: None }
    }

    /// The file to execute, and the arguments that come before the plan's.
    pub fn command(&self) -> (PathBuf, Vec<std::ffi::OsString>) {
        match &self.interpreter {
            Some((interpreter, flags)) => {
                (interpreter.clone(), flags.iter().map(Into::into).chain([self.path.clone().into()]).collect())
            }
            None => (self.path.clone(), Vec::new()),
        }
    }

    fn follow(&mut self, file: &Path, search: &Search<'_>, hops: usize) {
        if hops == 0 || self.files.iter().any(|known| known == file) {
            return;
        }
        self.files.push(file.to_owned());
        let interpreter = match interpreter_by_name(file) {
            Some((name, _)) => search.find(name.as_ref(), file.parent()),
            None => shebang(file).and_then(|words| words.first().map(PathBuf::from)),
        };
        let Some(interpreter) = interpreter else { return };
        self.follow(&interpreter, search, hops - 1);
        if interpreter.to_string_lossy().ends_with("sh") && !search.in_workspace(file) {
            for started in started_by_wrapper(file, search) {
                self.follow(&started, search, hops - 1);
            }
        }
    }
}

struct Search<'a> {
    places: &'a Places,
    workspace: Option<&'a Path>,
    others: &'a [PathBuf],
}

impl Search<'_> {
    /// Searches `beside` first, since nvm installs a CLI beside the node that it was installed with.
    fn find(&self, name: &Path, beside: Option<&Path>) -> Option<PathBuf> {
        let home = &self.places.home;
        let usual = USUAL_PLACES.iter().map(|place| paths::expand(place.as_ref(), home, home));
        let folders = beside.filter(|folder| folder.join("../lib/node_modules").is_dir()).map(Path::to_owned);
        let folders = folders
            .into_iter()
            .chain(search_path(self.places))
            .chain(usual)
            .chain(std::iter::once_with(|| self.nvm()).flatten());
        // A link to bridge-host can be named `claude` in order to imitate that CLI, and must not be taken for it.
        let stands_in = |file: &Path| name != "bridge-host" && is_host(file);
        let found = |file: &PathBuf| is_executable(file) && !self.in_workspace(file) && !stands_in(file);
        folders.map(|folder| folder.join(name)).find(found)
    }

    /// The `bin` folders of nvm's node versions, newest first.
    fn nvm(&self) -> Vec<PathBuf> {
        let versions = self.places.env.path("NVM_DIR").unwrap_or(self.places.home.join(".nvm")).join("versions/node");
        // A CLI that is not found here is reported as missing.
        let mut names: Vec<_> = files::entries(&versions).unwrap_or_default().iter().map(|it| it.file_name()).collect();
        names.sort_by_key(|name| -> Vec<u32> {
            name.to_string_lossy().split(['v', '.']).filter_map(|number| number.parse().ok()).collect()
        });
        names.iter().rev().map(|name| versions.join(name).join("bin")).collect()
    }

    fn in_workspace(&self, file: &Path) -> bool {
        let ours = |step: &PathBuf| self.workspace.is_some_and(|workspace| step.starts_with(workspace));
        Trail::of(file).all().iter().any(|step| ours(step) || paths::inside_any(step, self.others))
    }
}

/// The absolute entries of PATH, and the config's `path`. A relative entry would point into the workspace.
///
/// The config's folders come before the system's, whose node may be too old for the CLIs. They come after the folders
/// that a shell has put in front, such as a project's virtual environment.
pub fn search_path(places: &Places) -> Vec<PathBuf> {
    let path = places.env.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
    let mut front: Vec<_> = env::split_paths(&path).filter(|folder| folder.is_absolute()).collect();
    let system = front.iter().position(|folder| BARE_PATH.iter().any(|bare| folder == Path::new(bare)));
    let back = front.split_off(system.unwrap_or(front.len()));
    // A folder with a colon in its name is skipped, since the child's PATH could not be built with it.
    for folder in places.path.iter().filter(|folder| env::join_paths([folder]).is_ok()).chain(&back) {
        if !front.contains(folder) {
            front.push(folder.clone());
        }
    }
    front
}

/// Finds one of the host's own helpers, such as git or tmux. Some run unconfined, so none is taken from a folder that
/// agents can write.
pub fn find_tool(name: &str, workspace: Option<&Path>, policy: &Policy) -> Option<PathBuf> {
    Search { places: &policy.places, workspace, others: &open_to_agents(policy) }.find(name.as_ref(), None)
}

/// The PATH for the host's own helpers, without the folders that agents can write.
pub fn helpers_path(policy: &Policy) -> Vec<PathBuf> {
    let search = Search { places: &policy.places, workspace: None, others: &open_to_agents(policy) };
    search_path(&policy.places).into_iter().filter(|folder| !search.in_workspace(folder)).collect()
}

/// Whether `file` is bridge-host under any name: this very binary, or a link to another installation.
pub fn is_host(file: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |file: &Path| file.metadata().ok().map(|found| (found.dev(), found.ino()));
    let own = env::current_exe().ok().and_then(|own| identity(&own));
    own.is_some() && identity(file) == own || paths::resolve(file).ends_with("bridge-host")
}

pub(crate) fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

fn is_launcher(name: &str) -> bool {
    LAUNCHERS.contains(&name.to_ascii_lowercase().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn shebang(file: &Path) -> Option<Vec<String>> {
    let mut head = Vec::new();
    fs::File::open(file).ok()?.take(512).read_to_end(&mut head).ok()?;
    let line = String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next()?.to_owned();
    Some(line.split_whitespace().map(str::to_owned).collect())
}

/// The interpreter's name and flags, for `#!/usr/bin/env node` and for a bare JavaScript file. The host looks the name
/// up itself, because `env` would silently skip a node that the jail hides and run another.
fn interpreter_by_name(file: &Path) -> Option<(String, Vec<String>)> {
    let Some(words) = shebang(file) else {
        let script = matches!(file.extension()?.to_str()?, "js" | "mjs" | "cjs");
        return script.then(|| ("node".into(), Vec::new()));
    };
    let mut words = words.into_iter().filter(|word| word != "-S");
    words.next().filter(|first| first.ends_with("/env"))?;
    Some((words.next().filter(|name| !name.contains('=') && !name.starts_with('-'))?, words.collect()))
}

/// The programs that a wrapper script names on its `exec` lines.
fn started_by_wrapper(script: &Path, search: &Search<'_>) -> Vec<PathBuf> {
    let (home, folder) = (&search.places.home, script.parent().unwrap_or(script).to_string_lossy());
    let text = files::small_text(script).unwrap_or_default();
    let text = text.replace("$basedir", &folder).replace("${HOME}", "~").replace("$HOME", "~");
    let lines = text.lines().filter_map(|line| line.trim_start().trim_start_matches("'''").strip_prefix("exec"));
    let words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches(['"', '\'']));
    let found = words.filter_map(|word| match word {
        "node" | "python3" => search.find(word.as_ref(), script.parent()),
        _ if word.starts_with(['/', '~']) => Some(paths::expand(word.as_ref(), home, home)),
        _ => None,
    });
    found.filter(|file| is_executable(file) || file.is_file() && interpreter_by_name(file).is_some()).collect()
}
