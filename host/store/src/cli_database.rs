//! The rows of one session, for a CLI that keeps all its sessions in one SQLite database.

use bridge_base::SessionId;
use bridge_manifest::Database;
use bridge_policy::folders::Private;
use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Result, TransactionBehavior, params_from_iter};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOST_SESSIONS: usize = 1000;
const BUSY_TIME: Duration = Duration::from_secs(20);

fn open(file: &Path, more: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE | more)?;
    db.busy_timeout(BUSY_TIME)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    // What a session's rows refer to, such as its project, the CLI makes again.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    Ok(db)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Empty for a table that this version of the CLI does not have.
fn columns(db: &Connection, table: &str) -> Result<Vec<String>> {
    db.prepare("SELECT name FROM pragma_table_info(?)")?.query_map([table], |row| row.get(0))?.collect()
}

/// Calls `each` with these columns of the rows whose `key` column holds the session, or of all rows.
fn for_rows(
    db: &Connection,
    table: &str,
    columns: &[String],
    key: Option<(&str, &SessionId)>,
    mut each: impl FnMut(Vec<Value>) -> Result<()>,
) -> Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    let names = columns.iter().map(|it| quoted(it)).collect::<Vec<_>>().join(", ");
    let filter = key.map(|(column, _)| format!("WHERE {} = ?", quoted(column))).unwrap_or_default();
    let mut query = db.prepare(&format!("SELECT {names} FROM {} {filter} ORDER BY rowid", quoted(table)))?;
    let mut rows = query.query(params_from_iter(key.map(|(_, session)| session.as_str())))?;
    while let Some(row) = rows.next()? {
        each((0..columns.len()).map(|at| row.get(at)).collect::<Result<_>>()?)?;
    }
    Ok(())
}

fn copy_rows(
    from: &Connection,
    to: &Connection,
    table: &str,
    columns: &[String],
    key: Option<(&str, &SessionId)>,
) -> Result<()> {
    let (names, marks): (Vec<_>, Vec<_>) = columns.iter().map(|it| (quoted(it), "?")).unzip();
    let insert = format!("INSERT INTO {} ({}) VALUES ({})", quoted(table), names.join(", "), marks.join(", "));
    for_rows(from, table, columns, key, |row| to.prepare_cached(&insert)?.execute(params_from_iter(row)).map(drop))
}

/// None if the database does not have the session.
fn digest(db: &Connection, spec: &Database, session: &SessionId) -> Result<Option<String>> {
    let mut hash = None;
    for (table, key) in &spec.rows {
        for_rows(db, table, &columns(db, table)?, Some((key, session)), |row| {
            hash.get_or_insert_with(Sha256::new).update(format!("{row:?}"));
            Ok(())
        })?;
    }
    Ok(hash.map(|hash| hex::encode(hash.finalize())))
}

pub struct Sqlite;

impl bridge_exec::cli_folder::SessionDatabases for Sqlite {
    fn bring_in(&self, folder: &Private, session: &SessionId) -> io::Result<Option<(PathBuf, String)>> {
        bring_in(folder, session).map_err(io::Error::other)
    }

    fn take_out(&self, folder: &Private, session: &SessionId, brought: &BTreeMap<PathBuf, String>) -> io::Result<()> {
        take_out(folder, session, brought)
    }

    fn sessions(&self, folder: &Private) -> io::Result<Vec<SessionId>> {
        sessions(folder)
    }
}

fn bring_in(folder: &Private, session: &SessionId) -> Result<Option<(PathBuf, String)>> {
    let Some(spec) = &folder.crossing.database else { return Ok(None) };
    for name in [&spec.file].into_iter().chain(&spec.also_from).filter(|name| folder.users.join(name).is_file()) {
        let mut users = open(&folder.users.join(name), OpenFlags::empty())?;
        let users = users.transaction()?;
        let Some(digest) = digest(&users, spec, session)? else { continue };
        let mut ours = open(&folder.ours.join(&spec.file), OpenFlags::SQLITE_OPEN_CREATE)?;
        let ours = ours.transaction()?;
        // Search indexes and their triggers are left for the CLI to make.
        let schema = "SELECT sql FROM sqlite_schema WHERE type IN ('table', 'index') AND sql IS NOT NULL AND tbl_name IN
                      (SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT LIKE 'sqlite%') ORDER BY rowid";
        users
            .prepare(schema)?
            .query_map([], |row| row.get::<_, String>(0))?
            .try_for_each(|sql| ours.execute_batch(&sql?))?;
        let tables = spec.whole.iter().map(|table| (table, None));
        for (table, key) in tables.chain(spec.rows.iter().map(|(table, key)| (table, Some((key.as_str(), session))))) {
            copy_rows(&users, &ours, table, &columns(&users, table)?, key)?;
        }
        return ours.commit().map(|()| Some((name.into(), digest)));
    }
    Ok(None)
}

/// None if the run has made no database.
fn open_runs(folder: &Private, spec: &Database) -> io::Result<Option<Connection>> {
    let beside = |ending: &str| folder.ours.join(format!("{}{ending}", spec.file));
    if beside("").symlink_metadata().is_err() {
        return Ok(None);
    }
    // The run wrote these. A rollback journal can name other files for SQLite to delete.
    let odd = |ending: &&str| beside(ending).symlink_metadata().is_ok_and(|it| !it.is_file() || *ending == "-journal");
    if ["", "-wal", "-shm", "-journal"].iter().any(odd) {
        return Err(io::Error::other("its database was not closed cleanly"));
    }
    let ours = open(&beside(""), OpenFlags::empty()).map_err(io::Error::other)?;
    ours.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false).map_err(io::Error::other)?;
    Ok(Some(ours))
}

fn take_out(folder: &Private, session: &SessionId, brought: &BTreeMap<PathBuf, String>) -> io::Result<()> {
    let Some(spec) = &folder.crossing.database else { return Ok(()) };
    let Some(ours) = open_runs(folder, spec)? else { return Ok(()) };
    let copy = || {
        if digest(&ours, spec, session)?.is_none() {
            return Ok(true);
        }
        let mut users = open(&folder.users.join(&spec.file), OpenFlags::empty())?;
        let users = users.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let present = digest(&users, spec, session)?;
        if present.is_some() && present.as_ref() != brought.get(Path::new(&spec.file)) {
            return Ok(false);
        }
        for (index, (table, key)) in spec.rows.iter().enumerate() {
            let (mut shared, known) = (columns(&ours, table)?, columns(&users, table)?);
            shared.retain(|column| known.contains(column) && !spec.without.contains(&format!("{table}.{column}")));
            if index == 0 && present.is_some() {
                // The session's own row keeps what the user had in the columns that do not cross.
                let changes = shared.iter().map(|it| format!("{} = ?", quoted(it))).collect::<Vec<_>>().join(", ");
                let update = format!("UPDATE {} SET {changes} WHERE {} = ?", quoted(table), quoted(key));
                let id = Value::Text(session.to_string());
                let write =
                    |row: Vec<Value>| users.execute(&update, params_from_iter(row.iter().chain([&id]))).map(drop);
                for_rows(&ours, table, &shared, Some((key, session)), write)?;
            } else if !shared.is_empty() {
                users
                    .execute(&format!("DELETE FROM {} WHERE {} = ?", quoted(table), quoted(key)), [session.as_str()])?;
                copy_rows(&ours, &users, table, &shared, Some((key, session)))?;
            }
        }
        users.commit().map(|()| true)
    };
    if copy().map_err(io::Error::other)? { Ok(()) } else { Err(io::Error::other("it was changed there meanwhile")) }
}

fn sessions(folder: &Private) -> io::Result<Vec<SessionId>> {
    let Some(spec) = &folder.crossing.database else { return Ok(Vec::new()) };
    let Some((ours, (table, key))) = open_runs(folder, spec)?.zip(spec.rows.first()) else { return Ok(Vec::new()) };
    let mut ids = Vec::new();
    let note = |row: Vec<Value>| {
        ids.extend(
            row.into_iter().filter_map(|it| if let Value::Text(id) = it { id.parse::<SessionId>().ok() } else { None }),
        );
        Ok(())
    };
    let key = columns(&ours, table).map(|all| Vec::from_iter(all.into_iter().filter(|it| it == key)));
    key.and_then(|key| for_rows(&ours, table, &key, None, note)).map_err(io::Error::other)?;
    Ok(ids.into_iter().rev().take(MOST_SESSIONS).collect())
}
