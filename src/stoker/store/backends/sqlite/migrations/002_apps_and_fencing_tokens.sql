-- Format 2. The PostgreSQL migration of the same number explains the tables and columns.

ALTER TABLE stoker_migrations ADD oldest_compatible_version INTEGER;

DROP VIEW stoker_completions;

-- Renames. None of these statements rewrites a table.
--
-- A rename checks every view and trigger in the file, and fails if one of the application's is invalid on this
-- connection. With `writable_schema`, SQLite skips such objects.
PRAGMA writable_schema = ON;

ALTER TABLE stoker_resolver RENAME TO stoker_resolver_lock;
ALTER TABLE stoker_edges RENAME TO stoker_job_dependencies;
ALTER TABLE stoker_declarations RENAME TO stoker_app_revisions;
ALTER TABLE stoker_skips RENAME TO stoker_schedule_skips;

ALTER TABLE stoker_jobs RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker_jobs RENAME COLUMN lost TO lost_count;
ALTER TABLE stoker_jobs RENAME COLUMN worker TO worker_id;
ALTER TABLE stoker_jobs RENAME COLUMN watched TO notify_resolver;
ALTER TABLE stoker_jobs RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker_jobs RENAME COLUMN key TO unique_key;
ALTER TABLE stoker_jobs RENAME COLUMN gates TO semaphores;
ALTER TABLE stoker_jobs RENAME COLUMN waits_on TO waiting_semaphore;
ALTER TABLE stoker_history RENAME COLUMN seconds TO duration_seconds;
ALTER TABLE stoker_history RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker_history RENAME COLUMN lost TO lost_count;
ALTER TABLE stoker_history RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker_history RENAME COLUMN key TO unique_key;
ALTER TABLE stoker_history RENAME COLUMN gates TO semaphores;
ALTER TABLE stoker_runs RENAME COLUMN job TO job_id;
ALTER TABLE stoker_runs RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker_runs RENAME COLUMN worker TO worker_id;
ALTER TABLE stoker_job_dependencies RENAME COLUMN parent TO parent_id;
ALTER TABLE stoker_job_dependencies RENAME COLUMN child TO child_id;
ALTER TABLE stoker_job_dependencies RENAME COLUMN place TO position;
ALTER TABLE stoker_job_dependencies RENAME COLUMN anyway TO ignore_failure;
ALTER TABLE stoker_job_dependencies RENAME COLUMN done TO is_satisfied;
ALTER TABLE stoker_app_revisions RENAME COLUMN live TO is_live;
ALTER TABLE stoker_schedules RENAME COLUMN in_code TO is_in_code;
ALTER TABLE stoker_schedule_skips RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker_schedule_skips RENAME COLUMN ticks TO tick_count;
ALTER TABLE stoker_alerts RENAME COLUMN pending TO pending_count;
ALTER TABLE stoker_alerts RENAME COLUMN told TO delivery_state;

PRAGMA writable_schema = OFF;

-- SQLite cannot rename an index.
DROP INDEX stoker_jobs_in_line;
CREATE INDEX stoker_jobs_blocked ON stoker_jobs (waiting_semaphore, priority DESC) WHERE state = 'blocked';
DROP INDEX stoker_jobs_key;
CREATE INDEX stoker_jobs_unique_key ON stoker_jobs (name, unique_key) WHERE unique_key IS NOT NULL;
DROP INDEX stoker_edges_of_child;
CREATE INDEX stoker_job_dependencies_of_child ON stoker_job_dependencies (child_id, is_satisfied, parent_id);
DROP INDEX stoker_edges_of_parent;
CREATE INDEX stoker_job_dependencies_of_parent ON stoker_job_dependencies (parent_id, child_id);
DROP INDEX stoker_skips_of_schedule;
CREATE INDEX stoker_schedule_skips_of_schedule ON stoker_schedule_skips (schedule_id, first_tick);
DROP INDEX stoker_skips_recorded;
CREATE INDEX stoker_schedule_skips_recorded ON stoker_schedule_skips (recorded_at);

UPDATE stoker_schedules SET status = replace(replace(replace(replace(replace(replace(replace(replace(status,
    '"since":', '"effective_since":'),
    '"tick":', '"next_tick":'),
    '"run_at":', '"next_run_at":'),
    '"last_job":', '"last_job_id":'),
    '"failures":', '"consecutive_failures":'),
    '"skips":', '"consecutive_skips":'),
    '"recent":', '"recent_runs":'),
    '"unsettled":', '"needs_reschedule":');

-- New columns, indexes and tables.

ALTER TABLE stoker_jobs ADD app TEXT NOT NULL DEFAULT '';
ALTER TABLE stoker_jobs ADD fencing_token INTEGER;
ALTER TABLE stoker_jobs ADD rejected_by TEXT;
ALTER TABLE stoker_jobs ADD rejected_at REAL;
ALTER TABLE stoker_jobs ADD unblocked_at REAL;
ALTER TABLE stoker_jobs ADD route TEXT AS (
    iif(rejected_by IS NULL, name || char(10) || app, name || char(10) || app || char(10) || rejected_by)
);
ALTER TABLE stoker_jobs ADD position REAL AS (coalesce(unblocked_at, run_at));
UPDATE stoker_jobs SET fencing_token = 0 WHERE worker_id IS NOT NULL;

DROP INDEX stoker_jobs_ready;
CREATE INDEX stoker_jobs_claimable ON stoker_jobs (queue, route, priority DESC, position) WHERE state = 'ready';
CREATE INDEX stoker_jobs_awaiting_permit ON stoker_jobs (queue, route, run_at) WHERE waiting_semaphore IS NOT NULL;
CREATE INDEX stoker_jobs_holding_permit ON stoker_jobs (queue, route)
WHERE semaphores <> '[]' AND state || '' = 'ready';
CREATE INDEX stoker_jobs_unowned ON stoker_jobs (name) WHERE app = '';
CREATE INDEX stoker_jobs_rejected ON stoker_jobs (queue, route, rejected_at) WHERE rejected_by IS NOT NULL;

-- Inserts raise this counter past the ids of enqueues that were rolled back, so its row must exist.
INSERT INTO sqlite_sequence SELECT 'stoker_jobs', 0
WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'stoker_jobs');

ALTER TABLE stoker_history ADD app TEXT NOT NULL DEFAULT '';
ALTER TABLE stoker_history ADD reason_code TEXT;
UPDATE stoker_history SET reason_code = 'expired'
WHERE state = 'cancelled' AND reason = 'it expired before it could start';
UPDATE stoker_history SET reason_code = 'prerequisite_failed'
WHERE state = 'cancelled' AND reason LIKE 'its prerequisite, job %';

ALTER TABLE stoker_runs ADD was_only_run INTEGER NOT NULL DEFAULT 0;
ALTER TABLE stoker_app_revisions ADD is_applied INTEGER NOT NULL DEFAULT 1;

-- The catalog is copied, because SQLite cannot alter a primary key.
CREATE TABLE stoker_old_catalog AS SELECT * FROM stoker_catalog;
DROP TABLE stoker_catalog;
CREATE TABLE stoker_catalog (
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    priority INTEGER NOT NULL,
    keep INTEGER NOT NULL,
    description TEXT NOT NULL,
    parameters TEXT NOT NULL,
    redact TEXT NOT NULL,
    app TEXT NOT NULL,
    PRIMARY KEY (name, app)
);
INSERT INTO stoker_catalog SELECT *, '' FROM stoker_old_catalog;
DROP TABLE stoker_old_catalog;

CREATE TABLE stoker_programs (app TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);

CREATE TABLE stoker_key_windows (
    name TEXT NOT NULL,
    unique_key TEXT NOT NULL,
    app TEXT NOT NULL,
    job_id INTEGER NOT NULL,
    PRIMARY KEY (name, unique_key, app)
) WITHOUT ROWID;
CREATE INDEX stoker_key_windows_of_job ON stoker_key_windows (job_id);
INSERT INTO stoker_key_windows SELECT name, unique_key, '', max(id) FROM (
    SELECT name, unique_key, id FROM stoker_jobs WHERE key_window > 0
    UNION ALL SELECT name, unique_key, id FROM stoker_history WHERE key_window > 0
) GROUP BY name, unique_key;
DROP INDEX stoker_history_key;

CREATE TABLE stoker_completing_runs (
    job_id INTEGER NOT NULL,
    fencing_token INTEGER NOT NULL,
    worker_id INTEGER NOT NULL,
    schedule_id INTEGER,
    PRIMARY KEY (job_id, fencing_token)
) WITHOUT ROWID;

CREATE TABLE stoker_schedule_outcomes (
    id INTEGER PRIMARY KEY,
    schedule_id INTEGER NOT NULL,
    job_id INTEGER NOT NULL,
    state TEXT NOT NULL,
    error TEXT
);
INSERT INTO stoker_schedule_outcomes (schedule_id, job_id, state)
SELECT schedule, job, 'succeeded' FROM stoker_completed_runs ORDER BY job;
DROP TABLE stoker_completed_runs;

CREATE TABLE stoker_batch_counts (
    batch TEXT NOT NULL,
    state TEXT NOT NULL,
    job_count INTEGER NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (batch, state)
) WITHOUT ROWID;
CREATE INDEX stoker_batch_counts_updated ON stoker_batch_counts (updated_at);
CREATE TABLE stoker_batch_deltas (
    id INTEGER PRIMARY KEY,
    batch TEXT NOT NULL,
    state TEXT NOT NULL,
    job_count INTEGER NOT NULL
);
CREATE INDEX stoker_batch_deltas_of_batch ON stoker_batch_deltas (batch);
INSERT INTO stoker_batch_counts
SELECT batch, state, count(*), max(finished_at) FROM stoker_history WHERE batch IS NOT NULL GROUP BY batch, state;

-- Format 1 reported the start of a rate-limited run in a resolver item. Unprocessed starts go to their permits.
UPDATE stoker_tickets AS permit SET spent_until = item.started_at + seconds FROM stoker_inbox item
WHERE item.job = permit.job AND item.started_at IS NOT NULL AND seconds > 0 AND spent_until IS NULL;

-- These two tables are copied and not renamed, because one loses a column and the other gains a primary key.
CREATE TABLE stoker_resolver_queue (
    id INTEGER PRIMARY KEY,
    due_at REAL NOT NULL,
    job_id INTEGER,
    semaphore TEXT,
    task TEXT,
    last_id INTEGER
);
INSERT INTO stoker_resolver_queue (id, due_at, job_id, semaphore) SELECT id, due_at, job, gate FROM stoker_inbox;
DROP TABLE stoker_inbox;
CREATE INDEX stoker_resolver_queue_due ON stoker_resolver_queue (due_at);
CREATE INDEX stoker_resolver_queue_of_semaphore ON stoker_resolver_queue (semaphore) WHERE semaphore IS NOT NULL;

CREATE TABLE stoker_permits (
    job_id INTEGER,
    claim_number INTEGER NOT NULL,
    window_seconds REAL,
    spent_until REAL,
    semaphore TEXT NOT NULL,
    id INTEGER PRIMARY KEY
);
INSERT INTO stoker_permits (job_id, claim_number, window_seconds, spent_until, semaphore)
SELECT job, claim, seconds, spent_until, gate FROM stoker_tickets;
DROP TABLE stoker_tickets;
CREATE INDEX stoker_permits_of_semaphore ON stoker_permits (semaphore);
CREATE INDEX stoker_permits_of_job ON stoker_permits (job_id);

-- An insert into this view records a success, so that `complete_in` is one statement in the caller's transaction.
CREATE VIEW stoker_completions (id, fencing_token, keep, result, finished_at) AS SELECT 0, 0, 0, 0, 0 WHERE 0;
CREATE TRIGGER stoker_complete_job INSTEAD OF INSERT ON stoker_completions BEGIN
    SELECT RAISE(ROLLBACK, 'stoker: run superseded')
    WHERE NOT EXISTS (SELECT 1 FROM stoker_jobs WHERE id = new.id AND fencing_token = new.fencing_token);
    INSERT INTO stoker_history (id, created_at, run_at, finished_at, started_at, priority, claim_number, attempt,
        lost_count, state, app, queue, name, schedule_id, scheduled_for, batch, unique_key, key_window, result, args)
    SELECT id, created_at, run_at, new.finished_at, started_at, priority, claim_number, attempt, lost_count,
        'succeeded', app, queue, name, schedule_id, scheduled_for, batch, unique_key, key_window, new.result, args
    FROM stoker_jobs WHERE id = new.id AND new.keep;
    INSERT INTO stoker_resolver_queue (due_at, job_id)
    SELECT new.finished_at, id FROM stoker_jobs WHERE id = new.id AND notify_resolver;
    INSERT INTO stoker_completing_runs SELECT id, fencing_token, worker_id, schedule_id FROM stoker_jobs
    WHERE id = new.id AND worker_id IS NOT NULL;
    INSERT INTO stoker_schedule_outcomes (schedule_id, job_id, state)
    SELECT schedule_id, id, 'succeeded' FROM stoker_jobs WHERE id = new.id AND schedule_id IS NOT NULL;
    INSERT INTO stoker_batch_deltas (batch, state, job_count)
    SELECT batch, 'succeeded', 1 FROM stoker_jobs WHERE id = new.id AND batch IS NOT NULL;
    DELETE FROM stoker_runs WHERE job_id = new.id AND NOT new.keep;
    DELETE FROM stoker_jobs WHERE id = new.id;
END;
