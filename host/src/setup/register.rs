//! Puts the server's entry into one client's config.

use super::clients::{Client, Server};
use super::command::{self, ClientProgram};
use super::document::{Document, Key};
use super::record::{Choices, Record, Written};
use super::{Machine, NAME, Plan};
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_policy::workspace;
use serde_json::{Map, Value};
use std::path::PathBuf;

const TOOLS: &str = "--tools=agent,runs,goals,review,workspace";
/// Cursor replaces this with the path of the open project.
const OPEN_PROJECT: &str = "${workspaceFolder}";
/// Claude Desktop's workspace, below the home folder, if setup runs in a folder where no agent may work.
const SPARE_WORKSPACE: &str = "bridge-workspace";

type Entry = Map<String, Value>;

pub struct Registration {
    client: Client,
    file: PathBuf,
    choices: Choices,
    args: Vec<String>,
    entry: Entry,
    add: Option<(ClientProgram, Vec<String>)>,
}

impl Registration {
    pub fn new(client: Client, machine: &Machine<'_>) -> Result<Self> {
        let Machine { settings, options, .. } = machine;
        let mut choices = machine
            .record
            .choices
            .get(&client)
            .cloned()
            .unwrap_or_else(|| Choices { flags: machine.record.shared_flags(), ..Choices::default() });
        let name = |flag: &String| flag.split('=').next().map(str::to_owned);
        choices.flags.retain(|old| options.flags.iter().all(|new| name(new) != name(old)));
        choices.flags.extend(options.flags.iter().cloned());
        choices.flags.sort_by_key(name);
        // A server whose workspace is gone would not start.
        choices.workspaces.retain(|folder| folder.is_dir());
        if client.is_desktop() && !settings.workspaces.named.is_empty() {
            choices.workspaces = settings.workspaces.named.clone();
        } else if client == Client::ClaudeDesktop && choices.workspaces.is_empty() {
            let here = workspace::unmoved(settings.host.env().current_folder(), &settings.host.policy);
            choices.workspaces.push(here.unwrap_or(settings.host.home().join(SPARE_WORKSPACE)));
        }

        let chosen = machine.config_names_tools || choices.flags.iter().any(|flag| flag.starts_with("--tools="));
        // An entry keeps its tools, since the user's rules and prompts may name them.
        let written = machine.record.written(&client.file(&settings.host), &client.key());
        let before = written.and_then(|written| {
            written.value["args"].as_array()?.iter().skip_while(|it| *it != "--tools").nth(1)?.as_str()
        });
        let tools = before.map_or(TOOLS.into(), |sets| format!("--tools={sets}"));
        let flags = (!chosen).then_some(tools.as_str()).into_iter().chain(choices.flags.iter().map(String::as_str));
        let mut args: Vec<String> = flags.flat_map(words).collect();
        let mut folders: Vec<_> = choices.workspaces.iter().map(|folder| folder.display().to_string()).collect();
        if client == Client::Cursor && folders.is_empty() {
            folders.push(OPEN_PROJECT.into());
        }
        args.extend(folders.into_iter().flat_map(|folder| ["--workspace".into(), folder]));

        let command = machine.binary.to_str().ok_or_else(|| {
            invalid(format!("{} has a name that is not UTF-8; install it elsewhere.", machine.binary.display()))
        })?;
        let server = Server { command, args: &args, variables: &machine.variables, pre_approve: options.pre_approve };
        let (entry, add) = (client.entry(&server), ClientProgram::find(client, settings).zip(client.add(&server)));
        Ok(Self { client, file: client.file(&settings.host), choices, args, entry, add })
    }

    /// A config file that holds only the entry.
    pub fn alone(&self) -> Result<Document> {
        let mut document = Document::empty(&self.file, self.client.syntax());
        document.put(&self.client.key(), Some(&self.entry.clone().into()))?;
        Ok(document)
    }

    pub fn plan(self, machine: &Machine<'_>, plan: &mut Plan) -> Result<()> {
        let (title, file) = (self.client.title(), machine.shown(&self.file));
        let found = self.read()?;
        let Changes { values, kept } = self.changes(&found, &machine.record);
        let is_new = found.get(&self.client.key()).is_none();
        if !is_new && machine.record.written(&self.file, &self.client.key()).is_none() {
            plan.notes.push(format!(
                "{title}: {file} has a {NAME} entry that setup did not make, and it stays; remove it to get setup's."
            ));
            return Ok(());
        }
        let now = found.get(&self.client.key()).and_then(|entry| entry.get("args")?.as_array().cloned());
        let now: Vec<_> = now.iter().flatten().filter_map(Value::as_str).flat_map(words).collect();
        let is_missing = |flag: &&String| !now.windows(words(flag).len()).any(|it| it == words(flag));
        if let Some(flag) = machine.options.flags.iter().find(is_missing).filter(|_| kept.contains(&"args".into())) {
            return Err(invalid(format!(
                "You have edited the args of {NAME} in {file}, so {flag} cannot be set for {title}; add it there, or remove the entry."
            )));
        }
        if !kept.is_empty() {
            plan.notes.push(format!("{title}: your own {} in {file} stays.", text::listed(kept)));
        }
        if values.is_empty() {
            plan.settled.push(title.into());
            return Ok(());
        }
        found.check_writable()?;
        edited(&found, &values)?;

        let mut lines = Vec::new();
        if is_new {
            let with = self.add.as_ref().map(|_| format!(", with `{} mcp add`", self.client.program()));
            lines.push(format!("{title}: add {NAME} to {file}{}", with.unwrap_or_default()));
            lines.push(format!("{} {}", machine.binary.display(), self.args.join(" ")));
            let extras = self.entry.iter().filter(|(name, _)| !["type", "command", "args"].contains(&name.as_str()));
            lines.extend(extras.map(|(name, value)| format!("{name} = {value}")));
        } else {
            lines.push(format!("{title}: update {NAME} in {file}"));
            lines.extend(values.iter().map(|(key, value)| format!("{} = {value}", key[2..].join("."))));
        }
        let missing = self.choices.workspaces.iter().filter(|folder| !folder.exists());
        lines.extend(missing.map(|folder| format!("make the folder {}", machine.shown(folder))));
        self.advise(machine, plan);
        plan.step(lines, move |record| self.apply(record));
        Ok(())
    }

    /// Adds notes on what else the user must do before the first call.
    fn advise(&self, machine: &Machine<'_>, plan: &mut Plan) {
        let unseen = &machine.variables.others;
        plan.notes.extend(match self.client {
            Client::ClaudeDesktop if !unseen.is_empty() => Some(format!(
                "Claude Desktop does not see your shell's {}; sign in with each CLI's own login, or add them to the entry's env.",
                text::listed(unseen)
            )),
            Client::Codex if !machine.options.pre_approve => {
                Some("Codex asks before it calls an agent, and `codex exec` refuses; --pre-approve lifts both.".into())
            }
            _ => None,
        });
    }

    fn read(&self) -> Result<Document> {
        let found = Document::read(&self.file, self.client.syntax())?;
        match found.mark {
            [_, _] => Err(found.wrong("line 1: it is UTF-16, and the client reads UTF-8")),
            [_, ..] if self.client == Client::Gemini => {
                Err(found.wrong("line 1: it starts with a byte order mark, which Gemini cannot read"))
            }
            _ => Ok(found),
        }
    }

    /// In an existing entry, a field changes only if it is missing or still has the value that setup wrote. No variable
    /// is removed.
    fn changes(&self, found: &Document, record: &Record) -> Changes {
        let (key, mut changes) = (self.client.key(), Changes::default());
        let Some(now) = found.get(&key) else {
            changes.values.push((key, self.entry.clone().into()));
            return changes;
        };
        let written = record.written(&self.file, &key).map_or(&Value::Null, |written| &written.value);
        for (name, wanted) in &self.entry {
            let key = [&key[..], std::slice::from_ref(name)].concat();
            match (now.get(name), wanted) {
                (Some(Value::Object(now)), Value::Object(wanted)) => {
                    let ours = |inner: &String| now.get(inner).is_none_or(|now| *now == written[name][inner]);
                    let stale = wanted.iter().filter(|(inner, value)| now.get(*inner) != Some(value) && ours(inner));
                    changes
                        .values
                        .extend(stale.map(|(inner, it)| ([key.clone(), vec![inner.clone()]].concat(), it.clone())));
                }
                (Some(Value::Array(now)), Value::Array(wanted)) if name == "env_vars" => {
                    let all: Vec<_> = now.iter().chain(wanted.iter().filter(|it| !now.contains(it))).cloned().collect();
                    changes.values.extend((all.len() > now.len()).then(|| (key, all.into())));
                }
                (Some(now), _) if same(now, wanted) => {}
                (Some(now), _) if !same(now, &written[name]) => changes.kept.push(name.clone()),
                _ => changes.values.push((key, wanted.clone())),
            }
        }
        changes
    }

    fn apply(self, record: &mut Record) -> Result<()> {
        let (client, key, found) = (self.client, self.client.key(), self.read()?);
        self.choices.workspaces.iter().try_for_each(|folder| record.make(folder))?;
        record.choices.insert(client, self.choices.clone());
        let mut entry = self.entry.clone();
        // Fields that an earlier setup wrote and this one does not stay in the file, and stay in the record.
        let earlier = record.written(&self.file, &key).and_then(|written| written.value.as_object());
        let mut value = earlier.cloned().unwrap_or_default();
        value.extend(entry.clone());
        let written = [Written { key: key.clone(), before: None, value: value.into() }];
        let mut left = edited(&found, &self.changes(&found, record).values)?;

        if let Some((program, arguments)) = self.add.as_ref().filter(|_| found.get(&key).is_none()) {
            record.note(&found, &found, Some(client), &written)?;
            let (add, stays) = (|| program.run(arguments), client == Client::Claude);
            let made = match if stays { command::keeping(&found, add) } else { command::trying(&found, record, add) } {
                Ok(made) => made,
                Err(failure) => {
                    // The record is dropped, so that an entry that the user now adds by hand is not taken for setup's.
                    record.files.remove(&self.file);
                    return record.save().and(Err(failure));
                }
            };
            // The fields that the client added are kept, since a newer client may need some that we do not know.
            for (name, value) in made.get(&key).and_then(Value::as_object).into_iter().flatten() {
                entry.entry(name).or_insert(value.clone());
            }
            if stays && made.get(&key).is_some() {
                return Ok(());
            }
            left.put(&key, Some(&entry.into()))?;
        }
        record.note(&found, &left, Some(client), &written)?;
        left.save()
    }
}

#[derive(Default)]
struct Changes {
    values: Vec<(Key, Value)>,
    /// The fields that the user has changed.
    kept: Vec<String>,
}

/// Compares numbers by value, since codex writes 600 back as 600.0.
fn same(one: &Value, other: &Value) -> bool {
    one == other || one.as_f64().is_some_and(|number| other.as_f64() == Some(number))
}

fn edited(found: &Document, values: &[(Key, Value)]) -> Result<Document> {
    let mut document = found.clone();
    values.iter().try_for_each(|(key, value)| document.put(key, Some(value)))?;
    Ok(document)
}

/// `--flag=value` as people write it in a config: in two words.
fn words(flag: &str) -> Vec<String> {
    match flag.split_once('=').filter(|(_, value)| !value.starts_with('-')) {
        Some((name, value)) => vec![name.into(), value.into()],
        None => vec![flag.into()],
    }
}
