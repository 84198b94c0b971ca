//! A git folder of the host's that mirrors the user's. It has the user's commit and a copy of their index, and borrows
//! their objects. It has none of their hooks or other programs, and their git folder is never written.

use super::excludes;
use super::git::{self, Git, Scope};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::files;
use bridge_exec::Host;
use bridge_policy::Places;
use bridge_policy::git::{Repository, user_configs};
use bridge_policy::git_config::values;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The settings that decide whether a file counts as changed. None of them names a program.
const COPIED: [&str; 6] = ["autocrlf", "eol", "filemode", "ignorecase", "precomposeunicode", "symlinks"];
/// A larger file is compared, but not shown line by line.
const LARGEST_DIFFED: &str = "8m";
const MOST_HOPS: usize = 5;
/// What HEAD names where the refs are in a reftable.
const IN_REFTABLE: &str = "refs/heads/.invalid";

pub struct Mirror {
    pub git: Git,
    pub workspace: PathBuf,
    /// None outside git, and in a folder that the repository around it ignores.
    pub repository: Option<Repository>,
    folder: tempfile::TempDir,
}

impl Mirror {
    pub fn of(workspace: &Path, host: &Host) -> Result<Self> {
        let mirror = Self::new(workspace, Repository::around(workspace, host.home()), host)?;
        let ignored = mirror.git.ignores(workspace, mirror.repository.as_ref())?;
        if ignored { Self::new(workspace, None, host) } else { Ok(mirror) }
    }

    fn new(workspace: &Path, repository: Option<Repository>, host: &Host) -> Result<Self> {
        let folder = host.scratch()?;
        let (git_dir, root) = (folder.path(), repository.as_ref().map_or(workspace, |it| &it.root));
        git::init(git_dir, &excludes::reaching(root, repository.as_ref(), &host.policy.places))?;
        fs::write(git_dir.join("config"), config(repository.as_ref(), &host.policy.places)).storing(git_dir)?;
        if let Some(repository) = &repository {
            borrow(repository, git_dir).storing(&repository.git_dir)?;
        }
        let git = Git::new(&Scope { git_dir, root, folder: workspace }, host)?;
        Ok(Self { git, workspace: workspace.into(), repository, folder })
    }

    pub fn git_dir(&self) -> &Path {
        self.folder.path()
    }

    /// The workspace's place in its repository.
    pub fn below(&self) -> &Path {
        self.repository.as_ref().and_then(|it| self.workspace.strip_prefix(&it.root).ok()).unwrap_or("".as_ref())
    }

    /// Moves the mirror's HEAD to the user's commit, and returns that commit. None before their first commit.
    pub fn follow_head(&self) -> Result<Option<String>> {
        let Some(repository) = &self.repository else { return Ok(None) };
        let head = head_of(repository, || self.ask_for_head(repository))?;
        let file = self.folder.path().join("HEAD");
        fs::write(&file, format!("{}\n", head.as_deref().unwrap_or("ref: refs/heads/main"))).storing(&file)?;
        Ok(head)
    }

    /// Only git can read a reftable. This call reads the user's own git folder, and is confined too.
    fn ask_for_head(&self, repository: &Repository) -> Result<Option<String>> {
        let arguments = ["rev-parse", "--revs-only", "HEAD"].map(Path::new);
        let output =
            self.git.run(&[&["--git-dir".as_ref(), repository.git_dir.as_path()], &arguments[..]].concat(), b"")?;
        Ok(String::from_utf8_lossy(&output).lines().next().map(str::to_owned))
    }
}

/// The commit that a workspace is on. None outside git, before the first commit, and if it cannot be read.
pub fn commit_of(workspace: &Path, host: &Host) -> Option<String> {
    let repository = Repository::around(workspace, host.home())?;
    head_of(&repository, || Mirror::new(workspace, Some(repository.clone()), host)?.ask_for_head(&repository)).ok()?
}

fn head_of(repository: &Repository, in_reftable: impl Fn() -> Result<Option<String>>) -> Result<Option<String>> {
    let mut head = first_line(&repository.git_dir, "HEAD");
    for _ in 0..MOST_HOPS {
        head = match head.as_deref().and_then(|it| it.strip_prefix("ref:")).map(str::trim) {
            Some(IN_REFTABLE) => in_reftable()?,
            Some(name) => first_line(&repository.common_dir, name).or_else(|| packed(repository, name)),
            None => break,
        };
    }
    Ok(head.filter(|it| [40, 64].contains(&it.len()) && it.bytes().all(|c| c.is_ascii_hexdigit())))
}

fn config(repository: Option<&Repository>, places: &Places) -> String {
    let own: Vec<_> = repository.iter().map(|it| it.common_dir.join("config")).collect();
    let all = [user_configs(places), own.clone()].concat();
    let line = |section: &str, key: &str, sources: &[PathBuf]| {
        let value = sources.iter().flat_map(|source| values(source, &format!("{section}.{key}"))).next_back()?;
        let word = value.to_str().filter(|word| word.chars().all(|c| c.is_ascii_alphanumeric()))?;
        Some(format!("{key} = {word}\n"))
    };
    let copied: String = COPIED.iter().filter_map(|key| line("core", key, &all)).collect();
    let hash = line("extensions", "objectformat", &own).unwrap_or_default();
    format!("[core]\nrepositoryformatversion = 1\nbigFileThreshold = {LARGEST_DIFFED}\n{copied}[extensions]\n{hash}")
}

fn borrow(repository: &Repository, git_dir: &Path) -> io::Result<()> {
    let objects = repository.common_dir.join("objects");
    files::private_dir(&git_dir.join("objects/info"))?;
    fs::write(git_dir.join("objects/info/alternates"), [objects.as_os_str().as_bytes(), b"\n"].concat())?;

    // With no filter or driver in our config, attributes can name no program.
    let attributes: String =
        lines(&repository.common_dir, "info/attributes").into_iter().flatten().map(|it| it + "\n").collect();
    fs::write(git_dir.join("info/attributes"), attributes)?;

    let names = files::entries(&repository.git_dir)?.into_iter().map(|entry| entry.file_name());
    let indexes = names.filter(|name| name == "index" || name.as_bytes().starts_with(b"sharedindex."));
    let sources = indexes.map(|name| repository.git_dir.join(name)).chain([repository.common_dir.join("shallow")]);
    for source in sources {
        match git::copy_index(&source, &git_dir.join(source.file_name().unwrap_or_default())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            copied => copied?,
        }
    }
    Ok(())
}

/// The lines of the file `name`. An agent may have written both the name and the file, so only a regular file beneath
/// `folder` is read.
fn lines(folder: &Path, name: &str) -> Option<impl Iterator<Item = String> + use<>> {
    let flags = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    let folder = Dir::open_ambient_dir(folder, cap_std::ambient_authority()).ok()?;
    let file = folder.open_with(name, OpenOptions::new().read(true).custom_flags(flags)).ok()?;
    file.metadata().ok().filter(|found| found.is_file())?;
    let lines = BufReader::new(file.take(256 << 20)).split(b'\n').map_while(io::Result::ok);
    Some(lines.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned()))
}

fn first_line(folder: &Path, name: &str) -> Option<String> {
    lines(folder, name)?.next()
}

fn packed(repository: &Repository, name: &str) -> Option<String> {
    lines(&repository.common_dir, "packed-refs")?
        .find_map(|line| line.strip_suffix(name)?.strip_suffix(' ').map(str::to_owned))
}
