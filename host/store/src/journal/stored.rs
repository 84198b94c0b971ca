//! A journal on disk: `log`, which has a line of JSON for each event, and beside it the kept files, named by number.

use super::state::{State, bytes_as_text};
use bridge_base::RunId;
use bridge_base::tree::Tree;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

pub const LOG: &str = "log";
const VERSION: u32 = 1;

/// A run's journal is named by the run's id. The journal of an undo or an apply has an id of its own.
pub fn folder_of(state: &Path, id: &RunId) -> PathBuf {
    state.join("journals").join(id.as_str())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    /// The journal is pruned together with this run.
    pub run: RunId,
    #[serde(with = "bytes_as_text")]
    pub workspace: PathBuf,
    identity: String,
}

impl Header {
    pub fn new(run: &RunId, workspace: &Path, tree: &Tree) -> io::Result<Self> {
        Ok(Self { version: VERSION, run: run.clone(), workspace: workspace.into(), identity: tree.identity()? })
    }

    /// None if the workspace is gone, or another folder has taken its place.
    pub fn open_workspace(&self) -> Option<Tree> {
        Tree::open(&self.workspace).ok().filter(|tree| tree.identity().is_ok_and(|it| it == self.identity))
    }

    /// Reads the header, which is the first line of the log.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut line = String::new();
        BufReader::new(File::open(folder.join(LOG))?).read_line(&mut line)?;
        bridge_base::format::parse(line.as_bytes(), VERSION)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    /// Starts the next record. It is written before the change is made.
    Before(#[serde(with = "bytes_as_text")] PathBuf, State),
    /// How the run left a record's path. None if the run has started to change the path again.
    After(usize, Option<State>),
    Moved(#[serde(with = "bytes_as_text")] PathBuf),
}

/// A line is written in one piece, so a kill leaves it whole or missing.
pub fn append(mut log: &File, line: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    let written = log.write(&bytes)?;
    if written < bytes.len() {
        log.set_len(log.metadata()?.len() - written as u64)?;
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}

/// The lines after the first. A power cut can leave the last line incomplete, and it then counts as not written.
pub fn lines<T: serde::de::DeserializeOwned>(log: &Path) -> io::Result<Vec<T>> {
    let bytes = std::fs::read(log)?;
    let whole = bytes.split_inclusive(|byte| *byte == b'\n').skip(1).filter(|line| line.ends_with(b"\n"));
    whole.map(|line| Ok(serde_json::from_slice(line)?)).collect()
}

/// One stretch of a run's work on one path. If someone else changes the path, the run's next change there starts a new
/// record.
#[derive(Clone)]
pub struct Record {
    pub path: PathBuf,
    pub before: State,
    pub after: Option<State>,
}

impl Record {
    pub fn after(&self) -> &State {
        self.after.as_ref().unwrap_or(&State::Unknown)
    }

    pub fn is_change(&self) -> bool {
        match (&self.before, self.after()) {
            (State::File(before), State::File(after)) => before.mode != after.mode || !before.has_content_of(after),
            (before, after) => !before.is_still(after),
        }
    }
}

pub struct Stored {
    pub folder: PathBuf,
    pub header: Header,
    pub records: Vec<Record>,
}

impl Stored {
    /// None if there is no such journal.
    pub fn read(folder: &Path) -> io::Result<Option<Self>> {
        let mut header = match Header::read(folder) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => {
                return Ok(None);
            }
            header => header?,
        };
        let mut records = Vec::new();
        for line in lines(&folder.join(LOG))? {
            match line {
                Line::Before(path, before) => records.push(Record { path, before, after: None }),
                Line::After(index, after) => records.get_mut(index).ok_or(io::ErrorKind::InvalidData)?.after = after,
                Line::Moved(workspace) => header.workspace = workspace,
            }
        }
        Ok(Some(Self { folder: folder.into(), header, records }))
    }

    pub fn copy(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }
}
