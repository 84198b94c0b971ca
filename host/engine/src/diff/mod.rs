//! What a writing run changed, as a stat and a diff to read.

pub(crate) mod sections;
mod sources;

pub(crate) use sources::write_compared;

use crate::Engine;
use bridge_base::failure::{AtPath, Result, invalid};
use bridge_base::{RunId, text};
use bridge_manifest::Tier;
use bridge_policy::hidden::{HiddenFiles, PRIVATE_KEY};
use bridge_policy::{Grants, is_generated};
use bridge_store::Run;
use bridge_store::journal::{self, Stored};
use sections::Section;
use serde::Serialize;
use std::path::{Component, Path, PathBuf};

const MOST_IN_STAT: usize = 100;
/// Past this many, the files of dependencies and build output are shown only if they are asked for by path.
const MOST_GENERATED: usize = 100;

#[derive(Serialize)]
pub struct Diff {
    pub run_id: RunId,
    pub files_changed: usize,
    pub insertions: usize,
    pub deletions: usize,
    /// Only the first page has it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stat: String,
    pub diff: String,
    pub next_offset: Option<usize>,
}

impl Engine {
    /// `paths` are files or folders of the workspace. With none, all is shown.
    pub fn diff(&self, id: &RunId, paths: &[String], offset: usize, limit: usize) -> Result<Diff> {
        let run = self.run(&self.acted_on(id)?)?;
        let wanted = paths.iter().map(|path| relative(path, &run.intent.workspace)).collect::<Result<Vec<_>>>()?;
        let (patch, unshown) = self.patch_of(&run, &wanted)?;
        let mut sections = sections::of(&patch);
        sections.retain(|it| wanted.is_empty() || bridge_base::paths::inside_any(&it.path, &wanted));
        sections.sort_by(|one, other| one.path.cmp(&other.path));

        let workspace = &run.intent.workspace;
        let root = run.intent.root.as_ref().unwrap_or(workspace);
        let hidden = HiddenFiles::of_workspace(&self.host.policy, root, &Grants::default());
        let is_compared = run.intent.isolation.is_none() && self.runs.folder(&run.id).patch().exists();
        let new_is_own = run.intent.tier < Tier::FullAccess && !is_compared;
        let (mut whole, mut stat, mut insertions, mut deletions) = (String::new(), Vec::new(), 0, 0);
        for section in &sections {
            let [added, removed] = [b'+', b'-'].map(|sign| section.lines_with(sign).count());
            (insertions, deletions) = (insertions + added, deletions + removed);
            let counts = if section.is_binary { "no text".into() } else { format!("+{added} -{removed}") };
            stat.push(format!("{} | {counts}", text::cut(&text::path(&section.path).replace('\n', "\\n"), 200)));
            whole += &String::from_utf8_lossy(section.head);
            whole += &match section {
                Section { is_binary: true, .. } => "[binary, too large, or no longer kept]\n".into(),
                _ if shows_a_secret(section, workspace, &hidden, new_is_own) => "[hidden from agents]\n".into(),
                _ => String::from_utf8_lossy(section.hunks),
            };
        }
        let files_changed = sections.len() - sections.windows(2).filter(|pair| pair[0].path == pair[1].path).count();
        let more = stat.split_off(stat.len().min(MOST_IN_STAT)).len();
        stat.extend((more > 0).then(|| format!("and {more} more")));
        stat.extend(
            (unshown > 0).then(|| format!("{unshown} files of dependencies and build output are shown only by path")),
        );
        let (files, place) =
            (if files_changed == 1 { "file" } else { "files" }, if paths.is_empty() { "" } else { " in those paths" });
        stat.push(format!("{files_changed} {files} changed{place}, +{insertions} -{deletions}"));

        let rest = whole
            .get(offset..)
            .ok_or_else(|| invalid(format!("No page starts at offset {offset}; use a next_offset.")))?;
        let page = &rest[..rest.floor_char_boundary(limit)];
        let page = page.rfind('\n').filter(|_| page.len() < rest.len()).map_or(page, |end| &page[..=end]);
        Ok(Diff {
            run_id: run.id,
            files_changed,
            insertions,
            deletions,
            stat: if offset == 0 { stat.join("\n") } else { String::new() },
            diff: page.into(),
            next_offset: (page.len() < rest.len()).then_some(offset + page.len()),
        })
    }

    /// Returns the patch, and how many generated files it lacks.
    pub(crate) fn patch_of(&self, run: &Run, wanted: &[PathBuf]) -> Result<(Vec<u8>, usize)> {
        let (id, file) = (&run.id, self.runs.folder(&run.id).patch());
        let no_diff = |why: &str| Err(invalid(format!("The run {id} has no diff: {why}.")));
        let Some(ending) = crate::view::ending(run) else { return no_diff("it is still active; wait for it first") };
        if run.intent.isolation.is_some() {
            self.copy_of(run)?;
        }
        if file.exists() {
            return Ok((std::fs::read(&file).storing(&file)?, 0));
        }
        let folder = journal::folder_of(&self.host.state, id);
        let journal = run.intent.isolation.is_none().then(|| Stored::read(&folder)).transpose().storing(&folder)?;
        let Some(journal) = journal.flatten() else {
            return match &ending.changed_files {
                Some(files) if files.is_empty() => Ok(Default::default()),
                Some(_) => no_diff("its contents were pruned or never kept, and its result lists the files"),
                None if run.intent.tier == Tier::ReadOnly => no_diff("it could only read"),
                None => no_diff("it never began, or worked unconfined outside a git repository"),
            };
        };
        let mut stretches = journal.stretches();
        stretches.retain(|(path, all)| {
            let is_wanted = wanted.is_empty() || bridge_base::paths::inside_any(path, wanted);
            is_wanted && all.iter().flatten().any(|state| state.is_entry())
        });
        let generated = stretches.iter().filter(|(path, _)| wanted.is_empty() && is_generated(path)).count();
        let unshown = if generated > MOST_GENERATED { generated } else { 0 };
        stretches.retain(|(path, _)| unshown == 0 || !is_generated(path));
        Ok((sources::of_journal(&journal, &stretches, &self.host)?, unshown))
    }
}

fn relative(given: &str, workspace: &Path) -> Result<PathBuf> {
    let path = Path::new(given);
    let parts = path.strip_prefix(workspace).unwrap_or(path).components().filter(|it| *it != Component::CurDir);
    if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Err(invalid(format!("`{}` is not a path in the run's workspace.", text::one_line(given, 200))));
    }
    Ok(parts.collect())
}

/// A diff goes to another agent, and so must not show what a jail hides. With `new_is_own`, a new file holds only what a
/// confined run wrote.
fn shows_a_secret(section: &Section<'_>, workspace: &Path, hidden: &HiddenFiles, new_is_own: bool) -> bool {
    let has = |text: &[u8], part: &[u8]| memchr::memmem::find(text, part).is_some();
    let (path, is_new) = (workspace.join(&section.path), has(section.head, b"\nnew file mode "));
    let mut first_lines = section.lines_with(if is_new { b'+' } else { b'-' }).take(20);
    let is_armor =
        |line| has(line, b"PRIVATE KEY-----") || has(line, b"-----BEGIN ") && has(line, PRIVATE_KEY.as_bytes());
    let looks_so = first_lines.any(is_armor) || hidden.judge(&path, 0, || None).is_some();
    looks_so && !(is_new && new_is_own) || hidden.by_pattern(&path, false).is_some()
}
