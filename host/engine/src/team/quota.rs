//! Remembers whose quota is spent, so that a fallback does not ask them again before it resets. It is only a hint: if it
//! cannot be written or read, an agent is asked once more. Only a newer file is refused.

use super::reset_time;
use bridge_base::failure::{AtPath, Kind, Result};
use bridge_base::outcome::Status;
use bridge_base::{files, format, text};
use bridge_store::{Ending, Intent};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;
const DEFAULT_WAIT: SignedDuration = SignedDuration::from_hours(1);
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 32);

#[derive(Serialize, Deserialize)]
struct Spent {
    version: u32,
    until: i64,
}

/// Providers count some models apart.
fn file(state: &Path, agent: &str, model: Option<&str>) -> PathBuf {
    state.join("quotas").join(format!("{agent}-{}.json", &text::sha256(model.unwrap_or_default())[..16]))
}

pub fn note(state: &Path, intent: &Intent, ending: &Ending) {
    let file = file(state, &intent.adapter.name, intent.task.model.as_deref());
    match &ending.error {
        _ if intent.series.is_some() || format::read_if_whole::<Spent>(&file, VERSION).is_err() => {}
        Some(error) if error.kind == Kind::Quota => {
            let now = ZonedDateTime::now();
            let told = reset_time::named_in(&error.message, &now).map(|time| time.duration_since(now.timestamp()));
            let wait = told.filter(SignedDuration::is_positive).unwrap_or(DEFAULT_WAIT).min(LONGEST);
            let spent = Spent { version: VERSION, until: now.timestamp().as_second() + wait.as_secs() };
            let _ = files::private_dir(&state.join("quotas")).and_then(|()| files::write_json(&file, &spent));
        }
        _ if ending.status == Status::Completed => drop(files::remove_if_there(&file)),
        _ => {}
    }
}

pub fn spent_until(state: &Path, agent: &str, model: Option<&str>) -> Result<Option<Timestamp>> {
    let file = file(state, agent, model);
    let spent = format::read_if_whole::<Spent>(&file, VERSION).storing(&file)?;
    Ok(spent.and_then(|it| Timestamp::from_second(it.until).ok()).filter(|until| *until > Timestamp::now()))
}
