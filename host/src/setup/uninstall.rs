//! Undoes what the record lists, except for what the user has changed since.

use super::clients::{Client, command_of};
use super::command::{self, ClientProgram};
use super::document::{self, Document, Key};
use super::record::{Edited, Record};
use super::{NAME, Plan, config, plugin, shown};
use bridge_base::failure::{AtPath, Result};
use bridge_config::Settings;
use serde_json::Value;
use std::path::Path;

pub fn plan(settings: &Settings, record: &Record) -> Plan {
    let mut plan = Plan::default();
    let claude = ClientProgram::find(Client::Claude, settings);
    if let Some(plugin) = record.plugin.clone() {
        let claude = claude.clone().filter(|_| plugin.claude_folder == super::clients::claude_folder(&settings.host));
        plan.step(vec!["Claude Code: remove the plugin".into()], move |record| {
            plugin::remove(&plugin, claude.as_ref(), record)
        });
    }
    let of_plugin =
        |file: &Path| record.plugin.as_ref().is_some_and(|it| file == it.claude_folder.join("settings.json"));
    for (file, edited) in record.files.iter().filter(|(file, _)| !of_plugin(file)) {
        let claude = claude.clone().filter(|_| *file == Client::Claude.file(&settings.host));
        let planned = plan_file(file, edited, claude, settings, &mut plan);
        plan.problems.extend(planned.err());
    }
    for (link, target) in record.links.clone() {
        if link.read_link().is_ok_and(|now| now == target) {
            plan.step(vec![format!("Remove the link {}", shown(&link, settings))], move |_| {
                document::remove(&link).storing(&link)
            });
        } else if link.symlink_metadata().is_ok() {
            plan.notes.push(format!("{} is no longer setup's link, and stays.", shown(&link, settings)));
        }
    }
    plan
}

fn plan_file(
    file: &Path,
    edited: &Edited,
    claude: Option<ClientProgram>,
    settings: &Settings,
    plan: &mut Plan,
) -> Result<()> {
    let (now, name) = (Document::read(file, edited.syntax)?, shown(file, settings));
    let mut keys = Vec::new();
    for written in &edited.keys {
        let Some(value) = now.get(&written.key) else { continue };
        // An entry that still starts our binary is ours, whatever has been added to it.
        let restored = match edited.client {
            Some(_) => (command_of(value) != command_of(&written.value)).then(|| value.clone()),
            None => config::without_setup(&now, &written.key, Some(written)),
        };
        if restored.as_ref() == Some(value) {
            plan.notes.push(format!("You have changed {} in {name}, so it stays.", written.key.join(".")));
        } else {
            keys.push((written.key.clone(), restored));
        }
    }
    if keys.is_empty() {
        return Ok(());
    }
    now.check_writable()?;
    edited.undone(&now, &keys)?;
    let what = match edited.client {
        Some(client) => format!("{}: remove {NAME} from {name}", client.title()),
        None => format!("Undo {} in {name}", bridge_base::text::listed(keys.iter().map(|(key, _)| key.join(".")))),
    };
    plan.step(vec![what], move |record| {
        let mut now = Document::read(&now.path, now.syntax)?;
        if let Some(claude) = claude {
            now = command::keeping(&now, || claude.run(&["mcp", "remove", "--scope", "user", NAME]))?;
        }
        undo(&now, &keys, record)
    });
    Ok(())
}

pub fn undo(now: &Document, keys: &[(Key, Option<Value>)], record: &mut Record) -> Result<()> {
    match record.files.get(&now.path).map(|edited| edited.undone(now, keys)).transpose()? {
        Some(Some(left)) if left.text != now.text => left.save()?,
        Some(None) => now.delete()?,
        _ => {}
    }
    record.files.remove(&now.path);
    record.save()
}
