//! Edits a config file that people also edit: one key changes, and the text around it stays.
//!
//! Each syntax only proposes new texts. A proposal is accepted if it parses to the old values with that one change.

mod json;
mod toml;
mod yaml;

use bridge_base::failure::{AtPath, Failure, Result, invalid};
use bridge_base::{files, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// claude keeps each project's history in its config, which can grow to many megabytes.
const LARGEST: u64 = 256 << 20;
const MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

/// The names that lead to a value, outermost first.
pub type Key = Vec<String>;

pub fn key(names: &[&str]) -> Key {
    names.iter().map(|name| (*name).into()).collect()
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    Json,
    /// With comments and trailing commas.
    Jsonc,
    Toml,
    Yaml,
}

impl Syntax {
    fn parse(self, text: &str) -> Result<Value, String> {
        let value = match self {
            Self::Json | Self::Jsonc => json::parse(text, self == Self::Jsonc)?,
            Self::Toml => text::from_toml(text)?,
            Self::Yaml => yaml::parse(text)?,
        };
        match value {
            Value::Null => Ok(Map::new().into()),
            Value::Object(_) => Ok(value),
            _ => Err("line 1: it does not hold keys and their values".into()),
        }
    }

    fn propose(self, text: &str, key: &[String], value: Option<&Value>) -> Vec<Option<String>> {
        match self {
            Self::Json | Self::Jsonc => vec![json::put(text, key, value)],
            Self::Toml => vec![toml::put_lines(text, key, value), toml::put(text, key, value)],
            Self::Yaml if text.trim_start().starts_with('{') => vec![json::put(text, key, value)],
            Self::Yaml => vec![yaml::put(text, key, value)],
        }
    }
}

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    pub syntax: Syntax,
    /// The file's text, without its byte order mark.
    pub text: String,
    pub mark: &'static [u8],
    value: Value,
    /// None if there is no such file.
    permissions: Option<Permissions>,
    link: Option<PathBuf>,
}

impl Document {
    pub fn empty(path: &Path, syntax: Syntax) -> Self {
        let (text, value, link) = (String::new(), Map::new().into(), path.read_link().ok());
        Self { path: path.into(), syntax, text, value, mark: b"", permissions: None, link }
    }

    /// A missing file reads as an empty one.
    pub fn read(path: &Path, syntax: Syntax) -> Result<Self> {
        let mut document = Self::empty(path, syntax);
        let found = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(document),
            found => found.storing(path)?,
        };
        if !found.is_file() {
            return Err(document.wrong("it is not a file"));
        }
        let bytes = fs::File::open(path).and_then(|file| files::read_at_most(file, LARGEST)).storing(path)?;
        let text = text::decode(&bytes).ok_or_else(|| {
            let line = bytes.utf8_chunks().next().map_or(0, |good| good.valid().matches('\n').count()) + 1;
            document.wrong(&format!("line {line}: it is not UTF-8"))
        })?;
        document.mark = MARKS.into_iter().find(|mark| bytes.starts_with(mark)).unwrap_or_default();
        document.permissions = Some(found.permissions());
        document.with_text(text)
    }

    /// The same file with other content.
    pub fn with_text(&self, text: String) -> Result<Self> {
        let value = self.syntax.parse(&text).map_err(|problem| self.wrong(&problem))?;
        Ok(Self { text, value, ..self.clone() })
    }

    /// The same file with the content of `other`, keeping this file's line endings.
    pub fn with_content_of(&self, other: &Self) -> Result<Self> {
        self.with_text(with_endings_of(&self.text, &other.text.replace("\r\n", "\n")))
    }

    pub fn exists(&self) -> bool {
        self.permissions.is_some()
    }

    pub fn is_saved_as(&self, other: &Self) -> bool {
        (&self.text, self.mark, &self.link) == (&other.text, other.mark, &other.link)
    }

    pub fn wrong(&self, problem: &str) -> Failure {
        invalid(format!("Cannot change {}: {problem}; mend that and try again.", self.path.display()))
    }

    /// Refuses a read-only file, such as one that Nix or an administrator manages, even though it could be replaced.
    pub fn check_writable(&self) -> Result<()> {
        let shut = |mode: &Permissions| {
            mode.readonly() || rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK).is_err()
        };
        if self.permissions.as_ref().is_some_and(shut) { Err(self.wrong("it is read-only")) } else { Ok(()) }
    }

    pub fn get(&self, key: &[String]) -> Option<&Value> {
        key.iter().try_fold(&self.value, |value, name| value.get(name))
    }

    /// Sets a key, or with `None` removes it.
    pub fn put(&mut self, key: &[String], value: Option<&Value>) -> Result<()> {
        if self.get(key) == value {
            return Ok(());
        }
        let mut expected = self.value.clone();
        let (plain, problem) = match assign(&mut expected, key, value) {
            Ok(()) => {
                (Some(self.text.replace("\r\n", "\n")), "is repeated, or written in a form that cannot be edited")
            }
            Err(()) => (None, "does not hold keys and their values"),
        };
        prune(&mut expected, key);
        for text in plain.into_iter().flat_map(|plain| self.syntax.propose(&plain, key, value)).flatten() {
            let Ok(edited) = self.with_text(with_endings_of(&self.text, &text)) else { continue };
            let mut found = edited.value.clone();
            prune(&mut found, key);
            if found == expected {
                *self = edited;
                return Ok(());
            }
        }
        let name = key.first().map_or("", String::as_str);
        let names_it = |line: &str| !line.trim_start().starts_with(['#', '/']) && line.contains(name);
        let line = self.text.lines().position(names_it).unwrap_or(0) + 1;
        Err(self.wrong(&format!("line {line}: {name} {problem}")))
    }

    /// Writes through a link, such as dotfile managers make, and restores the link if a client has replaced it.
    pub fn save(&self) -> Result<()> {
        let utf16 = |unit: fn(u16) -> [u8; 2]| self.text.encode_utf16().flat_map(unit).collect();
        let bytes: Vec<u8> = match self.mark {
            [0xff, 0xfe] => utf16(u16::to_le_bytes),
            [0xfe, 0xff] => utf16(u16::to_be_bytes),
            _ => self.text.clone().into(),
        };
        let write = || {
            if let Some(target) = self.link.as_ref().filter(|_| !self.path.is_symlink()) {
                remove(&self.path).and_then(|()| std::os::unix::fs::symlink(target, &self.path))?;
            }
            let real = bridge_base::paths::resolve(&self.path);
            let mut file = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
            file.write_all(&[self.mark, &bytes].concat())?;
            self.permissions.iter().try_for_each(|mode| file.as_file().set_permissions(mode.clone()))?;
            file.as_file().sync_all()?;
            file.persist(real).map(drop).map_err(|error| error.error)
        };
        write().storing(&self.path)
    }

    /// Removes the file, but not a link that leads to it.
    pub fn delete(&self) -> Result<()> {
        remove(&bridge_base::paths::resolve(&self.path)).storing(&self.path)
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

/// `value` inside a table for each of `names`.
fn nested(names: &[String], value: &Value) -> Value {
    names.iter().rev().fold(value.clone(), |inner, name| Map::from_iter([(name.clone(), inner)]).into())
}

fn assign(tree: &mut Value, key: &[String], value: Option<&Value>) -> Result<(), ()> {
    if tree.is_null() {
        *tree = Map::new().into();
    }
    let (table, (name, rest)) = tree.as_object_mut().zip(key.split_first()).ok_or(())?;
    match value {
        _ if !rest.is_empty() => return assign(table.entry(name).or_insert(Value::Null), rest, value),
        Some(value) => table.insert(name.clone(), value.clone()),
        None => table.remove(name),
    };
    Ok(())
}

/// Removes the empty tables on the way to `key`. In TOML and YAML a table that loses its last key may vanish or turn
/// null.
fn prune(tree: &mut Value, key: &[String]) {
    let Some((table, (name, rest))) = tree.as_object_mut().zip(key.split_first()) else { return };
    if let Some(inner) = table.get_mut(name).filter(|_| !rest.is_empty()) {
        prune(inner, rest);
        if is_empty(inner) {
            table.remove(name);
        }
    }
}

/// Gives `new` the line endings of `old`. Lines before and after the change keep their own ending, and changed lines
/// get the ending that is most common in `old`.
fn with_endings_of(old: &str, new: &str) -> String {
    let (old_lines, new_lines): (Vec<_>, Vec<_>) =
        (old.split_inclusive('\n').collect(), new.split_inclusive('\n').collect());
    let same = |(old, new): &(&&str, &&str)| old.replace("\r\n", "\n") == **new;
    let head = old_lines.iter().zip(&new_lines).take_while(same).count();
    let tail = old_lines[head..].iter().rev().zip(new_lines[head..].iter().rev()).take_while(same).count();
    let usual = if old.matches("\r\n").count() * 2 > old.matches('\n').count() { "\r\n" } else { "\n" };
    let changed = new_lines[head..new_lines.len() - tail].concat().replace('\n', usual);
    [old_lines[..head].concat(), changed, old_lines[old_lines.len() - tail..].concat()].concat()
}
