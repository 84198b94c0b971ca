//! The host's own git calls. An agent wrote the tree, so git runs confined and on a git folder of the host's. It reads
//! no config, hook, filter, monitor or diff driver of the repository's or the user's.

use super::excludes;
use bridge_base::failure::{AtPath, Kind, Result};
use bridge_base::files;
use bridge_base::outcome::Change;
use bridge_exec::{Captured, Host, Work};
use bridge_policy::git::Repository;
use bridge_policy::{Program, Reach, Request, Subject, program};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

const TIME_LIMIT: Duration = Duration::from_secs(300);

const SWITCHES: [&str; 5] =
    ["core.fsmonitor=false", "core.hooksPath=/dev/null", "core.quotePath=false", "gc.auto=0", "maintenance.auto=false"];

#[derive(Clone)]
pub struct Git {
    host: Host,
    reach: Arc<Reach>,
    variables: Vec<(OsString, OsString)>,
    scratch: Arc<tempfile::TempDir>,
}

/// What one series of calls works on.
pub struct Scope<'a> {
    /// A folder made by [`init`].
    pub git_dir: &'a Path,
    /// The top of the work tree.
    pub root: &'a Path,
    /// The folder in which git starts. git can open no other part of the work tree.
    pub folder: &'a Path,
}

impl Git {
    pub fn new(scope: &Scope<'_>, host: &Host) -> Result<Self> {
        let path = program::find_tool("git", Some(scope.folder), &host.policy)
            .ok_or_else(|| Kind::CliMissing.because("There is no `git` on PATH; install it."))?;
        let (program, scratch) = (&Program::at(path), host.scratch()?);
        let subject = Subject::Git { folder: scope.folder, git_dir: scope.git_dir };
        let reach = host.policy.authorize(Request { subject, program, tmp: scratch.path() })?;
        let places = [("GIT_DIR", scope.git_dir.into()), ("GIT_WORK_TREE", scope.root.into())];
        let fixed = [
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("LC_ALL", "C"),
        ];
        let variables = places.into_iter().chain(fixed.map(|(name, value)| (name, value.into())));
        let variables = variables.map(|(name, value)| (name.into(), value)).collect();
        Ok(Self { host: host.clone(), reach: Arc::new(reach), variables, scratch: Arc::new(scratch) })
    }

    /// The same git with an empty index, so that every file counts as untracked.
    pub fn without_index(&self) -> Self {
        let mut git = self.clone();
        git.variables.push(("GIT_INDEX_FILE".into(), self.scratch.path().join("no-index").into()));
        git
    }

    pub fn attempt(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Captured> {
        let switches = SWITCHES.into_iter().flat_map(|switch| ["-c".into(), switch.into()]);
        let arguments = Vec::from_iter(switches.chain(arguments.iter().map(|argument| argument.as_ref().to_owned())));
        let work = Work::Own { arguments: &arguments, variables: &self.variables };
        Ok(bridge_exec::capture(&self.reach, work, input, TIME_LIMIT, &self.host)?)
    }

    pub fn run(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let done = self.attempt(arguments, input)?;
        let command = arguments.first().map(|first| first.as_ref().to_string_lossy()).unwrap_or_default();
        if done.succeeded() {
            Ok(done.stdout)
        } else {
            Err(Kind::Interrupted.because(format!("git {command} failed: {}.", done.complaint())))
        }
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, b"")?).trim_end().to_owned())
    }

    /// Whether the repository around the workspace ignores the whole workspace. git must start in the workspace.
    pub fn ignores(&self, workspace: &Path, repository: Option<&Repository>) -> Result<bool> {
        let around = repository.is_some_and(|it| it.root != workspace);
        Ok(around && self.attempt(&["check-ignore", "-q", "."], b"")?.succeeded())
    }

    /// Stages every file in the scope's folder. Returns git's error text if git skipped a file that it could not read.
    pub fn add_all(&self) -> Result<Option<String>> {
        let added = self.attempt(&["add", "--all", "--ignore-errors", "."], b"")?;
        match added.exit.code {
            Some(0) => Ok(None),
            Some(1) => Ok(Some(added.complaint())),
            _ => Err(Kind::Interrupted.because(format!("git add failed: {}.", added.complaint()))),
        }
    }

    /// Runs a diff whose arguments include `-z --name-status --no-renames`, and parses its output.
    pub fn changes(&self, arguments: &[&str]) -> Result<Vec<(PathBuf, Change)>> {
        let change = |status: &Path| match status.to_str() {
            Some("A") => Change::Added,
            Some("D") => Change::Deleted,
            _ => Change::Modified,
        };
        Ok(self.list(arguments)?.as_chunks().0.iter().map(|[status, path]| (path.clone(), change(status))).collect())
    }

    /// Runs a command whose arguments include `-z`, and splits its output into paths.
    pub fn list(&self, arguments: &[&str]) -> Result<Vec<PathBuf>> {
        let output = self.run(arguments, b"")?;
        Ok(output.split(|byte| *byte == 0).filter(|it| !it.is_empty()).map(|it| OsStr::from_bytes(it).into()).collect())
    }
}

pub fn nul_separated<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

/// Whether git has listed a folder without entering it, which git marks with a final slash.
pub fn is_folder_entry(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Makes an empty git folder that ignores `excludes`.
pub fn init(git_dir: &Path, excludes: &str) -> Result<()> {
    let make = || {
        ["objects", "refs", "info"].iter().try_for_each(|name| files::private_dir(&git_dir.join(name)))?;
        fs::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?;
        fs::write(
            git_dir.join("config"),
            "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n",
        )?;
        fs::write(git_dir.join("info/exclude"), excludes)
    };
    make().storing(git_dir)
}

/// A git that sees the user's work tree through a copy of their index. The index saves hashing unchanged files, and
/// lists the files that are tracked though they are ignored.
pub fn view(git_dir: &Path, workspace: &Path, repository: Option<&Repository>, host: &Host) -> Result<Git> {
    let root = repository.map_or(workspace, |it| &it.root);
    let fresh = !git_dir.exists();
    if fresh {
        init(git_dir, &excludes::reaching(root, repository, &host.policy.places))?;
    }
    let git = Git::new(&Scope { git_dir, root, folder: workspace }, host)?;
    if let Some(repository) = repository.filter(|_| fresh) {
        // A split or sparse index, or one with another hash function, cannot be read without its repository.
        let index = git_dir.join("index");
        if copy_index(&repository.git_dir.join("index"), &index).is_err()
            || !git.attempt(&["ls-files", "--", ".git"], b"")?.succeeded()
        {
            let _ = fs::remove_file(index);
        }
    }
    Ok(git)
}

/// The copy keeps the index's modification time, which git uses to find the entries that are too recent to trust.
pub fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = files::private().read(true).open(from)?;
    let found = source.metadata()?;
    let mut copy = fs::File::create(to)?;
    io::copy(&mut io::Read::take(&mut source, found.len()), &mut copy)?;
    copy.set_modified(found.modified()?)
}
