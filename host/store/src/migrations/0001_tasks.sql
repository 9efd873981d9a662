CREATE TABLE meta (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

INSERT INTO meta VALUES ('node-id', lower(hex(randomblob(16))));

CREATE TABLE drivers (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- `status` is the truth. `state` and `finished` repeat it for queries.
CREATE TABLE attempts (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    job      TEXT NOT NULL,
    alloc    TEXT NOT NULL,
    state    TEXT NOT NULL,
    finished INTEGER NOT NULL,
    status   TEXT NOT NULL
) STRICT;

CREATE INDEX attempts_by_job ON attempts (job);
CREATE INDEX attempts_by_alloc ON attempts (alloc);

-- Apart from `attempts`, so that a change of state does not write the templates again.
CREATE TABLE specs (
    seq  INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
    spec TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    seq   INTEGER PRIMARY KEY AUTOINCREMENT,
    job   TEXT,
    task  TEXT,
    event TEXT NOT NULL
) STRICT;

CREATE INDEX events_by_subject ON events (task, job);
