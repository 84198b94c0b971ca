//! Which runs may be forgotten.

use super::{Store, parsed};
use bridge_base::RunId;
use bridge_base::failure::Result;
use rusqlite::params;

/// What pruning needs to know of a run.
pub struct Retained {
    pub id: RunId,
    pub goal: Option<String>,
    pub isolation: Option<RunId>,
    /// The size of the run's own folder. For an isolated run stored in format version 1, this includes its copy.
    pub bytes: u64,
    pub is_old: bool,
    /// The run is active, or has work that exists nowhere else: files set aside, or unapplied work in its copy.
    pub is_held: bool,
    /// The run's journal has the only copy of something that the run deleted or overwrote.
    pub has_only_copy: bool,
    /// The run worked in a copy of format version 1, so its result does not say whether it left ignored files there.
    pub is_version_1: bool,
}

impl Store {
    /// Every run, oldest first. One that finished by `cutoff` is old.
    pub fn retained(&self, cutoff: &str) -> Result<Vec<Retained>> {
        let sql = "
            SELECT id, goal_id, isolation, bytes, finished_at <= ? AS is_old,
                   json_array_length(ending, '$.not_in_git') > 0 OR ending ->> '$.apply_took_only_copy' AS has_only_copy,
                   ending ->> '$.patch.tree' IS NOT NULL AS is_version_1,
                   finished_at IS NULL OR json_array_length(ending, '$.set_aside') > 0
                   OR isolation IS NOT NULL AND ending ->> '$.discarded_at' IS NULL AND (
                       applied_at IS NULL AND (ending ->> '$.unsaved_work' OR ending ->> '$.patch.files_changed' > 0)
                       OR ending ->> '$.apply_undone_by' IS NOT NULL AND applied_at IS NOT NULL
                       OR ending ->> '$.keeps_copy' AND NOT EXISTS (
                           SELECT 1 FROM runs AS later WHERE later.isolation = runs.isolation AND later.seq > runs.seq
                                                         AND later.ending ->> '$.patch' IS NOT NULL)
                   ) AS is_held
            FROM runs ORDER BY seq";
        self.all(sql, [cutoff], |row| {
            let flag = |name| row.get::<_, Option<bool>>(name).map(Option::unwrap_or_default);
            Ok(Retained {
                id: parsed(row, "id")?,
                goal: row.get("goal_id")?,
                isolation: row.get::<_, Option<String>>("isolation")?.map(|_| parsed(row, "isolation")).transpose()?,
                bytes: row.get::<_, i64>("bytes")?.cast_unsigned(),
                is_old: flag("is_old")?,
                is_held: flag("is_held")?,
                has_only_copy: flag("has_only_copy")?,
                is_version_1: flag("is_version_1")?,
            })
        })
    }

    pub fn set_bytes(&self, id: &RunId, bytes: u64) -> Result<()> {
        self.execute("UPDATE runs SET bytes = ? WHERE id = ?", params![bytes.cast_signed(), id.as_str()])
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
}
