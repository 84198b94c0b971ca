//! A configured agent: the operator's `[agents.ID]` entry turns a generic manifest into a whole one.

use crate::AgentOptions;
use bridge_base::text;
use bridge_manifest::word::{Piece, Word};
use bridge_manifest::{ARGS, Argument, Folder, Manifest};
use std::path::PathBuf;

/// The operator's name for each slot.
const PLACEHOLDERS: [(&str, &str); 4] =
    [("prompt", "prompt"), ("model", "model"), ("cwd", "workspace"), ("output_file", "output-file")];

/// Hosts are left out: they are the operator's own, so they count as grants. `place` makes a path of the entry absolute.
pub fn derive(
    generic: &Manifest,
    id: &str,
    entry: &AgentOptions,
    place: &dyn Fn(&PathBuf) -> PathBuf,
) -> Result<Manifest, String> {
    if entry.command.as_os_str().is_empty() {
        return Err("`command` is empty; name the program to start".into());
    }
    let mut manifest = generic.clone();
    manifest.name = id.into();
    manifest.program = entry.command.display().to_string();
    manifest.description = entry.description.clone().unwrap_or_else(|| id.into());
    manifest.default_tier = entry.default_tier.unwrap_or(generic.default_tier);
    manifest.version_arguments = entry.version_args.clone().unwrap_or(manifest.version_arguments);
    manifest.arguments = entry.args.iter().map(|text| word(text).map(Argument::always)).collect::<Result<_, _>>()?;
    manifest.settings.remove(ARGS);
    manifest.env.pass.extend(entry.pass_env.iter().cloned());
    manifest.env.unset.clone_from(&entry.env_unset);
    manifest.workspace_protected.extend(entry.workspace_protected.iter().cloned());
    let folders = folders(entry, place)?.into_iter().zip(1..);
    manifest.folders.extend(folders.map(|(folder, number)| (format!("configured_{number}"), folder)));

    Ok(manifest)
}

fn folders(entry: &AgentOptions, place: &dyn Fn(&PathBuf) -> PathBuf) -> Result<Vec<Folder>, String> {
    let folder = |path| Folder { path: place(path).display().to_string(), ..Folder::default() };
    let writable = |path| Folder { write: vec![if place(path).is_file() { "." } else { "./" }.into()], ..folder(path) };
    let mut folders: Vec<_> = entry.write.iter().map(writable).collect();
    for path in entry.protected.iter().map(place) {
        let holder = folders.iter_mut().find_map(|folder| {
            let below = path.strip_prefix(&folder.path).ok().filter(|below| !below.as_os_str().is_empty())?;
            Some((below.display().to_string(), folder))
        });
        let (below, folder) = holder.ok_or_else(|| {
            format!("the protected path {} lies inside no `write` folder; correct it or drop it", path.display())
        })?;
        folder.protected.push(below);
    }
    folders.extend(entry.read.iter().map(folder));
    Ok(folders)
}

/// `{{name}}` is a placeholder. Any other brace is text, so that JSON needs no escapes.
fn word(text: &str) -> Result<Word, String> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_- ".contains(c));
    let mut word = Word::default();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let placeholder = rest.strip_prefix("{{").and_then(|open| open.split_once("}}"));
        let Some((name, after)) = placeholder.filter(|(name, _)| is_name(name)) else {
            word.push(Piece::Text(first.into()));
            rest = &rest[first.len_utf8()..];
            continue;
        };
        let (_, slot) = PLACEHOLDERS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = text::listed(PLACEHOLDERS.map(|(name, _)| format!("{{{{{name}}}}}")));
            format!("`args` has the unknown placeholder {{{{{name}}}}}; there are: {known}")
        })?;
        word.push(Piece::Slot((*slot).into()));
        rest = after;
    }
    Ok(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_become_slots_and_other_braces_stay_text() {
        for (written, template) in [
            ("--out={{output_file}}", "--out={output-file}"),
            ("{{cwd}}/{{model}}", "{workspace}/{model}"),
            ("{prompt}", "{{prompt}}"),
            (r#"{"a":{"b":{{{model}}}}}"#, r#"{{"a":{{"b":{{{model}}}}}}}"#),
            ("{{}} é {{", "{{{{}}}} é {{{{"),
        ] {
            assert_eq!(word(written).unwrap().to_string(), template);
        }
        assert!(word("{{session}}").unwrap_err().contains("unknown placeholder {{session}}; there are: {{prompt}}"));
    }
}
