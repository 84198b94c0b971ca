//! The administrator's defaults: a config file that lies under each user's own.

use crate::file::{ConfigFile, read_toml};
use bridge_base::failure::{Result, invalid};
use std::path::Path;
use toml::{Table, Value};

/// The lists that add up. For any other key, the user's value stands.
const ADDED: &[&str] = &["allow_host", "allow_read", "allow_write", "allow_socket", "pass_env", "deny_read"];
#[rustfmt::skip]
const PATHS: &[&str] = &[
    "workspace", "trust", "revoked", "log_dir", "state", "path", "folder", "syslog", "entry", "allow_read", "allow_write",
    "allow_socket", "read", "write", "protected",
];
/// These hold a path only if it looks like one.
const NAMES_OR_PATHS: &[&str] = &["adapter", "command"];

/// Both files as one. None if there are no defaults.
pub fn under(users: &Path, defaults: &Path) -> Result<Option<ConfigFile>> {
    // Each file is checked alone first, so that an error names its file and line.
    let Some(alone) = read_toml::<ConfigFile>(defaults)? else { return Ok(None) };
    crate::admin::check_syslog(&alone.audit, defaults)?;
    let mut merged = read_toml(defaults)?.unwrap_or_default();
    anchor(&mut merged, defaults.parent().unwrap_or(defaults));
    lay_over(&mut merged, read_toml(users)?.unwrap_or_default());
    let wrong = |cause| invalid(format!("Cannot use {} with {}: {cause}.", users.display(), defaults.display()));
    merged.try_into().map(Some).map_err(wrong)
}

/// A relative path starts at the folder of the file that has it.
fn anchor(table: &mut Table, folder: &Path) {
    for (key, value) in table.iter_mut().filter(|(key, _)| *key != "config") {
        let items = match value {
            Value::Table(inner) => {
                anchor(inner, folder);
                continue;
            }
            Value::Array(items) => &mut items[..],
            one => std::slice::from_mut(one),
        };
        for item in items {
            let is_path = |text: &&str| {
                PATHS.contains(&&**key)
                    || NAMES_OR_PATHS.contains(&&**key) && (text.contains('/') || text.ends_with(".wasm"))
            };
            if let Some(path) = item.as_str().filter(is_path).filter(|text| !text.starts_with('~')) {
                *item = folder.join(path).to_string_lossy().into_owned().into();
            }
        }
    }
}

fn lay_over(lower: &mut Table, upper: Table) {
    let list = |value| if let Value::Array(items) = value { items } else { vec![value] };
    for (key, value) in upper {
        let merged = match (lower.remove(&key), value) {
            (Some(Value::Table(mut below)), Value::Table(above)) => {
                lay_over(&mut below, above);
                below.into()
            }
            (Some(below), above) if ADDED.contains(&&*key) => [list(below), list(above)].concat().into(),
            (_, above) => above,
        };
        lower.insert(key, merged);
    }
}
