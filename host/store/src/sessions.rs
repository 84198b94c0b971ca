//! Which workspace and private copy each session belongs to.

use super::{Intent, Session, Store, Usage, json, parsed, to_json};
use bridge_base::failure::Result;
use bridge_base::{RunId, SessionId};
use rusqlite::params;

impl Store {
    pub fn session(&self, adapter: &str, id: &SessionId) -> Result<Option<Session>> {
        let found = self.all("SELECT * FROM sessions WHERE adapter = ? AND id = ?", [adapter, id.as_str()], |row| {
            let workspace = row.get::<_, String>("workspace")?.into();
            Ok(Session { workspace, isolation: parsed(row, "isolation")?, usage: json(row, "usage")? })
        });
        Ok(found?.pop())
    }

    /// The newest first, without those in private copies.
    pub fn latest_sessions(&self, adapter: &str, workspace: &std::path::Path, most: usize) -> Result<Vec<SessionId>> {
        let sql =
            "SELECT session FROM runs WHERE adapter = ? AND workspace = ? AND isolation IS NULL AND session IS NOT NULL
                   GROUP BY session ORDER BY max(created_at) DESC LIMIT ?";
        self.all(sql, params![adapter, workspace.to_string_lossy(), most as u32], |row| parsed(row, "session"))
    }

    /// A session stays with the workspace that it began in. Only its totals move.
    pub fn note_session(&self, intent: &Intent, id: &SessionId, totals: Option<Usage>) -> Result<()> {
        self.execute(
            "INSERT INTO sessions (adapter, id, workspace, isolation, usage) VALUES (?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET usage = coalesce(excluded.usage, usage)",
            params![
                intent.adapter.name,
                id.as_str(),
                intent.workspace.to_string_lossy(),
                intent.isolation.as_ref().map(RunId::as_str),
                totals.as_ref().map(to_json).transpose()?,
            ],
        )
    }
}
