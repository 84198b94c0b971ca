//! The record of what setup has done, so that `uninstall` can undo just that. It is written before each change.

use super::clients::Client;
use super::document::{self, Document, Key, Syntax};
use bridge_base::failure::{AtPath, Result, invalid};
use bridge_base::{files, text};
use bridge_config::Settings;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

const FORMAT: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    pub files: BTreeMap<PathBuf, Edited>,
    pub choices: BTreeMap<Client, Choices>,
    /// Each link, and where it leads.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The folders that setup made, parents first.
    pub folders: Vec<PathBuf>,
    pub plugin: Option<Plugin>,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// What a client was last set up with. A later setup keeps each choice that it does not override.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub flags: Vec<String>,
    pub workspaces: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plugin {
    pub claude_folder: PathBuf,
    /// The digest of the plugin's files. None until claude has installed the plugin.
    pub digest: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edited {
    pub syntax: Syntax,
    /// Set if the file holds this client's entry for the server.
    pub client: Option<Client>,
    pub keys: Vec<Written>,
    created: bool,
    /// The tables that were made to hold the keys, parents first.
    tables: Vec<Key>,
    reverse: Option<Reverse>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    pub key: Key,
    pub before: Option<Value>,
    pub value: Value,
}

/// Turns the text that setup left back into the text that it found. Only the difference is stored, since configs can
/// hold secrets.
#[derive(Clone, Serialize, Deserialize)]
struct Reverse {
    digest: String,
    start: usize,
    end: usize,
    text: String,
}

impl Reverse {
    fn between(found: &str, left: &str) -> Self {
        let shared = |pair: (char, char)| (pair.0 == pair.1).then(|| pair.0.len_utf8());
        let start = found.chars().zip(left.chars()).map_while(shared).sum();
        let tail: usize = found[start..].chars().rev().zip(left[start..].chars().rev()).map_while(shared).sum();
        Self {
            digest: text::sha256(left),
            start,
            end: left.len() - tail,
            text: found[start..found.len() - tail].into(),
        }
    }

    /// None if someone has changed the file since.
    fn apply(&self, left: &str) -> Option<String> {
        let (head, tail) = left.get(..self.start).zip(left.get(self.end..))?;
        (text::sha256(left) == self.digest).then(|| [head, &self.text, tail].concat())
    }
}

impl Record {
    /// The record is in the default state folder whatever `--state` says, so that `uninstall` needs no flag.
    pub fn load(settings: &Settings) -> Result<Self> {
        let state = settings.host.env().path("XDG_STATE_HOME").unwrap_or(settings.host.home().join(".local/state"));
        let folder = state.join("bridge-host/setup");
        let file = folder.join("record.json");
        let damaged = |cause: &dyn std::fmt::Display| {
            let file = file.display();
            invalid(format!("Cannot read setup's record {file} ({cause}); restore it, or delete it and undo by hand."))
        };
        let stored: Value = match files::read_json(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { version: FORMAT, folder, ..Self::default() });
            }
            stored => stored.map_err(|cause| damaged(&cause))?,
        };
        if let Some(other) = stored["version"].as_u64().filter(|version| *version != FORMAT) {
            let file = file.display();
            return Err(invalid(format!(
                "{file} has version {other} and this bridge-host reads {FORMAT}; upgrade bridge-host."
            )));
        }
        Ok(Self { folder, ..serde_json::from_value(stored).map_err(|cause| damaged(&cause))? })
    }

    pub fn save(&mut self) -> Result<()> {
        let folder = self.folder.clone();
        self.make(&folder)?;
        files::write_json(&folder.join("record.json"), self).storing(&folder)
    }

    pub fn make(&mut self, folder: &Path) -> Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|step| !step.exists()).map(Path::to_owned).collect();
        self.folders.retain(|known| !missing.contains(known));
        self.folders.extend(missing.into_iter().rev());
        files::private_dir(folder).storing(folder)
    }

    /// Removes the record, and each empty folder that setup made.
    pub fn delete(&mut self) -> Result<()> {
        document::remove(&self.folder.join("record.json")).storing(&self.folder)?;
        self.folders.sort();
        self.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        Ok(())
    }

    /// The policy flags that every client was set up with. A new client gets them too.
    pub fn shared_flags(&self) -> Vec<String> {
        let mut flags = self.choices.values().next().map(|first| first.flags.clone()).unwrap_or_default();
        flags.retain(|flag| self.choices.values().all(|choices| choices.flags.contains(flag)));
        flags
    }

    pub fn written(&self, file: &Path, key: &[String]) -> Option<&Written> {
        self.files.get(file)?.keys.iter().find(|written| written.key == key)
    }

    /// Notes that `found` is about to become `left`.
    pub fn note(&mut self, found: &Document, left: &Document, client: Option<Client>, keys: &[Written]) -> Result<()> {
        self.make(found.path.parent().unwrap_or(&found.path))?;
        let known = self.files.remove(&found.path).filter(|_| found.exists());
        let original = known.as_ref().map_or(Some(found.text.clone()), |known| known.original(found));
        let (syntax, created) = (found.syntax, !found.exists());
        let mut edited =
            known.unwrap_or(Edited { syntax, client, keys: Vec::new(), created, tables: Vec::new(), reverse: None });
        edited.reverse = original.map(|original| Reverse::between(&original, &left.text));
        for written in keys {
            for table in (1..written.key.len()).map(|depth| written.key[..depth].to_vec()) {
                if found.get(&table).is_none() && !edited.tables.contains(&table) {
                    edited.tables.push(table);
                }
            }
            edited.keys.retain(|known| known.key != written.key);
            edited.keys.push(written.clone());
        }
        self.files.insert(found.path.clone(), edited);
        self.save()
    }
}

impl Edited {
    /// The very text that setup found, if nobody has changed the file since.
    fn original(&self, now: &Document) -> Option<String> {
        self.reverse.as_ref()?.apply(&now.text)
    }

    /// The file with each key given its old value or removed. None if no file should remain.
    pub fn undone(&self, now: &Document, keys: &[(Key, Option<Value>)]) -> Result<Option<Document>> {
        let mut document = now.clone();
        if let Some(original) = self.original(now) {
            document = now.with_text(original)?;
        } else {
            keys.iter().try_for_each(|(key, value)| document.put(key, value.as_ref()))?;
            for table in self.tables.iter().rev() {
                if document.get(table).is_some_and(document::is_empty) {
                    document.put(table, None)?;
                }
            }
        }
        let blank = document.text.chars().all(|c| c.is_whitespace() || "{}".contains(c));
        Ok((now.exists() && !(self.created && blank)).then_some(document))
    }
}
