//! Removes old runs. Audit logs, unapplied patches and files set aside are never touched.

use super::engine::Engine;
use crate::failure::{OrFail, Result};
use crate::files;
use crate::journal::Header;
use crate::store::RunId;
use crate::workspace::Isolation;
use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(3600);
/// A temporary folder of no active run is left this long, since a short command may be using it.
const SCRATCH_AGE: Duration = Duration::from_secs(24 * 3600);

fn older_than(path: &Path, age: Duration) -> bool {
    path.symlink_metadata().and_then(|found| found.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|it| it > age))
}

/// Runners call this as they leave, so no call waits for it.
pub fn now_and_then(engine: &Engine) -> Result<()> {
    let stamp = engine.settings.state.join("pruned");
    let due = older_than(&stamp, INTERVAL);
    if due || !stamp.exists() {
        files::replace(&stamp, b"").storing(&stamp)?;
    }
    let limits = &engine.settings.limits;
    if due { engine.prune(limits.keep_days, limits.keep_bytes, false).map(drop) } else { Ok(()) }
}

impl Engine {
    /// Returns the runs removed, with their sizes.
    pub fn prune(&self, keep_days: u32, keep_bytes: u64, dry_run: bool) -> Result<Vec<(RunId, u64)>> {
        self.recover()?;
        let state = &self.settings.state;
        let cutoff = jiff::Timestamp::now()
            .checked_sub(jiff::SignedDuration::from_hours(24 * i64::from(keep_days.min(100_000))));
        let cutoff = format!("{:.3}", cutoff.unwrap_or_default());
        if dry_run {
            return self.store(|store| store.expired(&cutoff, keep_bytes));
        }
        // Only what the store has just let go of is removed, so a replaced database costs no file.
        let (expired, copies) = self.store(|store| {
            store.atomically(|| {
                let expired = store.expired(&cutoff, keep_bytes)?;
                let mut copies = Vec::new();
                for (id, _) in &expired {
                    copies.extend(store.run(id)?.and_then(|run| run.intent.isolation));
                }
                store.forget(&expired, &cutoff)?;
                copies.retain(|copy| store.uses_isolation(copy) == Ok(false));
                Ok((expired, copies))
            })
        })?;
        let folders = expired
            .iter()
            .map(|(id, _)| self.folder(id).path)
            .chain(copies.iter().map(|id| Isolation::of(state, id).folder));
        // The folder is missing until a run has written.
        let journals = state.join("journals").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let gone: HashSet<_> = expired.iter().map(|(id, _)| id).collect();
        let journals = journals
            .take_while(|_| !gone.is_empty())
            .filter(|it| Header::read(it).is_ok_and(|it| gone.contains(&it.run)));
        folders.chain(journals).try_for_each(|folder| files::remove_tree(&folder).storing(&folder))?;

        let in_use: Vec<_> = self
            .store(|store| store.active(u32::MAX))?
            .iter()
            .map(|id| self.folder(id))
            .flat_map(|it| [it.cli(), it.tmp])
            .collect();
        for scratch in state.join("tmp").read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !in_use.contains(&scratch) && older_than(&scratch, SCRATCH_AGE) {
                files::remove_tree(&scratch).storing(&scratch)?;
            }
        }
        Ok(expired)
    }
}
