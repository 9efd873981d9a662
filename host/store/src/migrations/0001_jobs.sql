-- Jobs, and what the scheduler keeps for them. In each table `record` is the truth, and the
-- other columns repeat parts of it for queries. Times are microseconds since 1970.

CREATE TABLE jobs (
    name        TEXT PRIMARY KEY,
    next_launch INTEGER,
    -- Set once a stopped job has nothing left running. Later jobs get greater numbers.
    retired     INTEGER UNIQUE,
    record      TEXT NOT NULL
) STRICT;

CREATE INDEX jobs_by_next_launch ON jobs (next_launch) WHERE next_launch IS NOT NULL;

-- Apart from `jobs`, so that one exit does not read a thousand groups.
CREATE TABLE job_groups (
    seq        INTEGER PRIMARY KEY,
    job        TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name       TEXT NOT NULL,
    definition TEXT NOT NULL,
    record     TEXT NOT NULL,
    UNIQUE (job, name)
) STRICT;

CREATE TABLE evaluations (
    seq    INTEGER PRIMARY KEY,
    id     TEXT NOT NULL,
    job    TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    record TEXT NOT NULL
) STRICT;

CREATE INDEX evaluations_by_job ON evaluations (job);

CREATE TABLE allocations (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    job        TEXT NOT NULL REFERENCES jobs,
    -- Zero unless the job is periodic.
    launch     INTEGER NOT NULL,
    group_name TEXT NOT NULL,
    position   INTEGER NOT NULL,
    state      TEXT NOT NULL,
    ended      INTEGER NOT NULL,
    evaluation TEXT,
    rollout    TEXT,
    cause      TEXT,
    not_before INTEGER,
    record     TEXT NOT NULL
) STRICT;

CREATE INDEX allocations_by_slot ON allocations (job, launch, group_name, position);
CREATE UNIQUE INDEX one_live_allocation_per_slot
    ON allocations (job, launch, group_name, position) WHERE NOT ended;
CREATE INDEX allocations_by_state ON allocations (job, state, launch, group_name) WHERE NOT ended;
CREATE INDEX allocations_by_evaluation ON allocations (evaluation) WHERE evaluation IS NOT NULL;
CREATE INDEX allocations_by_rollout
    ON allocations (job, group_name, rollout) WHERE rollout IS NOT NULL;
CREATE INDEX allocations_by_cause ON allocations (cause) WHERE cause IS NOT NULL;
CREATE INDEX allocations_by_time ON allocations (not_before) WHERE not_before IS NOT NULL;

CREATE TABLE ports (
    port  INTEGER PRIMARY KEY,
    alloc TEXT NOT NULL REFERENCES allocations (id)
) STRICT;

CREATE INDEX ports_by_alloc ON ports (alloc);

-- One row for each attempt of a job's task.
CREATE TABLE tasks (
    attempt TEXT PRIMARY KEY REFERENCES attempts (id) ON DELETE CASCADE,
    alloc   TEXT NOT NULL REFERENCES allocations (id),
    name    TEXT NOT NULL,
    -- Null once the attempt has finished and what follows it has been decided.
    record  TEXT
) STRICT;

CREATE INDEX tasks_by_alloc ON tasks (alloc, name);
CREATE UNIQUE INDEX one_open_attempt_per_task ON tasks (alloc, name) WHERE record IS NOT NULL;

-- Files whose rows are gone. An entry outlives them, so that a crash orphans none.
CREATE TABLE trash (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    record TEXT NOT NULL
) STRICT;
