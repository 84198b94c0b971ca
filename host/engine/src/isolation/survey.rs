//! Decides which files of a workspace go into its copy: all that git does not ignore, and installed packages.

use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::tree::{Tree, is_absence};
use bridge_confine::HOST_PREFIX;
use bridge_exec::Host;
use bridge_git::excludes;
use bridge_git::mirror::Mirror;
use bridge_policy::git::Repository;
use bridge_policy::hidden::HiddenFiles;
use bridge_policy::is_generated;
use cap_std::fs::MetadataExt;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Files at or below one of these names are copied even if they are ignored.
#[rustfmt::skip]
const DEPENDENCIES: &[&str] = &[
    "node_modules", "bower_components", ".yarn", ".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", ".venv", "venv",
    "__pypackages__", "vendor", "Pods", ".bundle",
];

/// One folder to copy. It is listed after its parent.
pub struct Folder {
    pub path: PathBuf,
    pub mode: u32,
    pub files: Vec<(OsString, Role)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Source,
    Dependency,
    /// An ignored folder, which is entered for the tracked files in it.
    Ignored,
}

#[derive(Default)]
pub struct Survey {
    pub below: PathBuf,
    /// For the workspace and each repository in it, the ignore rules that come from outside.
    pub rules: Vec<(PathBuf, String)>,
    pub folders: Vec<Folder>,
    pub dependencies: Vec<PathBuf>,
    pub repositories: Vec<(PathBuf, Mirror)>,
    left_out: Vec<PathBuf>,
}

/// What one repository says of its paths, which are relative to the workspace.
#[derive(Default)]
struct Verdicts {
    ignored: HashSet<PathBuf>,
    /// The tracked files, and the folders that they lie in.
    tracked: HashSet<PathBuf>,
}

struct Walk<'a> {
    survey: Survey,
    workspace: &'a Path,
    tree: Tree,
    host: &'a Host,
    hidden: &'a HiddenFiles,
}

impl Survey {
    pub fn of(workspace: &Path, hidden: &HiddenFiles, host: &Host) -> Result<Self> {
        let (mut walk, mirror) = (Walk::begin(workspace, hidden, host)?, Mirror::of(workspace, host)?);
        walk.survey.below = mirror.below().into();
        let verdicts = walk.repository("".as_ref(), mirror)?;
        walk.folder("".as_ref(), Role::Source, &verdicts).map(|()| walk.survey)
    }

    pub fn of_dependency(workspace: &Path, path: &Path, hidden: &HiddenFiles, host: &Host) -> Result<Self> {
        let mut walk = Walk::begin(workspace, hidden, host)?;
        walk.folder(path, Role::Dependency, &Verdicts::default()).map(|()| walk.survey)
    }

    /// The paths that the copy lacks, with build output last.
    pub fn lacking(&self, unreadable: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut all = [self.left_out.clone(), unreadable].concat();
        all.sort_by_cached_key(|path| (is_generated(&path.join("any")), path.clone()));
        all
    }
}

impl<'a> Walk<'a> {
    fn begin(workspace: &'a Path, hidden: &'a HiddenFiles, host: &'a Host) -> Result<Self> {
        Ok(Self { survey: Survey::default(), workspace, tree: Tree::open(workspace).storing(workspace)?, host, hidden })
    }

    fn repository(&mut self, top: &Path, mirror: Mirror) -> Result<Verdicts> {
        let mut verdicts = Verdicts::default();
        for path in mirror.git.list(&["ls-files", "-z"])? {
            let path = top.join(path);
            for folder in path.ancestors() {
                if !verdicts.tracked.insert(folder.into()) {
                    break;
                }
            }
        }
        // With no index, git reads no file's content and names exactly what the rules match.
        let status = ["status", "--porcelain", "-z", "--ignored=matching", "--untracked-files=all", "."];
        for line in mirror.git.without_index().list(&status)? {
            let ignored = line.as_os_str().as_bytes().strip_prefix(b"!! ").map(OsStr::from_bytes).map(Path::new);
            verdicts.ignored.extend(ignored.and_then(|path| Some(top.join(path.strip_prefix(mirror.below()).ok()?))));
        }
        let rules = excludes::reaching(&mirror.workspace, mirror.repository.as_ref(), &self.host.policy.places);
        self.survey.rules.push((top.into(), rules));
        // A nested work tree may belong to a repository elsewhere. No run may read that repository's config, so the
        // work tree gets no `.git` in the copy.
        let own =
            self.survey.repositories.iter().filter_map(|(_, it)| Some(it.repository.as_ref()?.common_dir.as_path()));
        let is_ours = |it: &Repository| own.chain([self.workspace]).any(|folder| it.common_dir.starts_with(folder));
        if mirror.repository.is_some() && top.as_os_str().is_empty() || mirror.repository.as_ref().is_some_and(is_ours)
        {
            self.survey.repositories.push((top.into(), mirror));
        }
        Ok(verdicts)
    }

    /// The folder's mode, and each name in it with whether that is a folder.
    fn list(&self, path: &Path) -> io::Result<(u32, Vec<(OsString, bool)>)> {
        let (folder, mut names) = (self.tree.folder(path)?, Vec::new());
        for entry in folder.entries()? {
            let entry = entry?;
            // Some file systems do not tell the kind in a listing.
            let kind = entry.file_type().ok().filter(|kind| kind.is_file() || kind.is_dir() || kind.is_symlink());
            let is_folder = kind.map_or_else(|| entry.metadata().is_ok_and(|it| it.is_dir()), |kind| kind.is_dir());
            names.push((entry.file_name(), is_folder));
        }
        Ok((folder.dir_metadata()?.mode() & 0o7777, names))
    }

    fn folder(&mut self, path: &Path, role: Role, verdicts: &Verdicts) -> Result<()> {
        let (whole, is_top) = (self.workspace.join(path), path.as_os_str().is_empty());
        let (mode, mut names) = match self.list(path) {
            // The user has removed the folder meanwhile.
            Err(error) if is_absence(&error) && !is_top => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_top => {
                self.survey.left_out.push(path.join(""));
                return Ok(());
            }
            listed => listed.storing(&whole)?,
        };
        let nested = !is_top
            && role != Role::Dependency
            && names.iter().any(|(name, _)| name == ".git")
            && Repository::at(&whole).is_some();
        // A nested repository that git cannot read is treated as an ordinary folder.
        let own = nested.then(|| self.repository(path, Mirror::of(&whole, self.host)?)).and_then(Result::ok);
        let (role, verdicts) = own.as_ref().map_or((role, verdicts), |own| (Role::Source, own));

        let at = self.survey.folders.len();
        self.survey.folders.push(Folder { path: path.into(), mode, files: Vec::new() });
        names.retain(|(name, _)| name != ".git" && !name.as_bytes().starts_with(HOST_PREFIX.as_bytes()));
        for (name, is_folder) in names {
            let inner = path.join(&name);
            let is_hidden = self.is_hidden(&inner, is_folder, role, verdicts);
            match (!is_hidden).then(|| self.role_of(&inner, is_folder, role, verdicts)).flatten() {
                None => self.survey.left_out.push(if is_folder { inner.join("") } else { inner }),
                Some(role) if is_folder => self.folder(&inner, role, verdicts)?,
                Some(role) => self.survey.folders[at].files.push((name, role)),
            }
        }
        Ok(())
    }

    /// A folder is entered in any case, since a grant may open a file in it.
    fn is_hidden(&self, path: &Path, is_folder: bool, around: Role, verdicts: &Verdicts) -> bool {
        let whole = || self.workspace.join(path);
        match around == Role::Dependency || verdicts.tracked.contains(path) {
            _ if is_folder => false,
            true => self.hidden.has_patterns() && self.hidden.by_pattern(&whole(), false).is_some(),
            false => self.hidden.judge_path(&whole()).is_some(),
        }
    }

    /// None for what is left out.
    fn role_of(&mut self, path: &Path, is_folder: bool, around: Role, verdicts: &Verdicts) -> Option<Role> {
        if around == Role::Dependency {
            return Some(around);
        }
        let ignored = around == Role::Ignored || verdicts.ignored.contains(path);
        if verdicts.tracked.contains(path) {
            return Some(if ignored && is_folder { Role::Ignored } else { Role::Source });
        }
        let is_venv = || self.tree.look(&path.join("pyvenv.cfg")).is_ok_and(|found| found.is_some());
        let named =
            |part: &OsStr| DEPENDENCIES.iter().any(|name| part == *name) || part.as_bytes().ends_with(b".egg-info");
        // A `node_modules` or a virtual environment is never source, even if no rule ignores it.
        if is_folder && (path.ends_with("node_modules") || is_venv()) || ignored && path.iter().any(named) {
            self.survey.dependencies.push(path.into());
            return Some(Role::Dependency);
        }
        // An ignored `.gitignore` is still copied, so that a folder that ignores itself does so in the copy too.
        let is_granted = || self.hidden.is_opened(&self.workspace.join(path));
        (!ignored || path.ends_with(".gitignore") || !is_folder && is_granted()).then_some(Role::Source)
    }
}
