//! The Claude Code plugin. Its files are in the binary, and claude installs them from a marketplace on disk.

use super::clients::{Client, claude_folder};
use super::command::{self, ClientProgram};
use super::document::{Document, Key, Syntax, key};
use super::record::{Plugin, Record, Written};
use super::{Machine, NAME, Plan};
use bridge_base::failure::{AtPath, Result};
use bridge_base::{files, text};
use std::path::{Path, PathBuf};

const ID: &str = "bridge-host@bridge-host";

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../plugin/", $name)))),*] };
}
const FILES: [(&str, &str); 6] = embedded![
    ".claude-plugin/marketplace.json",
    ".claude-plugin/plugin.json",
    "commands/delegate.md",
    "commands/best-of.md",
    "commands/second-opinion.md",
    "commands/forum.md"
];

/// What claude adds to the user's settings.
fn keys() -> [Key; 2] {
    [key(&["extraKnownMarketplaces", NAME]), key(&["enabledPlugins", ID])]
}

fn settings(claude_folder: &Path) -> Result<Document> {
    Document::read(&claude_folder.join("settings.json"), Syntax::Jsonc)
}

fn source(record: &Record) -> PathBuf {
    record.folder.join("plugin")
}

pub fn plan(machine: &Machine<'_>, plan: &mut Plan) -> Result<()> {
    let Some(claude) = ClientProgram::find(Client::Claude, machine.settings) else { return Ok(()) };
    let claude_folder = claude_folder(&machine.settings.host);
    let (found, digest) = (settings(&claude_folder)?, text::sha256(FILES.map(|(_, content)| content).concat()));
    let [has_marketplace, has_plugin] = keys().map(|key| found.get(&key).is_some());
    let earlier = machine.record.plugin.as_ref();
    if earlier.is_none() && (has_marketplace || has_plugin) {
        plan.notes.push(format!("Claude Code has a {NAME} plugin that setup did not install, and it stays."));
        return Ok(());
    }
    if has_plugin && source(&machine.record).is_dir() && earlier.is_some_and(|it| it.digest.as_ref() == Some(&digest)) {
        return Ok(());
    }
    found.check_writable()?;
    let lines = vec![
        "Claude Code: install the plugin with /delegate, /best-of, /second-opinion and /forum, with `claude plugin install`".into(),
        format!("two keys in {}", machine.shown(&found.path)),
    ];
    plan.step(lines, move |record| {
        let (source, found) = (source(record), settings(&claude_folder)?);
        let renewing = record.plugin.replace(Plugin { claude_folder: claude_folder.clone(), digest: None }).is_some();
        record.make(&claude_folder)?;
        record.save()?;
        files::remove_tree(&source).storing(&source)?;
        for (file, content) in FILES.map(|(name, content)| (source.join(name), content)) {
            let folder = file.parent().unwrap_or(&source);
            files::private_dir(folder).and_then(|()| files::replace(&file, content.as_bytes())).storing(&file)?;
        }
        let made = command::trying(&found, record, || {
            if renewing {
                withdraw(&claude, &claude_folder)?;
            }
            claude.run(&["plugin".as_ref(), "marketplace".as_ref(), "add".as_ref(), source.as_os_str()])?;
            claude.run(&["plugin", "install", "--scope", "user", ID])
        })?;
        let (mut left, mut written) = (found.clone(), Vec::new());
        // A plugin that the user has switched off stays off.
        for key in keys().into_iter().filter(|key| found.get(key).is_none()) {
            left.put(&key, made.get(&key))?;
            written.extend(made.get(&key).map(|value| Written { key, before: None, value: value.clone() }));
        }
        record.plugin = Some(Plugin { claude_folder, digest: Some(digest) });
        record.note(&found, &left, None, &written)?;
        left.save()
    });
    Ok(())
}

/// Removing the marketplace uninstalls its plugins. claude would keep their cached files for some days.
fn withdraw(claude: &ClientProgram, claude_folder: &Path) -> Result<()> {
    let known = Document::read(&claude_folder.join("plugins/known_marketplaces.json"), Syntax::Json)?;
    if known.get(&key(&[NAME])).is_some() {
        claude.run(&["plugin", "marketplace", "remove", NAME])?;
    }
    let cache = claude_folder.join("plugins/cache").join(NAME);
    files::remove_tree(&cache).storing(&cache)
}

/// If claude is no longer installed, only its settings are cleaned.
pub fn remove(plugin: &Plugin, claude: Option<&ClientProgram>, record: &mut Record) -> Result<()> {
    let found = settings(&plugin.claude_folder)?;
    found.check_writable()?;
    if let Some(claude) = claude {
        command::trying(&found, record, || withdraw(claude, &plugin.claude_folder))?;
    }
    super::uninstall::undo(&found, &keys().map(|key| (key, None)), record)?;
    files::remove_tree(&source(record)).storing(&record.folder)?;
    record.plugin = None;
    record.save()
}
