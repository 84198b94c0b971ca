//! Which of a workspace's files a run may not read. Each is judged when it is asked for, so nothing is searched.

use crate::git::Repository;
use crate::{Error, Policy, Result, is_generated};
use bridge_base::{files, paths};
use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// Hidden unless git tracks them.
#[rustfmt::skip]
const USUAL: &[&str] = &[
    ".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".envrc.*", ".dev.vars", ".dev.vars.*", ".secrets", ".netrc",
    ".pypirc", ".pgpass", ".git-credentials", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.tfstate", "*.tfstate.*", "kubeconfig",
    "credentials.json", "client_secret*.json", "service-account*.json", "secrets.json", "secrets.toml", "secrets.yaml",
    "secrets.yml", "!debug.keystore", "!*example*", "!*sample*", "!*template*", "!*.dist", "!*.tpl", "!*.tmpl", "!*.defaults",
    "!*.schema", "!*.pub", "!*.md", "!*.ts", "!*.js",
];
/// The names that a start looks for at the top, so that those files stay hidden under any other name.
const LOOKED_FOR: [&str; 2] = [".env", ".env.local"];
/// A private key is also known by its content, in a file of such a size.
const KEY_BYTES: std::ops::Range<u64> = 64..32 << 10;
/// In the first line of every kind of armored private key.
pub const PRIVATE_KEY: &str = " PRIVATE KEY";
const LARGEST_INDEX: u64 = 1 << 30;

static USUAL_NAMES: LazyLock<Search> = LazyLock::new(|| Search::from_overrides(USUAL, Default::default()));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    /// It looks like a secret.
    Secret,
    /// `--deny-read`
    Denied,
    /// The administrator's `deny_read`.
    Forbidden,
}

pub struct HiddenFiles {
    /// The folder in which files are judged: the workspace, or the project around it that the run reads too.
    pub top: PathBuf,
    /// The operator's workspace, where patterns start.
    root: PathBuf,
    operator: Search,
    /// One for each administrator, so that none can undo another's.
    admin: Vec<Search>,
    /// The paths that patterns spell out in full.
    named: Vec<PathBuf>,
    /// What the operator has granted by name.
    opened: Vec<PathBuf>,
    home: PathBuf,
    tracked: Mutex<Tracked>,
}

/// What git tracked when it was first asked. A run must not open a file by adding it.
#[derive(Default)]
struct Tracked {
    git_dirs: HashMap<PathBuf, Option<PathBuf>>,
    indexes: HashMap<PathBuf, Option<Arc<gix_index::File>>>,
}

impl Tracked {
    fn git_dir(&mut self, work_tree: &Path) -> Option<PathBuf> {
        let find = || Repository::at(work_tree).map(|it| it.git_dir);
        self.git_dirs.entry(work_tree.into()).or_insert_with(find).clone()
    }

    /// An index that cannot be read tracks nothing, so more stays hidden.
    fn index(&mut self, git_dir: &Path) -> Option<Arc<gix_index::File>> {
        let file = git_dir.join("index");
        let options = gix_index::decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(1 << 28),
            ..Default::default()
        };
        let read = || {
            file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() < LARGEST_INDEX)?;
            let formats = crate::git_config::values(&git_dir.join("config"), "extensions.objectformat");
            let is_newer = formats.iter().any(|it| it == Path::new("sha256"));
            let hash = if is_newer { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 };
            std::panic::catch_unwind(|| gix_index::File::at(&file, hash, true, options).ok()).ok()?.map(Arc::new)
        };
        self.indexes.entry(git_dir.into()).or_insert_with(read).clone()
    }
}

/// Refuses what looks like a pattern and would never match.
pub fn check_pattern(pattern: &str) -> Result<()> {
    let body = pattern.trim().trim_start_matches('!');
    let leaves = body.starts_with("~/") || body.split('/').any(|part| part == "..");
    if leaves || body.is_empty() || body.starts_with('#') || body.contains('\n') {
        return Err(Error::BadPattern(pattern.into()));
    }
    Ok(())
}

/// People write a path as they would in a shell.
fn from_root(pattern: &str, root: &Path) -> String {
    let pattern = pattern.trim();
    let (sign, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
    let whole = root.to_str().and_then(|root| body.strip_prefix(root)).filter(|rest| rest.starts_with('/'));
    format!("{sign}{}", whole.or(body.strip_prefix('.').filter(|rest| rest.starts_with('/'))).unwrap_or(body))
}

/// As in git, the verdict on a folder holds for all that is in it. Returns the outermost match, and whether that denies.
fn matched<'p>(patterns: &Search, path: &'p Path, is_folder: bool) -> Option<(&'p Path, bool)> {
    if patterns.patterns.iter().all(|list| list.patterns.is_empty()) {
        return None;
    }
    let verdict = |it: &'p Path| {
        let (text, is_folder) = (it.as_os_str().as_bytes().into(), is_folder || it != path);
        Some((it, !patterns.pattern_matching_relative_path(text, Some(is_folder), Case::Fold)?.pattern.is_negative()))
    };
    let denied = path.ancestors().filter(|it| !it.as_os_str().is_empty()).filter_map(verdict).filter(|it| it.1).last();
    denied.or_else(|| verdict(path))
}

fn is_private_key(file: File) -> bool {
    let mut bytes = Vec::new();
    if file.take(KEY_BYTES.end).read_to_end(&mut bytes).is_err() {
        return true;
    }
    let text = String::from_utf8_lossy(&bytes);
    let first = text.trim_start_matches(['\u{feff}', ' ', '\r', '\n']);
    let is_pem = ["-----BEGIN ", "Bag Attributes"].iter().any(|it| first.starts_with(it));
    is_pem && text.contains(PRIVATE_KEY) || first.starts_with('{') && text.contains("\"private_key\": \"-----BEGIN ")
}

impl HiddenFiles {
    /// `opened` are the operator's grants, with their links resolved.
    pub fn new(policy: &Policy, root: &Path, top: &Path, opened: impl IntoIterator<Item = PathBuf>) -> Self {
        let lists = [&policy.jail.deny_read].into_iter().chain(policy.ceiling.admin.iter().map(|it| &it.deny_read));
        let lists = Vec::from_iter(lists.map(|list| Vec::from_iter(list.iter().map(|it| from_root(it, root)))));
        let spelled = lists.iter().flatten().filter(|it| !it.contains(['*', '?', '[', '!', '\\']));
        let mut searches = lists.iter().map(|list| Search::from_overrides(list, Default::default()));
        Self {
            named: spelled.map(|it| it.trim_matches('/')).chain(LOOKED_FOR).map(|name| root.join(name)).collect(),
            operator: searches.next().unwrap_or_default(),
            admin: searches.collect(),
            opened: opened.into_iter().filter(|path| path.starts_with(top) && !root.starts_with(path)).collect(),
            top: top.into(),
            root: root.into(),
            home: policy.places.home.clone(),
            tracked: Mutex::default(),
        }
    }

    /// For what the host itself does with a workspace, such as a copy or a review.
    pub fn of_workspace(policy: &Policy, root: &Path, grants: &crate::Grants) -> Self {
        let stored = policy.stored.workspaces.get(root).map(|it| &it.grants);
        let paths = stored.into_iter().chain([grants]).flat_map(|it| it.read.iter().chain(&it.write));
        // A link may be an agent's, so it opens nothing.
        Self::new(policy, root, root, paths.filter(|path| path.parent().is_some() && !path.is_symlink()).cloned())
    }

    pub fn named(&self) -> &[PathBuf] {
        &self.named
    }

    /// Whether the operator or an administrator has given a pattern that hides something.
    pub fn has_patterns(&self) -> bool {
        let mut all = self.admin.iter().chain([&self.operator]).flat_map(|it| &it.patterns).flat_map(|it| &it.patterns);
        all.any(|it| !it.pattern.is_negative())
    }

    fn relative<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        paths::below(path, &self.root).or_else(|| paths::below(path, &self.top))
    }

    /// What the patterns say of an absolute path, whether or not it exists.
    pub fn by_pattern(&self, path: &Path, is_folder: bool) -> Option<Why> {
        let below = self.relative(path)?;
        if self.admin.iter().any(|patterns| matched(patterns, below, is_folder).is_some_and(|(_, denies)| denies)) {
            return Some(Why::Forbidden);
        }
        let (denied, _) = matched(&self.operator, below, is_folder).filter(|(_, denies)| *denies)?;
        let opens =
            |grant: &PathBuf| path.starts_with(grant) && self.relative(grant).is_some_and(|it| it.starts_with(denied));
        (!self.opened.iter().any(opens)).then_some(Why::Denied)
    }

    pub fn is_usual_name(name: &OsStr) -> bool {
        matched(&USUAL_NAMES, name.as_ref(), false).is_some_and(|(_, hides)| hides)
    }

    /// Whether a file at this path would be hidden if it looked like a secret.
    pub fn could_be_secret(&self, path: &Path) -> bool {
        let is_the_projects = |below: &Path| !is_generated(below) && paths::up_to(below, ".git").next().is_none();
        self.relative(path)
            .is_some_and(|below| is_the_projects(below) && matched(&self.operator, below, false).is_none())
            && !self.is_opened(path)
    }

    pub fn is_opened(&self, path: &Path) -> bool {
        paths::inside_any(path, &self.opened)
    }

    /// Judges the regular file at an absolute path. `open` is called if the name does not tell.
    pub fn judge(&self, path: &Path, length: u64, open: impl FnOnce() -> Option<File>) -> Option<Why> {
        let looks_so = || {
            Self::is_usual_name(path.file_name().unwrap_or_default())
                || KEY_BYTES.contains(&length) && open().is_some_and(is_private_key)
        };
        let is_secret = || self.could_be_secret(path) && looks_so() && !self.is_tracked(path);
        self.by_pattern(path, false).or_else(|| is_secret().then_some(Why::Secret))
    }

    /// As [`Self::judge`], for what is at the path now. Only a pattern hides a link or a folder.
    pub fn judge_path(&self, path: &Path) -> Option<Why> {
        match path.symlink_metadata() {
            Ok(found) if found.is_file() => {
                self.judge(path, found.len(), || files::private().read(true).open(path).ok())
            }
            found => self.by_pattern(path, found.is_ok_and(|it| it.is_dir())),
        }
    }

    fn is_tracked(&self, path: &Path) -> bool {
        let mut tracked = self.tracked.lock().unwrap_or_else(PoisonError::into_inner);
        let mut folders = path.ancestors().skip(1).take_while(|folder| !self.home.starts_with(folder));
        folders.any(|folder| {
            let (index, below) = (tracked.git_dir(folder).and_then(|it| tracked.index(&it)), path.strip_prefix(folder));
            index
                .zip(below.ok())
                .is_some_and(|(it, below)| it.entry_range(below.as_os_str().as_bytes().into()).is_some())
        })
    }

    /// Call this before the run changes `path`, so that what git tracks is known as it was before.
    pub fn before_change(&self, path: &Path) {
        let tracked = || self.tracked.lock().unwrap_or_else(PoisonError::into_inner);
        for dot_git in paths::up_to(path, ".git") {
            let mut tracked = tracked();
            dot_git.parent().and_then(|folder| tracked.git_dir(folder)).and_then(|git_dir| tracked.index(&git_dir));
        }
        if let Some(folder) = path.parent().filter(|_| path.ends_with("index")) {
            tracked().index(folder);
        }
    }

    /// The files that a pattern hides and git's history still holds.
    pub fn in_history(&self) -> Vec<PathBuf> {
        let Some(repository) = self.has_patterns().then(|| Repository::around(&self.root, &self.home)).flatten() else {
            return Vec::new();
        };
        let index = self.tracked.lock().unwrap_or_else(PoisonError::into_inner).index(&repository.git_dir);
        let names = index.iter().flat_map(|index| index.entries().iter().map(move |entry| entry.path(index)));
        let all = names.map(|name| repository.root.join(OsStr::from_bytes(name)));
        all.filter(|path| self.by_pattern(path, false).is_some())
            .filter_map(|it| Some(self.relative(&it)?.into()))
            .collect()
    }
}
