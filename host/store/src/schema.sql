-- Version 1. The JSON columns hold the types in records.rs.
CREATE TABLE runs (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    status      TEXT NOT NULL,
    adapter     TEXT NOT NULL,
    workspace   TEXT NOT NULL,
    request_key TEXT,
    session     TEXT COLLATE NOCASE,
    isolation   TEXT,
    goal_id     TEXT,
    target      TEXT,
    max_parallel INTEGER NOT NULL,
    goal_limit  INTEGER,
    created_at  TEXT NOT NULL,
    updated_at  TEXT NOT NULL,
    started_at  TEXT,
    finished_at TEXT,
    applied_at  TEXT,
    bytes       INTEGER NOT NULL DEFAULT 0,
    intent      TEXT NOT NULL,
    progress    TEXT NOT NULL DEFAULT '{}',
    ending      TEXT
);
CREATE INDEX active_runs ON runs (seq) WHERE finished_at IS NULL;
CREATE UNIQUE INDEX targets ON runs (goal_id, target) WHERE goal_id IS NOT NULL;
CREATE INDEX isolations ON runs (isolation) WHERE isolation IS NOT NULL;

CREATE TRIGGER a_final_state_never_changes BEFORE UPDATE OF status ON runs WHEN old.finished_at IS NOT NULL
BEGIN SELECT RAISE(ABORT, 'the run is finished'); END;

CREATE TABLE sessions (
    adapter   TEXT NOT NULL,
    id        TEXT NOT NULL COLLATE NOCASE,
    workspace TEXT NOT NULL,
    isolation TEXT,
    usage     TEXT,
    PRIMARY KEY (adapter, id)
);

CREATE TABLE goals (
    id         TEXT PRIMARY KEY,
    created_at TEXT NOT NULL,
    goal       TEXT NOT NULL
);

PRAGMA user_version = 1;
