//! Keeps a run's copy of a sign-in in step with the user's, in both directions, since a refresh token works only once.

use bridge_base::files;
use bridge_base::tree::Tree;
use bridge_policy::folders::{Masked, Private};
use serde_json::{Map, Value};
use std::io::{self, Write};
use std::path::Path;

const LARGEST: u64 = 4 << 20;

/// Whether every string in `new` that starts with `prefix` was at the same place in `old`. False if `new` does not
/// parse, since the CLI might still parse it.
pub fn gains_no_command(old: &[u8], new: &[u8], prefix: &str) -> bool {
    fn holds(old: &Value, new: &Value, prefix: &str) -> bool {
        match new {
            Value::String(text) => old == new || !text.trim_start().starts_with(prefix),
            Value::Array(items) => items.iter().enumerate().all(|(at, item)| holds(&old[at], item, prefix)),
            Value::Object(fields) => fields.iter().all(|(key, field)| holds(&old[key], field, prefix)),
            _ => true,
        }
    }
    serde_json::from_slice(new).is_ok_and(|new| holds(&serde_json::from_slice(old).unwrap_or_default(), &new, prefix))
}

/// Copies into `old` each value of `new` that is neither null nor an empty string. No key is removed.
fn refresh(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in new {
                refresh(old.entry(key).or_insert_with(|| value.clone()), value);
            }
        }
        (Value::Object(_), _) | (_, Value::Null) => {}
        (old, new) if new != "" => *old = new,
        _ => {}
    }
}

/// The user's file with the run's changes since `base`. None while the run's file is half written.
///
/// A run cannot add a top-level entry or empty one. If both sides have changed an entry, the user's change wins.
fn merged(base: &[u8], users: &[u8], runs: &[u8]) -> Option<Vec<u8>> {
    let Ok(Value::Object(first)) = serde_json::from_slice(base) else {
        return (!runs.is_empty()).then(|| if users == base { runs } else { users }.into());
    };
    let (Ok(Value::Object(before)), Ok(Value::Object(changed))) =
        (serde_json::from_slice(users), serde_json::from_slice(runs))
    else {
        return None;
    };
    let mut after = before.clone();
    for (key, value) in changed.into_iter().filter(|(key, _)| before.get(key) == first.get(key)) {
        after.get_mut(&key).into_iter().zip([value]).for_each(|(old, new)| refresh(old, new));
    }
    if after == before { Some(users.into()) } else { serde_json::to_vec_pretty(&after).ok() }
}

fn entries(file: &[u8]) -> Option<Map<String, Value>> {
    serde_json::from_slice(file).ok()
}

/// The user's file as the run may see it: the entries that cross as they are now, and the others as the run last had them.
fn as_shown(masked: &Masked, stored: &[u8], base: Option<&[u8]>) -> io::Result<Vec<u8>> {
    let mut shown = base.and_then(entries).unwrap_or_else(|| masked.first.clone());
    shown.extend(entries(stored).into_iter().flatten().filter(|(key, _)| masked.crossing.contains(key)));
    Ok(serde_json::to_vec_pretty(&shown)?)
}

/// The user's file with the entries of `new` that cross. None if that changes nothing.
fn put_back(masked: &Masked, stored: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    fn without(value: &mut Value, is_placeholder: &impl Fn(&Value) -> bool) {
        match value {
            Value::Array(items) => items.retain(|item| !is_placeholder(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| without(field, is_placeholder));
                fields.retain(|_, field| !is_placeholder(field));
            }
            _ if is_placeholder(value) => *value = Value::Null,
            _ => {}
        }
    }
    let is_placeholder = |value: &Value| masked.placeholders.iter().any(|it| value.to_string().contains(it));
    let before = entries(stored)?;
    let mut after = before.clone();
    for (key, mut value) in entries(new)?.into_iter().filter(|(key, _)| masked.crossing.contains(key)) {
        without(&mut value, &is_placeholder);
        after.get_mut(&key).into_iter().zip([value]).for_each(|(old, new)| refresh(old, new));
    }
    (after != before).then(|| serde_json::to_vec_pretty(&after).ok())?
}

/// Saves a sign-in that the run has refreshed, and gives the run a sign-in that the user has refreshed.
pub fn exchange(folder: &Private) -> io::Result<()> {
    for (name, store) in &folder.sign_ins {
        let read = |folder: &Path| files::read_at_most(Tree::open(folder)?.read(name.as_ref())?, LARGEST);
        // The user may have signed out. A run never signs them in.
        let Some(stored) = std::fs::read(store).ok().filter(|bytes| !bytes.is_empty()) else { continue };
        let (base, runs, masked) = (read(&folder.agreed).ok(), read(&folder.ours).ok(), folder.masked.get(name));
        let users = match masked {
            Some(it) if it.crossing.is_empty() && base.is_some() => continue,
            Some(it) => as_shown(it, &stored, base.as_deref())?,
            None => stored.clone(),
        };
        let agreed = match base.as_ref().zip(runs.as_ref()).filter(|(base, runs)| base != runs) {
            Some((base, runs)) => {
                let harmless =
                    |new: &Vec<u8>| folder.command_prefix.get(name).is_none_or(|it| gains_no_command(&users, new, it));
                let Some(new) = merged(base, &users, runs).filter(harmless) else { continue };
                if let Some(changed) =
                    masked.map_or((new != users).then(|| new.clone()), |it| put_back(it, &stored, &new))
                {
                    save(store, &changed)?;
                }
                new
            }
            None if base.as_ref() == Some(&users) => continue,
            None => users,
        };
        files::private_dir(&folder.agreed)?;
        let mut copy = tempfile::NamedTempFile::new_in(&folder.agreed)?;
        copy.write_all(&agreed)?;
        // If the run has written its copy again meanwhile, that copy is left for the next exchange.
        if read(&folder.ours).ok() == runs {
            copy.persist(folder.ours.join(name))?;
        }
        files::replace(&folder.agreed.join(name), &agreed)?;
    }
    Ok(())
}

/// Removes the run's copies of sign-ins and extracts, since its folder may be kept after the run.
pub fn forget(folder: &Private) -> io::Result<()> {
    let copies = folder.sign_ins.iter().chain(&folder.extracts).map(|(name, _)| folder.ours.join(name));
    for copy in copies {
        std::fs::remove_file(&copy).or_else(|_| files::remove_tree(&copy))?;
    }
    files::remove_tree(&folder.agreed)
}

pub(crate) fn save(store: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(store.parent().unwrap_or(store))?;
    file.write_all(content).and_then(|()| file.as_file().sync_data())?;
    Ok(file.persist(store).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_keeps_its_own_refresh_and_a_run_removes_nothing() {
        let merge = |users: &str, runs: &str| {
            let bytes = merged(br#"{"a":1,"b":1}"#, users.as_bytes(), runs.as_bytes())?;
            Some(serde_json::from_slice::<Value>(&bytes).unwrap().to_string())
        };
        assert_eq!(merge(r#"{"a":2,"b":1}"#, r#"{"a":1,"b":3}"#).unwrap(), r#"{"a":2,"b":3}"#);
        assert_eq!(merge(r#"{"a":2,"b":1}"#, r#"{"a":3,"b":1}"#).unwrap(), r#"{"a":2,"b":1}"#);
        assert_eq!(merge(r#"{"a":1,"b":1}"#, r#"{"a":null,"b":"","c":1}"#).unwrap(), r#"{"a":1,"b":1}"#);
        assert_eq!(merge(r#"{"a":1,"b":1}"#, r#"{"a":"#), None);
    }
}
