//! `[setup]`: how to find the provider that a user has set the CLI up with. `docs/manifest.md` describes each key.

use crate::word::Word;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The slot that holds the call's model.
pub const MODEL: &str = "model";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    pub files: BTreeMap<String, File>,
    /// Tables in those files whose entries the CLI takes for variables.
    pub variables_over_shell: Vec<Word>,
    pub variables_under_shell: Vec<Word>,
    /// How a string in those files refers to a variable or to a file. `*` stands for the name.
    pub variable_marks: Vec<String>,
    pub file_marks: Vec<String>,
    pub values: BTreeMap<String, Choice>,
    pub providers: Vec<Provider>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub format: Format,
    pub paths: Vec<Word>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Toml,
    /// With comments and trailing commas.
    Json,
    Yaml,
    Ini,
    Dotenv,
    Text,
}

/// What the first lookup that finds anything gives. With `is`, only those results that fit one of its patterns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Choice {
    First(Vec<Word>),
    Fitting { from: Vec<Word>, is: Vec<String> },
}

impl Choice {
    pub fn lookups(&self) -> &[Word] {
        let (Self::First(from) | Self::Fitting { from, .. }) = self;
        from
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unless: Option<Choice>,
    /// The run may well use another, so a host or a file that cannot be had does not stop it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// Its variables and files open more than a model, so a call's own choice of it does not bring them in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wide: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pass: Vec<Word>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expands: Vec<Word>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Word>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Word>,
    /// Variables that the CLI would use, but that open too much to be passed unasked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withholds: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Setup {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn knows(&self, slot: &str, has_slot: impl Fn(&str) -> bool) -> bool {
        let of_the_call = slot == MODEL || slot.contains(':') && has_slot(slot);
        of_the_call
            || self.values.contains_key(slot.strip_prefix("host:").or(slot.strip_prefix("digest:")).unwrap_or(slot))
    }

    pub(crate) fn validate(&self, has_slot: impl Fn(&str) -> bool) -> Result<(), String> {
        let choices = self.providers.iter().flat_map(|it| it.when.iter().chain(&it.unless)).chain(self.values.values());
        let lists = self.providers.iter().flat_map(|it| [&it.pass, &it.expands, &it.hosts, &it.reads]);
        let lists = lists.chain(self.files.values().map(|file| &file.paths));
        let lists = lists.chain([&self.variables_over_shell, &self.variables_under_shell]);
        for slot in choices.flat_map(Choice::lookups).chain(lists.flatten()).flat_map(Word::slots) {
            crate::ensure(self.knows(slot, &has_slot), || format!("`setup` has no value `{{{slot}}}`"))?;
        }
        self.variable_marks.iter().chain(&self.file_marks).try_for_each(|mark| {
            crate::ensure(mark.matches('*').count() == 1 && !mark.starts_with('*'), || {
                format!("the mark `{mark}` needs some text, and then one `*`")
            })
        })
    }
}
