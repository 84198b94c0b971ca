//! Answers a manifest's lookups: `$VARIABLE`, `FILE:key/key`, or plain text, each with slots.

use super::formats;
use crate::Places;
use bridge_base::{files, paths};
use bridge_manifest::Manifest;
use bridge_manifest::setup::{Choice, MODEL};
use bridge_manifest::word::{Piece, Word};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use wildmatch::WildMatch;

/// Slots multiply, so a manifest could otherwise ask for more than memory holds.
const MOST_RESULTS: usize = 500;
const LONGEST_RESULT: usize = 4096;

#[derive(Clone, Debug)]
pub struct Found {
    pub text: String,
    /// The variable or the file that holds this very text. None if the manifest has had a hand in it.
    pub source: Option<Source>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Variable(String),
    File(PathBuf),
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable(name) => f.write_str(name),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Whether one of the user's files may decide what a run gets.
pub enum Reading {
    Allowed,
    /// An agent could have written it.
    Untrusted,
    Secret,
}

/// What a call says that can pick a provider.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub model: Option<&'a str>,
    pub options: Option<&'a serde_json::Map<String, Value>>,
}

pub struct Lookup<'a> {
    manifest: &'a Manifest,
    places: &'a Places,
    call: Call<'a>,
    may_read: &'a dyn Fn(&Path) -> Reading,
    files: BTreeMap<String, Rc<[(PathBuf, Value)]>>,
    values: BTreeMap<String, Vec<Found>>,
    /// Whether a setting counts in every file that has it, and not only in the first.
    pub in_every_file: bool,
    pub warnings: Vec<String>,
}

impl<'a> Lookup<'a> {
    pub fn new(
        manifest: &'a Manifest,
        places: &'a Places,
        call: Call<'a>,
        may_read: &'a dyn Fn(&Path) -> Reading,
    ) -> Self {
        Self {
            manifest,
            places,
            call,
            may_read,
            files: BTreeMap::new(),
            values: BTreeMap::new(),
            in_every_file: false,
            warnings: Vec::new(),
        }
    }

    pub fn choose(&mut self, choice: &Choice) -> Vec<Found> {
        let mut found =
            choice.lookups().iter().map(|word| self.find(word)).find(|found| !found.is_empty()).unwrap_or_default();
        found
            .iter_mut()
            .filter(|it| matches!(it.source, Some(Source::File(_))))
            .for_each(|it| it.text = self.expand(&it.text));
        if let Choice::Fitting { is, .. } = choice {
            found
                .retain(|it| is.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(it.text.trim())));
        }
        found
    }

    pub fn find_all(&mut self, words: &[Word]) -> Vec<Found> {
        words.iter().flat_map(|word| self.find(word)).collect()
    }

    fn find(&mut self, word: &Word) -> Vec<Found> {
        match word.pieces() {
            [Piece::Slot(name)] => self.value(name),
            pieces @ [Piece::Text(text), ..] if text.starts_with('$') => {
                let names = Vec::from_iter(self.fill(pieces).iter().flat_map(|name| self.variable_names(&name[1..])));
                match self.in_every_file {
                    true => names.iter().flat_map(|name| self.variable_anywhere(name)).collect(),
                    false => names.iter().filter_map(|name| self.variable(name)).collect(),
                }
            }
            pieces => match self.in_file(word) {
                Some(entries) => {
                    let leaves = |(file, value): (PathBuf, Value)| {
                        let found = move |text| Found { text, source: Some(Source::File(file.clone())) };
                        formats::leaves(&value).into_iter().map(found)
                    };
                    entries.into_iter().flat_map(leaves).take(MOST_RESULTS).collect()
                }
                None => self.fill(pieces).into_iter().map(|text| Found { text, source: None }).collect(),
            },
        }
    }

    /// A name such as `EXAMPLE_*` stands for each of the shell's variables that starts so.
    pub fn variable_names(&self, name: &str) -> Vec<String> {
        let Some(start) = name.strip_suffix('*').filter(|start| start.contains('_')) else { return vec![name.into()] };
        let all = self.places.env.variables().filter_map(|(name, _)| name.to_str());
        all.filter(|name| name.starts_with(start)).map(str::to_owned).collect()
    }

    /// The variable as the CLI will see it. One that is set to nothing counts as unset.
    pub fn variable(&mut self, name: &str) -> Option<Found> {
        let setup = &self.manifest.setup;
        let in_shell = self.places.env.text(name).filter(|text| *text != format!("${{{name}}}"));
        let in_shell = in_shell.map(|text| Found { text, source: Some(Source::Variable(name.into())) });
        let found = self.in_tables(&setup.variables_over_shell, name).or(in_shell);
        found.or_else(|| self.in_tables(&setup.variables_under_shell, name)).filter(|found| !found.text.is_empty())
    }

    /// Each value that a variable has in the shell or in a file, even if another takes its place.
    pub fn variable_anywhere(&mut self, name: &str) -> Vec<Found> {
        let setup = &self.manifest.setup;
        let in_shell =
            self.places.env.text(name).map(|text| Found { text, source: Some(Source::Variable(name.into())) });
        let tables = setup.variables_over_shell.chunks(1).chain(setup.variables_under_shell.chunks(1));
        tables.filter_map(|table| self.in_tables(table, name)).chain(in_shell).collect()
    }

    /// The names or numbers of the entries in a table or a list.
    pub fn names_in(&mut self, word: &Word) -> Vec<String> {
        let names = |(_, value): (PathBuf, Value)| match value {
            Value::Object(table) => table.into_iter().map(|(name, _)| name).collect(),
            Value::Array(items) => (0..items.len()).map(|at| at.to_string()).collect(),
            _ => Vec::new(),
        };
        self.in_file(word).into_iter().flatten().flat_map(names).take(MOST_RESULTS).collect()
    }

    pub fn may_read(&self, file: &Path) -> bool {
        matches!((self.may_read)(file), Reading::Allowed)
    }

    /// Takes `tree` for the content of the file `name`.
    pub fn stand_in(&mut self, name: &str, path: &Path, tree: Value) {
        self.files.insert(name.into(), [(path.into(), tree)].into());
    }

    pub fn fill_slot(&mut self, slot: &str, text: Option<&str>) {
        self.values.insert(slot.into(), Vec::from_iter(text.map(|text| Found { text: text.into(), source: None })));
    }

    /// Every declared file that can be read.
    pub fn all_trees(&mut self) -> Vec<(PathBuf, Value)> {
        self.manifest.setup.files.keys().flat_map(|name| self.trees(name).to_vec()).collect()
    }

    fn in_tables(&mut self, tables: &[Word], name: &str) -> Option<Found> {
        tables.iter().flat_map(|table| self.in_file(table)).flatten().find_map(|(file, table)| {
            Some(Found { text: formats::leaves(table.get(name)?).concat(), source: Some(Source::File(file)) })
        })
    }

    /// The text with each variable that it refers to filled in.
    pub fn expand(&mut self, text: &str) -> String {
        let marks = self.manifest.setup.variable_marks.iter().flat_map(|mark| formats::marked(text, mark));
        marks.fold(text.into(), |text, (whole, name)| match self.variable(name) {
            Some(value) if text.len() < LONGEST_RESULT => text.replacen(whole, &value.text, 1),
            _ => text,
        })
    }

    fn value(&mut self, name: &str) -> Vec<Found> {
        let manifest = self.manifest;
        let plain = |text: Option<String>| Vec::from_iter(text.map(|text| Found { text, source: None }));
        if let Some(folder) = name.strip_prefix("folder:").and_then(|name| manifest.folders.get(name)) {
            return plain(crate::folders::place(folder, self.places).to_str().map(str::to_owned));
        }
        if name == MODEL {
            return plain(self.call.model.map(str::to_owned));
        }
        if let Some(option) = name.strip_prefix("option:") {
            return plain(self.call.options.and_then(|options| formats::leaves(options.get(option)?).pop()));
        }
        if let Some(name) = name.strip_prefix("digest:") {
            let digest = |path: Found| {
                bridge_base::text::sha256(paths::resolve(path.text.as_ref()).as_os_str().as_encoded_bytes())
            };
            return self.value(name).into_iter().flat_map(|path| plain(Some(digest(path)[..16].into()))).collect();
        }
        if let Some(name) = name.strip_prefix("host:") {
            let bare =
                |url: Found| plain(url.text.rsplit("://").next().and_then(|rest| Some(rest.split('/').next()?.into())));
            return self.value(name).into_iter().flat_map(bare).collect();
        }
        if let Some(choice) = manifest.setup.values.get(name).filter(|_| !self.values.contains_key(name)) {
            // A value that depends on itself finds this.
            self.values.insert(name.into(), Vec::new());
            let in_every_file = std::mem::take(&mut self.in_every_file);
            let found = self.choose(choice);
            self.in_every_file = in_every_file;
            self.values.insert(name.into(), found);
        }
        self.values.get(name).cloned().unwrap_or_default()
    }

    /// Each way to fill the slots. There is none if a slot has no value.
    fn fill(&mut self, pieces: &[Piece]) -> Vec<String> {
        pieces.iter().fold(vec![String::new()], |starts, piece| {
            let ends = match piece {
                Piece::Text(text) => vec![text.clone()],
                Piece::Slot(name) => self.value(name).into_iter().map(|found| found.text).collect(),
            };
            let joined = starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
            joined.take(MOST_RESULTS).filter(|text| text.len() < LONGEST_RESULT).collect()
        })
    }

    /// None if the word names no file. A slot's value stays one key, even if it holds a slash.
    fn in_file(&mut self, word: &Word) -> Option<Vec<(PathBuf, Value)>> {
        let template = word.to_string();
        let (name, pointer) =
            template.split_once(':').filter(|(name, _)| self.manifest.setup.files.contains_key(*name))?;
        let mut ways = vec![Vec::new()];
        for key in pointer.split('/') {
            let keys = self.fill(Word::try_from(key.to_owned()).ok()?.pieces());
            let longer =
                ways.iter().flat_map(|way| keys.iter().map(move |key| [way, std::slice::from_ref(key)].concat()));
            ways = longer.take(MOST_RESULTS).collect();
        }
        let mut found = Vec::new();
        for (file, tree) in self.trees(name).iter() {
            found.extend(ways.iter().flat_map(|way| formats::at(tree, way)).map(|value| (file.clone(), value.clone())));
            // Of a single setting, only the first file's counts.
            if !self.in_every_file
                && !pointer.contains('*')
                && found.iter().any(|(_, value): &(_, Value)| value.is_string())
            {
                break;
            }
        }
        Some(found)
    }

    pub fn trees(&mut self, name: &str) -> Rc<[(PathBuf, Value)]> {
        if let Some(file) = self.manifest.setup.files.get(name).filter(|_| !self.files.contains_key(name)) {
            self.files.insert(name.into(), Rc::default());
            let mut trees = Vec::new();
            for Found { text, .. } in self.find_all(&file.paths) {
                let path = paths::expand(text.as_ref(), &self.places.home, &self.places.home);
                let parse = || formats::parse(&files::typed_text(&path).ok()??, file.format);
                let problem = match path.is_file().then(|| (self.may_read)(&path)) {
                    None | Some(Reading::Secret) => continue,
                    Some(Reading::Untrusted) => {
                        "lies where agents can write, so a provider that it names is not allowed for; move it, or use --allow-host and --pass-env"
                    }
                    Some(Reading::Allowed) => match parse() {
                        Some(tree) => {
                            trees.push((path, tree));
                            continue;
                        }
                        None => "cannot be read or parsed, so a provider that it names is not allowed for; correct it",
                    },
                };
                self.warnings.push(format!("{} {problem}.", path.display()));
            }
            self.files.insert(name.into(), trees.into());
        }
        self.files.get(name).cloned().unwrap_or_default()
    }
}
