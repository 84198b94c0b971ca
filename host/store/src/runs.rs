//! Reading runs, and moving them on to their end.

use super::{Ending, Progress, Run, Store, json, now, parsed, to_json};
use bridge_base::RunId;
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use rusqlite::{Row, params};
use std::path::{Path, PathBuf};

pub(super) fn run(row: &Row<'_>) -> rusqlite::Result<Run> {
    Ok(Run {
        id: parsed(row, "id")?,
        status: parsed(row, "status")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
        started_at: row.get("started_at")?,
        finished_at: row.get("finished_at")?,
        applied_at: row.get("applied_at")?,
        intent: json(row, "intent")?,
        progress: json(row, "progress")?,
        ending: json(row, "ending")?,
    })
}

impl Store {
    pub fn run(&self, id: &RunId) -> Result<Option<Run>> {
        Ok(self.all("SELECT * FROM runs WHERE id = ?", [id.as_str()], run)?.pop())
    }

    pub fn active(&self) -> Result<Vec<RunId>> {
        self.all("SELECT id FROM runs WHERE finished_at IS NULL ORDER BY seq", [], |row| parsed(row, "id"))
    }

    pub fn active_steps(&self, series: &RunId) -> Result<Vec<RunId>> {
        let sql = "SELECT id FROM runs WHERE finished_at IS NULL AND intent ->> 'step_of' = ?";
        self.all(sql, [series.as_str()], |row| parsed(row, "id"))
    }

    /// Newest first. `roots` keeps to the runs in or below those folders.
    pub fn list(&self, roots: Option<&[PathBuf]>, status: Option<Status>, limit: u32) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs
                   WHERE (?1 IS NULL OR EXISTS (SELECT 1 FROM json_each(?1) WHERE instr(workspace || '/', value || '/') = 1))
                     AND (?2 IS NULL OR status = ?2)
                   ORDER BY seq DESC LIMIT ?3";
        self.all(
            sql,
            params![roots.map(|roots| to_json(&roots)).transpose()?, status.map(|it| it.to_string()), limit],
            run,
        )
    }

    /// The newest run in, around or beneath `folder` that is no step of another.
    pub fn last_near(&self, folder: &Path) -> Result<Option<RunId>> {
        let sql = "SELECT id FROM runs
                   WHERE (instr(workspace || '/', ?1 || '/') = 1 OR instr(?1 || '/', workspace || '/') = 1)
                     AND intent ->> 'step_of' IS NULL ORDER BY seq DESC LIMIT 1";
        Ok(self.all(sql, [folder.to_string_lossy().trim_end_matches('/')], |row| parsed(row, "id"))?.pop())
    }

    /// The newest few runs whose id, or its random part, starts so.
    pub fn starting_with(&self, prefix: &str) -> Result<Vec<RunId>> {
        let sql = "SELECT id FROM runs WHERE instr(id, ?1) = 1 OR instr(id, '-' || ?1) > 0 ORDER BY seq DESC LIMIT 5";
        self.all(sql, [prefix], |row| parsed(row, "id"))
    }

    pub fn set_progress(&self, id: &RunId, progress: &Progress) -> Result<()> {
        let sql = "UPDATE runs SET progress = ?, session = coalesce(session, ?), updated_at = ? WHERE id = ? AND ending IS NULL";
        let session = progress.session.as_ref().map(|session| session.as_str());
        self.execute(sql, params![to_json(progress)?, session, now(), id.as_str()])
    }

    /// Fixes the outcome and frees the run's slot. The run still shows as active.
    pub fn set_ending(&self, id: &RunId, ending: &Ending, bytes: u64) -> Result<()> {
        let sql = "UPDATE runs SET ending = ?, bytes = ? WHERE id = ? AND ending IS NULL";
        self.execute(sql, params![to_json(ending)?, bytes.cast_signed(), id.as_str()])
    }

    /// For what has since been found in, or done with, the run's private copy.
    pub fn amend_ending(&self, id: &RunId, amend: impl FnOnce(&mut Ending)) -> Result<()> {
        self.atomically(|| {
            let Some(mut ending) = self.run(id)?.and_then(|run| run.ending) else { return Ok(()) };
            amend(&mut ending);
            self.execute("UPDATE runs SET ending = ? WHERE id = ?", params![to_json(&ending)?, id.as_str()])
        })
    }

    /// Shows the outcome. The audit line must be written by now.
    pub fn finish(&self, id: &RunId) -> Result<()> {
        let sql = "UPDATE runs SET status = ending ->> 'status', finished_at = ?1, updated_at = ?1
                   WHERE id = ?2 AND finished_at IS NULL";
        self.execute(sql, params![now(), id.as_str()])
    }

    /// A patch holds the work of the earlier runs in the same private copy too.
    pub fn mark_applied(&self, id: &RunId) -> Result<()> {
        let sql = "UPDATE runs SET applied_at = ?1, ending = json_remove(ending, '$.apply_undone_by')
                   FROM (SELECT seq, isolation FROM runs WHERE id = ?2) AS applied
                   WHERE runs.isolation = applied.isolation AND runs.seq <= applied.seq AND runs.applied_at IS NULL";
        self.execute(sql, params![now(), id.as_str()])
    }

    /// Takes back what [`Self::mark_applied`] did for this run.
    pub fn mark_unapplied(&self, id: &RunId) -> Result<()> {
        let sql =
            "UPDATE runs SET applied_at = NULL FROM (SELECT applied_at, isolation FROM runs WHERE id = ?) AS undone
                   WHERE runs.isolation = undone.isolation AND runs.applied_at = undone.applied_at";
        self.execute(sql, [id.as_str()])
    }

    /// Returns the runs that worked in the copy, or None if one still does.
    pub fn mark_discarded(&self, isolation: &RunId) -> Result<Option<Vec<Run>>> {
        let runs = self.all("SELECT * FROM runs WHERE isolation = ? ORDER BY seq", [isolation.as_str()], run)?;
        if runs.iter().any(|run| !run.status.is_final()) {
            return Ok(None);
        }
        let sql = "UPDATE runs SET ending = json_set(ending, '$.discarded_at', ?) WHERE isolation = ?";
        self.execute(sql, params![now(), isolation.as_str()]).map(|()| Some(runs))
    }
}
