//! What setup writes to our own config: where the programs lie, the agents, and the forum's roles.

use super::document::{Document, Key, Syntax, key};
use super::record::{Record, Written};
use super::{Machine, Plan};
use bridge_base::failure::Result;
use bridge_base::paths;
use bridge_policy::{program, workspace};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The programs that the host starts, and those that agents commonly build and test with.
#[rustfmt::skip]
const TOOLS: &[&str] = &[
    "git", "tmux", "rg", "node", "npm", "pnpm", "yarn", "bun", "deno", "python3", "uv", "cargo", "go", "java", "mvn", "gradle",
    "ruby", "php", "dotnet", "swift", "make", "cmake", "cc",
];

pub fn plan(machine: &Machine<'_>, plan: &mut Plan) -> Result<()> {
    let Machine { options, record, settings, .. } = machine;
    let found = Document::read(&options.config, Syntax::Toml)?;
    let mut wanted = Vec::from_iter((!found.exists()).then(|| (key(&["version"]), json!(1))));
    wanted.extend((!options.agents.is_empty()).then(|| (key(&["adapter"]), json!(options.agents))));
    wanted.push((key(&["path"]), path(machine, &found).into()));
    for (role, name) in ["agent_a", "agent_b", "synthesizer"].into_iter().zip(&options.forum) {
        wanted.push((key(&["review", role]), json!(name)));
    }
    for agent in machine
        .agents
        .iter()
        .filter(|agent| settings.host.env().text(&agent.adapter.manifest.variable("ENTRY")).is_some())
    {
        let entry = agent.settings.entry.as_ref().and_then(|entry| entry.to_str());
        wanted.extend(entry.map(|entry| (key(&["adapters", agent.name(), "entry"]), json!(entry))));
    }
    wanted.retain(|(key, value)| found.get(key) != Some(value));
    if wanted.is_empty() {
        return Ok(());
    }
    found.check_writable()?;
    edited(&found, &wanted, record)?;

    let mut lines = vec![format!("Write to {}", machine.shown(&found.path))];
    lines.extend(wanted.iter().map(|(key, value)| format!("{} = {value}", key.join("."))));
    plan.step(lines, move |record| {
        let found = Document::read(&found.path, Syntax::Toml)?;
        let (left, written) = edited(&found, &wanted, record)?;
        record.note(&found, &left, None, &written)?;
        left.save()
    });
    Ok(())
}

fn edited(found: &Document, wanted: &[(Key, Value)], record: &Record) -> Result<(Document, Vec<Written>)> {
    let (mut left, mut written) = (found.clone(), Vec::new());
    for (key, value) in wanted {
        left.put(key, Some(value))?;
        let before = without_setup(found, key, record.written(&found.path, key));
        written.push(Written { key: key.clone(), before, value: value.clone() });
    }
    Ok((left, written))
}

/// What a key would hold had setup never run. A value that the user has changed since is kept.
pub fn without_setup(document: &Document, key: &[String], written: Option<&Written>) -> Option<Value> {
    let now = document.get(key)?;
    match written {
        Some(written) if written.value == *now => written.before.clone(),
        Some(written) if key == ["path"] => {
            let (before, ours) = (list(written.before.as_ref()), list(Some(&written.value)));
            let theirs: Vec<_> =
                list(Some(now)).into_iter().filter(|it| before.contains(it) || !ours.contains(it)).collect();
            (!theirs.is_empty()).then(|| theirs.into())
        }
        _ => Some(now.clone()),
    }
}

fn list(value: Option<&Value>) -> Vec<Value> {
    value.map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()])).unwrap_or_default()
}

/// The config's `path`: the user's own entries, then the folders in which this shell finds the programs, in the shell's
/// search order.
fn path(machine: &Machine<'_>, found: &Document) -> Vec<Value> {
    let Machine { settings, record, .. } = machine;
    let programs = machine.agents.iter().filter_map(|agent| agent.installed_program(&settings.host.policy).ok());
    let (search_path, open) =
        (program::helpers_path(&settings.host.policy), workspace::open_to_agents(&settings.host.policy));
    let find = |name: &str| program::find_tool(name, None, &settings.host.policy);
    let mut files = Vec::new();
    for program in programs {
        // A file that a wrapper names by its full path needs no entry in `path`.
        let searched = |file: &PathBuf| file.parent().is_some_and(|folder| search_path.iter().any(|it| it == folder));
        files.extend(program.files.into_iter().filter(searched).chain(program.interpreter.map(|(file, _)| file)));
        let by_name = program.path.file_name().and_then(|name| find(name.to_str()?));
        files.extend(by_name.filter(|file| *file == program.path));
    }
    // A virtual environment that happens to be active belongs to one project, so it is left out.
    let passing = |file: &PathBuf| settings.host.env().path("VIRTUAL_ENV").is_some_and(|venv| file.starts_with(venv));
    files.extend(TOOLS.iter().filter_map(|tool| find(tool)).filter(|file| !passing(file)));
    let mut folders: Vec<_> = files.iter().filter_map(|file| file.parent()).collect();
    folders.retain(|folder| !paths::inside_any(&paths::resolve(folder), &open));
    folders.sort_by_key(|folder| search_path.iter().position(|it| it == folder).unwrap_or(usize::MAX));

    let key = key(&["path"]);
    let mut entries = list(without_setup(found, &key, record.written(&found.path, &key)).as_ref());
    for folder in folders.into_iter().map(lasting) {
        let place = |entry: &str| paths::expand(entry.as_ref(), settings.host.home(), &settings.catalog.folder);
        if !entries.iter().filter_map(Value::as_str).any(|entry| place(entry) == folder) {
            entries.extend(folder.to_str().map(Value::from));
        }
    }
    entries
}

/// fnm gives each shell a link that is removed when the shell ends, so the link's target is used.
fn lasting(folder: &Path) -> PathBuf {
    if folder.iter().any(|part| part == "fnm_multishells") { paths::resolve(folder) } else { folder.into() }
}
