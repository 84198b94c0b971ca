//! Which runs may be forgotten.

use super::{RunId, Store, parsed};
use crate::failure::Result;
use rusqlite::params;

impl Store {
    /// Finished runs from before `cutoff`, and those beyond `most_bytes`: large ones first, then the oldest. Never one
    /// with an unapplied patch or files set aside, and a goal's runs go together or not at all.
    pub fn expired(&self, cutoff: &str, most_bytes: u64) -> Result<Vec<(RunId, u64)>> {
        let sql = "
            WITH free AS (
                SELECT id, goal_id, bytes, finished_at,
                       sum(bytes * (bytes <= ?2)) OVER (ORDER BY bytes > ?2 / 64, seq DESC) AS total FROM runs
                WHERE finished_at IS NOT NULL AND json_array_length(ending, '$.set_aside') = 0
                  AND (applied_at IS NOT NULL
                       OR ending ->> '$.unsaved_work' IS NOT 1 AND coalesce(ending ->> '$.patch.files_changed', 0) = 0)
            ), old AS (SELECT * FROM free WHERE finished_at <= ?1 OR total > ?2 OR bytes > ?2)
            SELECT id, bytes FROM old
            WHERE goal_id IS NULL
               OR NOT EXISTS (SELECT 1 FROM runs WHERE runs.goal_id = old.goal_id AND runs.id NOT IN (SELECT id FROM old))";
        let most_bytes = i64::try_from(most_bytes).unwrap_or(i64::MAX);
        self.all(sql, params![cutoff, most_bytes], |row| {
            Ok((parsed(row, "id")?, row.get::<_, i64>("bytes")?.cast_unsigned()))
        })
    }

    pub fn forget(&self, runs: &[(RunId, u64)], cutoff: &str) -> Result<()> {
        for (id, _) in runs {
            self.execute("DELETE FROM goals WHERE id = (SELECT goal_id FROM runs WHERE id = ?)", [id.as_str()])?;
            self.execute("DELETE FROM runs WHERE id = ?", [id.as_str()])?;
        }
        let sql =
            "DELETE FROM goals WHERE created_at <= ? AND NOT EXISTS (SELECT 1 FROM runs WHERE goal_id = goals.id)";
        self.execute(sql, [cutoff])
    }

    /// The run that worked in a private copy last, or that is about to.
    pub fn latest_in(&self, isolation: &RunId) -> Result<Option<RunId>> {
        let sql = "SELECT id FROM runs WHERE isolation = ? AND (started_at IS NOT NULL OR finished_at IS NULL)
                   ORDER BY seq DESC LIMIT 1";
        Ok(self.all(sql, [isolation.as_str()], |row| parsed(row, "id"))?.pop())
    }

    pub fn uses_isolation(&self, isolation: &RunId) -> Result<bool> {
        Ok(!self.all("SELECT 1 FROM runs WHERE isolation = ? LIMIT 1", [isolation.as_str()], |_| Ok(()))?.is_empty())
    }
}
