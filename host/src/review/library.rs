//! Where reviews are kept, and reading them back. A caller reaches only the reviews of its own workspaces.

use super::forum::{CONTEXT, Folder};
use super::page::{MOST_BYTES, Page};
use super::steps::Step;
use super::{FORUM, SECOND_OPINION, ia_folder};
use bridge_base::failure::{AtPath, Result, denied, invalid};
use bridge_base::{files, paths, text};
use bridge_engine::Engine;
use serde::Serialize;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const STAMP: &str = "%Y%m%d-%H%M%S";
const STAMP_LENGTH: usize = "20260101-120000-".len();
const OPINION_ENDING: &str = "-second-opinion.md";
const FRONT_MATTER_BYTES: u64 = 16 << 10;

pub fn opinions(root: &Path) -> PathBuf {
    root.join("opinions")
}

pub fn sessions(root: &Path) -> PathBuf {
    root.join("sessions")
}

/// Makes `STAMP-name` in `folder` with `make`. If that name is taken, the stamp moves on by a second.
pub(super) fn make_stamped(folder: &Path, name: &str, make: impl Fn(&Path) -> io::Result<()>) -> Result<PathBuf> {
    files::private_dir(folder).storing(folder)?;
    let mut time = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
    loop {
        let path = folder.join(format!("{}-{name}", time.strftime(STAMP)));
        match make(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => time += std::time::Duration::from_secs(1),
            made => return made.map(|()| path).storing(folder),
        }
    }
}

/// The workspace's part of a review's name. It is cut so that the whole name fits in 255 bytes.
pub(super) fn repository_name(workspace: &Path) -> String {
    let name = workspace.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, "_");
    name[..name.floor_char_boundary(150)].into()
}

pub(super) fn opinion_name(workspace: &Path, reviewer: &str) -> String {
    format!("{}-{}{OPINION_ENDING}", repository_name(workspace), reviewer.replace('/', "_"))
}

/// Whether a path, from the folder that reviews are made in, starts with a stamp.
pub(super) fn is_in_a_review(below: &Path) -> bool {
    let stamp = below.to_str().and_then(|path| path.get(..STAMP_LENGTH - 1));
    stamp.is_some_and(|stamp| jiff::civil::DateTime::strptime(STAMP, stamp).is_ok())
}

/// A review's name without its stamp.
pub(super) fn subject(review: &Path) -> &str {
    review.file_name().and_then(|name| name.to_str()?.get(STAMP_LENGTH..)).unwrap_or_default()
}

/// A folder that a caller names must lie below the review folder, whose top holds ia-bridge-mcp's config.
pub fn inside(asked: &str, base: &Path, root: &Path, home: &Path) -> Result<PathBuf> {
    let path = paths::resolve(&paths::expand(asked.as_ref(), home, base));
    if path.starts_with(root) && path != root && !path.starts_with(root.join("config.json")) {
        return Ok(path);
    }
    Err(denied(format!(
        "{} is not in a folder below {}; the operator can move that with the config key review.folder.",
        text::one_line(asked, 200),
        root.display()
    )))
}

pub(super) fn files_in(folder: &Path) -> Result<Vec<String>> {
    let entries = files::entries(folder).storing(folder)?.into_iter();
    let plain = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let mut names: Vec<_> = plain.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

#[derive(Serialize)]
pub struct Review {
    pub review: String,
    pub kind: &'static str,
    pub path: PathBuf,
    pub complete: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

impl Review {
    /// None if there is no review at `path`, or it cannot be read, or is another workspace's.
    pub fn at(path: &Path, engine: &Engine) -> Option<Self> {
        let (review, is_forum) = (path.file_name()?.to_str()?.to_owned(), path.is_dir());
        let first =
            if is_forum { path.join(CONTEXT) } else { review.ends_with(OPINION_ENDING).then(|| path.into())? };
        let mut head = Vec::new();
        files::private().read(true).open(first).ok()?.take(FRONT_MATTER_BYTES).read_to_end(&mut head).ok()?;
        let page = Page::parse(&String::from_utf8_lossy(&head));
        let reviewer = page.get("agent-id").filter(|_| !is_forum);
        let name =
            |root: &Path| reviewer.map_or_else(|| repository_name(root), |reviewer| opinion_name(root, reviewer));
        let seen = match (recorded_workspace(path, &page), &engine.runs.roots) {
            (Some(workspace), _) => engine.runs.sees(&workspace),
            (None, Some(roots)) => roots.iter().any(|root| name(root) == subject(path)),
            (None, None) => true,
        };
        seen.then_some(Self {
            kind: if is_forum { FORUM } else { SECOND_OPINION },
            complete: !is_forum || matches!(Folder(path.into()).reply(Step::Synthesis), Ok(Some(_))),
            files: if is_forum { files_in(path).ok()? } else { Vec::new() },
            path: path.into(),
            review,
        })
    }

    /// Finds a review by its name in `review_list`, or by its path.
    pub fn find(asked: &str, root: &Path, engine: &Engine) -> Result<Self> {
        let base = if asked.ends_with(OPINION_ENDING) { opinions(root) } else { sessions(root) };
        Self::at(&inside(asked, &base, root, engine.host.home())?, engine).ok_or_else(|| {
            invalid(format!("There is no review {} here; it may be another workspace's.", text::one_line(asked, 200)))
        })
    }

    /// Reads a file of the review. If `file` is None, reads a forum's verdict or the second opinion itself.
    pub fn read(&self, file: Option<&str>, root: &Path) -> Result<(PathBuf, String)> {
        let path = match file.or((self.kind == FORUM).then_some(Step::Synthesis.reply_file())) {
            Some(name) if self.files.iter().any(|known| known == name) => self.path.join(name),
            Some(name) if name != self.review => {
                let (name, known) = (text::one_line(name, 100), text::listed(&self.files));
                return Err(invalid(format!("{} has no file `{name}`; its files are: {known}.", self.review)));
            }
            _ => self.path.clone(),
        };
        // cap-std resolves the path again beneath the review folder, in case a link appeared meanwhile.
        let opened = cap_std::fs::Dir::open_ambient_dir(root, cap_std::ambient_authority());
        let opened = opened.and_then(|folder| folder.open(path.strip_prefix(root).unwrap_or(&path)));
        let bytes = opened.and_then(|file| files::read_at_most(file, MOST_BYTES)).storing(&path)?;
        Ok((path, String::from_utf8_lossy(&bytes).into()))
    }
}

/// The workspace that a review records. If there is none, a review of ia-bridge-mcp's can be matched only by the name
/// of its repository.
pub(super) fn recorded_workspace(review: &Path, first_page: &Page) -> Option<PathBuf> {
    let ours = first_page.get("workspace").filter(|_| first_page.is_ours()).map(PathBuf::from);
    ours.or_else(|| ia_folder::workspace(&first_page.body, subject(review))).map(|path| paths::resolve(&path))
}

/// Newest first.
pub fn list(folders: &[PathBuf], limit: usize, engine: &Engine) -> Result<Vec<Review>> {
    let mut names = Vec::new();
    for folder in folders {
        names.extend(files_in(folder)?.into_iter().map(|name| (name, folder)));
    }
    names.sort();
    Ok(names.iter().rev().filter_map(|(name, folder)| Review::at(&folder.join(name), engine)).take(limit).collect())
}
