//! Copies the files of one session into the private folder and back out.

use bridge_base::tree::Tree;
use bridge_base::{SessionId, files};
use bridge_policy::folders::{self, Private};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MOST_FILES: usize = 1000;
/// How many earlier sessions a person can pick from at the CLI's screen.
pub const MOST_OFFERED: usize = 10;
const LARGEST_FILE: u64 = 4 << 30;
const LONGEST_LINE: u64 = 256 << 20;
/// When a CLI names a folder after a path, it cuts a name longer than this and adds a hash.
const LONGEST_SPELLING: usize = 200;

fn filled(pattern: &str, session: &str) -> String {
    let start = &session[..session.len().min(8)];
    pattern.replace("{session}", session).replace("{session-start}", start).replace("{workspace}", "*")
}

/// The regular files that `pattern` names in the user's folder.
fn users_files(folder: &Private, pattern: &str, session: &str) -> Vec<PathBuf> {
    let mut found = folders::matching_in(&folder.users, &filled(pattern, session));
    found.retain(|path| folder.users.join(path).symlink_metadata().is_ok_and(|it| it.is_file()));
    found
}

/// The regular files that `pattern` names in the run's folder. No link is followed.
fn runs_files(tree: &Tree, pattern: &str, session: &str) -> Vec<PathBuf> {
    let mut found = folders::matching(&filled(pattern, session), |path| tree.names(path));
    found.retain(|path| tree.look(path).is_ok_and(|found| found.is_some_and(|it| it.is_file())));
    found
}

fn is_of_session(pattern: &str) -> bool {
    pattern.contains("{session")
}

/// The session's id as it was given and, since CLIs take a UUID in either case, in lower case.
fn spellings(session: &SessionId) -> Vec<String> {
    let mut both = vec![session.to_string(), session.as_str().to_ascii_lowercase()];
    both.dedup();
    both
}

/// Whether `name` is a CLI's name for `workspace`. Each CLI encodes the path in its own way, but all keep its letters
/// and digits.
fn spells(name: &[u8], workspace: &Path) -> bool {
    let letters = |bytes: &[u8]| Vec::from_iter(percent_decode(bytes).filter(u8::is_ascii_alphanumeric));
    let path = workspace.as_os_str().as_bytes();
    let ends_in_hash =
        name.rsplit(|byte| *byte == b'-').next().is_some_and(|end| end.len() > 4 && end.iter().any(u8::is_ascii_digit));
    letters(name) == letters(path)
        || ends_in_hash && percent_encode(path, NON_ALPHANUMERIC).to_string().len() > LONGEST_SPELLING
}

fn stamp(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().map(|it| format!("{}:{}:{}.{}", it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

/// The session that a path belongs to, for the CLIs that name a session by a UUID.
fn id_in(path: &Path) -> Option<SessionId> {
    let mut windows = path.as_os_str().as_bytes().windows(36).rev().filter_map(|it| str::from_utf8(it).ok());
    windows.find(|it| uuid::Uuid::try_parse(it).is_ok())?.parse().ok()
}

/// Newest first, and each once.
fn newest(mut found: Vec<(SystemTime, PathBuf)>, most: usize) -> Vec<SessionId> {
    found.sort();
    let mut seen = HashSet::new();
    found.iter().rev().filter_map(|(_, path)| id_in(path)).filter(|id| seen.insert(id.clone())).take(most).collect()
}

fn whole_id_patterns(folder: &Private) -> impl Iterator<Item = &String> {
    folder.crossing.sessions.iter().filter(|pattern| pattern.contains("{session}"))
}

fn in_workspace(pattern: &str, path: &Path, workspace: &Path) -> bool {
    let mut parts = pattern.split('/').zip(path).filter(|(part, _)| *part == "{workspace}");
    parts.all(|(_, name)| spells(name.as_bytes(), workspace))
}

/// The user's latest sessions, for a CLI that files them by workspace.
pub fn latest_in(folder: &Private, workspace: &Path) -> Vec<SessionId> {
    let pattern = whole_id_patterns(folder).find(|pattern| pattern.contains("{workspace}"));
    let found = pattern
        .iter()
        .flat_map(|it| users_files(folder, it, "*").into_iter().filter(|path| in_workspace(it, path, workspace)));
    newest(
        found.filter_map(|path| Some((folder.users.join(&path).metadata().ok()?.modified().ok()?, path))).collect(),
        MOST_OFFERED,
    )
}

pub fn written_since(folder: &Private, since: SystemTime) -> Vec<SessionId> {
    let Ok(tree) = Tree::open(&folder.ours) else { return Vec::new() };
    let found = whole_id_patterns(folder).flat_map(|pattern| runs_files(&tree, pattern, "*"));
    let dated = found.filter_map(|path| Some((tree.look(&path).ok()??.modified().ok()?.into_std(), path)));
    newest(dated.filter(|(time, _)| *time >= since).collect(), MOST_FILES)
}

/// Copies the session's files from the user's folder, and returns the stamp of each original.
pub fn bring_in(folder: &Private, resumed: &[SessionId]) -> io::Result<BTreeMap<PathBuf, String>> {
    let mut brought = BTreeMap::new();
    for pattern in &folder.crossing.sessions {
        let ids =
            if is_of_session(pattern) { resumed.iter().flat_map(spellings).collect() } else { vec![String::new()] };
        for path in ids.iter().flat_map(|id| users_files(folder, pattern, id)) {
            let (users, ours) = (folder.users.join(&path), folder.ours.join(&path));
            brought.extend(stamp(&users).map(|stamp| (path, stamp)));
            ours.parent().into_iter().try_for_each(files::private_dir)?;
            let (mut users, mut ours) =
                (files::private().read(true).open(users)?, files::private().write(true).create(true).open(ours)?);
            io::copy(&mut users, &mut ours)?;
            ours.set_modified(users.metadata()?.modified()?)?;
        }
    }
    Ok(brought)
}

/// Copies the session's files back to the user's folder. A file there is replaced only if it was brought in and has not
/// changed since.
pub fn take_out(
    folder: &Private,
    session: &SessionId,
    workspace: &Path,
    brought: &BTreeMap<PathBuf, String>,
) -> io::Result<()> {
    let tree = Tree::open(&folder.ours)?;
    let (ids, mut own, mut markers, mut users) = (spellings(session), Vec::new(), Vec::new(), Vec::new());
    for (pattern, id) in folder.crossing.sessions.iter().flat_map(|pattern| ids.iter().map(move |id| (pattern, id))) {
        let found = runs_files(&tree, pattern, id)
            .into_iter()
            .filter(|path| brought.contains_key(path) || in_workspace(pattern, path, workspace));
        let found = Vec::from_iter(found);
        let names_one_file = pattern.rsplit('/').next().is_some_and(is_of_session);
        if names_one_file && found.iter().filter(|path| !brought.contains_key(*path)).count() > 1 {
            return Err(io::Error::other("more than one file claims to be it"));
        }
        if is_of_session(pattern) { own.extend(found) } else { markers.extend(found) }
    }
    if own.is_empty() {
        return Ok(());
    }
    for pattern in folder.crossing.sessions.iter().filter(|pattern| is_of_session(pattern)) {
        users.extend(ids.iter().flat_map(|id| users_files(folder, pattern, id)));
    }
    // This check also stops a CLI that reports another session's id as its own.
    if users.iter().any(|path| brought.get(path) != stamp(&folder.users.join(path)).as_ref()) {
        return Err(io::Error::other("it was changed there meanwhile"));
    }
    markers.retain(|it| {
        stamp(&folder.users.join(it)).is_none()
            && own.iter().any(|file| it.parent().is_some_and(|it| file.starts_with(it)))
    });
    own.append(&mut markers);
    own.sort();
    own.dedup();
    if own.len() > MOST_FILES {
        return Err(io::Error::other(format!("it has over {MOST_FILES} files")));
    }
    for path in own {
        copy_out(tree.read(&path)?, &folder.users.join(&path), &folder.crossing.without_lines)?;
    }
    Ok(())
}

fn copy_out(mut source: File, target: &Path, without: &[BTreeMap<String, String>]) -> io::Result<()> {
    if source.metadata()?.len() > LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let parent = target.parent().unwrap_or(target);
    let mut copy = files::private_dir(parent).and_then(|()| tempfile::NamedTempFile::new_in(parent))?;
    if without.is_empty() || target.extension().is_none_or(|it| it != "jsonl") {
        io::copy(&mut source, &mut copy)?;
    } else {
        // The user's existing lines are kept as they are, and only the run's new lines are added.
        let had = File::open(target).map_or(Ok(0), |mut users| io::copy(&mut users, &mut copy))?;
        io::Seek::seek(&mut source, io::SeekFrom::Start(had))?;
        let (mut lines, mut line, mut out) = (BufReader::new(source), Vec::new(), io::BufWriter::new(&mut copy));
        while (&mut lines).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            let fits = |event: &Value, fields: &BTreeMap<String, String>| {
                fields.iter().all(|(at, it)| event.pointer(at).is_some_and(|found| found == it))
            };
            // Each line is serialised again, so that the host and the CLI cannot parse it differently.
            let event =
                serde_json::from_slice(&line).ok().filter(|event| !without.iter().any(|fields| fits(event, fields)));
            event.into_iter().try_for_each(|event: Value| writeln!(out, "{event}"))?;
            line.clear();
        }
        out.flush()?;
    }
    Ok(copy.persist(target).map(drop)?)
}
