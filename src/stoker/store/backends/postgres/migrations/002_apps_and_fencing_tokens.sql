-- Format 2. Functions and views are in ../functions, and are applied after the migrations.

LOCK TABLE stoker.workers;
DO $$ BEGIN
    IF EXISTS (SELECT FROM stoker.workers WHERE NOT revoked AND renewed_at + seconds > stoker.now()) THEN
        RAISE 'a worker of Stoker 0.1.0 is running on this database' USING ERRCODE = 'ST001',
            HINT = 'Stop every such worker, then try again. A worker that was killed counts until its lease expires.';
    END IF;
END $$;

-- Renames. None of these statements rewrites a table.
--
-- The renames also fence a 0.1.0 worker whose lease has expired, but that is only frozen: its next renewal fails, so it
-- stops its jobs. Its lease is not revoked, so other workers still observe the lease for one lease duration.

ALTER TABLE stoker.resolver RENAME TO resolver_lock;
ALTER TABLE stoker.inbox RENAME TO resolver_queue;
ALTER TABLE stoker.tickets RENAME TO permits;
ALTER TABLE stoker.edges RENAME TO job_dependencies;
ALTER TABLE stoker.declarations RENAME TO app_revisions;
ALTER TABLE stoker.skips RENAME TO schedule_skips;

ALTER TABLE stoker.jobs RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker.jobs RENAME COLUMN lost TO lost_count;
ALTER TABLE stoker.jobs RENAME COLUMN worker TO worker_id;
ALTER TABLE stoker.jobs RENAME COLUMN watched TO notify_resolver;
ALTER TABLE stoker.jobs RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker.jobs RENAME COLUMN key TO unique_key;
ALTER TABLE stoker.jobs RENAME COLUMN gates TO semaphores;
ALTER TABLE stoker.jobs RENAME COLUMN waits_on TO waiting_semaphore;
ALTER TABLE stoker.history RENAME COLUMN seconds TO duration_seconds;
ALTER TABLE stoker.history RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker.history RENAME COLUMN lost TO lost_count;
ALTER TABLE stoker.history RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker.history RENAME COLUMN key TO unique_key;
ALTER TABLE stoker.history RENAME COLUMN gates TO semaphores;
ALTER TABLE stoker.runs RENAME COLUMN job TO job_id;
ALTER TABLE stoker.runs RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker.runs RENAME COLUMN worker TO worker_id;
ALTER TABLE stoker.resolver_queue RENAME COLUMN job TO job_id;
ALTER TABLE stoker.resolver_queue RENAME COLUMN gate TO semaphore;
ALTER TABLE stoker.permits RENAME COLUMN job TO job_id;
ALTER TABLE stoker.permits RENAME COLUMN claim TO claim_number;
ALTER TABLE stoker.permits RENAME COLUMN seconds TO window_seconds;
ALTER TABLE stoker.permits RENAME COLUMN gate TO semaphore;
ALTER TABLE stoker.job_dependencies RENAME COLUMN parent TO parent_id;
ALTER TABLE stoker.job_dependencies RENAME COLUMN child TO child_id;
ALTER TABLE stoker.job_dependencies RENAME COLUMN place TO position;
ALTER TABLE stoker.job_dependencies RENAME COLUMN anyway TO ignore_failure;
ALTER TABLE stoker.job_dependencies RENAME COLUMN done TO is_satisfied;
ALTER TABLE stoker.workers RENAME COLUMN about TO metadata;
ALTER TABLE stoker.workers RENAME COLUMN beat TO heartbeat_count;
ALTER TABLE stoker.workers RENAME COLUMN seconds TO duration_seconds;
ALTER TABLE stoker.workers RENAME COLUMN watched TO observed_stale_seconds;
ALTER TABLE stoker.app_revisions RENAME COLUMN live TO is_live;
ALTER TABLE stoker.schedules RENAME COLUMN in_code TO is_in_code;
ALTER TABLE stoker.schedule_skips RENAME COLUMN schedule TO schedule_id;
ALTER TABLE stoker.schedule_skips RENAME COLUMN ticks TO tick_count;
ALTER TABLE stoker.alerts RENAME COLUMN pending TO pending_count;
ALTER TABLE stoker.alerts RENAME COLUMN told TO delivery_state;

ALTER INDEX stoker.jobs_in_line RENAME TO jobs_blocked;
ALTER INDEX stoker.resolver_pkey RENAME TO resolver_lock_pkey;
ALTER INDEX stoker.inbox_pkey RENAME TO resolver_queue_pkey;
ALTER INDEX stoker.inbox_due RENAME TO resolver_queue_due;
ALTER INDEX stoker.inbox_gate RENAME TO resolver_queue_of_semaphore;
ALTER INDEX stoker.tickets_of_gate RENAME TO permits_of_semaphore;
ALTER INDEX stoker.tickets_of_job RENAME TO permits_of_job;
ALTER INDEX stoker.declarations_pkey RENAME TO app_revisions_pkey;
ALTER INDEX stoker.skips_of_schedule RENAME TO schedule_skips_of_schedule;
ALTER INDEX stoker.skips_recorded RENAME TO schedule_skips_recorded;
ALTER SEQUENCE stoker.inbox_id_seq RENAME TO resolver_queue_id_seq;
ALTER SEQUENCE stoker.woken_at RENAME TO notified_at;

-- A worker's position in one queue's order.
ALTER TYPE stoker.cursor RENAME TO queue_cursor;
ALTER TYPE stoker.queue_cursor RENAME ATTRIBUTE names TO routes;
ALTER TYPE stoker.queue_cursor RENAME ATTRIBUTE rank TO negated_priority;

-- This function is renamed and not recreated, because its body holds the database's random identity.
ALTER FUNCTION stoker.whoami RENAME TO get_database_identity;
DROP FUNCTION stoker.wake, stoker.insert_jobs, stoker.insert_one, stoker.insert_flow, stoker.succeed,
    stoker.complete_in, stoker.claim, stoker.exchange, stoker.promote, stoker.enqueue, stoker.set_paused;

-- Text replacement changes only JSON keys, because every quote inside a JSON string is escaped. Unlike a cast to jsonb,
-- it also accepts a damaged value and a NUL.
UPDATE stoker.workers
SET metadata = replace(replace(metadata, '"offer":', '"capabilities":'), '"lock":', '"lock_name":');
UPDATE stoker.schedules SET status = replace(replace(replace(replace(replace(replace(replace(replace(status,
    '"since":', '"effective_since":'),
    '"tick":', '"next_tick":'),
    '"run_at":', '"next_run_at":'),
    '"last_job":', '"last_job_id":'),
    '"failures":', '"consecutive_failures":'),
    '"skips":', '"consecutive_skips":'),
    '"recent":', '"recent_runs":'),
    '"unsettled":', '"needs_reschedule":');

-- New columns, indexes and tables.

-- The oldest format whose code can use the database after this migration. NULL means the migration's own version.
ALTER TABLE stoker.migrations ADD oldest_compatible_version integer;

-- One row for each version of the function files that has been applied.
CREATE TABLE stoker.function_checksums (checksum text PRIMARY KEY);

-- An empty `app` means that the owner is not known yet. The first app that declares the job's name adopts it.
ALTER TABLE stoker.jobs
    ADD app text COLLATE "C" NOT NULL DEFAULT '',
    ADD fencing_token bigint,  -- Random, and set exactly while the job is running.
    ADD rejected_by text COLLATE "C",  -- Space-separated hashes of the signatures that have rejected the arguments.
    ADD rejected_at double precision,
    ADD route text COLLATE "C" GENERATED ALWAYS AS (name || E'\n' || app || coalesce(E'\n' || rejected_by, '')) STORED;
UPDATE stoker.jobs SET fencing_token = 0 WHERE worker_id IS NOT NULL;

-- The jobs with one queue and route are a partition. A worker reads only the partitions that it serves.
DROP INDEX stoker.jobs_ready, stoker.jobs_key;
CREATE INDEX jobs_claimable ON stoker.jobs (queue, route, (-priority), position) WHERE state = 'ready';
CREATE INDEX jobs_awaiting_permit ON stoker.jobs (queue, route, run_at) WHERE waiting_semaphore IS NOT NULL;
CREATE INDEX jobs_holding_permit ON stoker.jobs (queue, route) WHERE state || '' = 'ready' AND semaphores <> '[]';
CREATE INDEX jobs_unowned ON stoker.jobs (name, id) WHERE app = '';
CREATE INDEX jobs_rejected ON stoker.jobs (queue, route, rejected_at) WHERE rejected_by IS NOT NULL;
CREATE UNIQUE INDEX jobs_unique_key ON stoker.jobs (name, unique_key, app)
WHERE unique_key IS NOT NULL AND (claim_number = 0 OR key_window > 0);

-- `reason_code` is the `ReasonCode` of a job that Stoker cancelled. Format 1 stored only the text in `reason`.
ALTER TABLE stoker.history ADD app text COLLATE "C" NOT NULL DEFAULT '', ADD reason_code text;
UPDATE stoker.history SET reason_code = 'expired'
WHERE state = 'cancelled' AND reason = 'it expired before it could start';
UPDATE stoker.history SET reason_code = 'prerequisite_failed'
WHERE state = 'cancelled' AND reason LIKE 'its prerequisite, job %';

ALTER TABLE stoker.runs ADD was_only_run boolean NOT NULL DEFAULT false;  -- The worker died while it held only this run.
ALTER TABLE stoker.workers ADD health_error text;
ALTER TABLE stoker.app_revisions ADD is_applied boolean NOT NULL DEFAULT true;

ALTER TABLE stoker.catalog ADD app text COLLATE "C" NOT NULL DEFAULT '', DROP CONSTRAINT catalog_pkey,
    ADD PRIMARY KEY (name, app);

-- Distinguishes the program that runs as an unnamed app from an unrelated program.
CREATE TABLE stoker.programs (app text PRIMARY KEY, fingerprint text NOT NULL);

-- The latest job that was enqueued with a `key_window`, for each unique key.
CREATE TABLE stoker.key_windows (
    name text COLLATE "C",
    unique_key text COLLATE "C",
    app text COLLATE "C",
    job_id bigint NOT NULL,
    PRIMARY KEY (name, unique_key, app)
);
CREATE INDEX key_windows_of_job ON stoker.key_windows (job_id);
INSERT INTO stoker.key_windows SELECT name, unique_key, '', max(id) FROM (
    SELECT name, unique_key, id FROM stoker.jobs WHERE key_window > 0
    UNION ALL SELECT name, unique_key, id FROM stoker.history WHERE key_window > 0
) AS windowed_jobs GROUP BY name, unique_key;
DROP INDEX stoker.history_key;

-- Runs whose success `complete_in` has committed, while their code may still be running. They keep their permits.
CREATE TABLE stoker.completing_runs (
    job_id bigint,
    fencing_token bigint,
    worker_id bigint NOT NULL,
    schedule_id bigint,
    PRIMARY KEY (job_id, fencing_token)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- Outcomes that could not be added to their schedule's row at once, because that row was locked.
CREATE TABLE stoker.schedule_outcomes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    schedule_id bigint NOT NULL,
    job_id bigint NOT NULL,
    state text NOT NULL,
    error text
);
INSERT INTO stoker.schedule_outcomes (schedule_id, job_id, state)
SELECT schedule, job, 'succeeded' FROM stoker.completed_runs ORDER BY job;
DROP TABLE stoker.completed_runs;

-- How many jobs of a batch have ended in each state. Writers only append to `batch_deltas`, so that they share no
-- row, and the cleaner merges those into `batch_counts`.
CREATE TABLE stoker.batch_counts (
    batch text COLLATE "C",
    state text COLLATE "C",
    job_count bigint NOT NULL,
    updated_at double precision NOT NULL,
    PRIMARY KEY (batch, state)
);
CREATE INDEX batch_counts_updated ON stoker.batch_counts (updated_at);
CREATE TABLE stoker.batch_deltas (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    batch text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    job_count bigint NOT NULL
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
CREATE INDEX batch_deltas_of_batch ON stoker.batch_deltas (batch);
INSERT INTO stoker.batch_counts
SELECT batch, state, count(*), max(finished_at) FROM stoker.history WHERE batch IS NOT NULL GROUP BY batch, state;

-- Format 1 reported the start of a rate-limited run in a resolver item. Unprocessed starts go to their permits.
UPDATE stoker.permits SET spent_until = item.started_at + window_seconds FROM stoker.resolver_queue item
WHERE item.job_id = permits.job_id AND item.started_at IS NOT NULL AND window_seconds > 0 AND spent_until IS NULL;

-- A resolver item with a `task` resumes a scan that did not fit in one transaction, after `last_id` or `semaphore`.
ALTER TABLE stoker.resolver_queue DROP started_at, ADD task text, ADD last_id bigint;

-- Logical replication needs a primary key on every table whose rows are updated or deleted.
ALTER TABLE stoker.permits ADD id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
ALTER TABLE stoker.schedule_skips ADD id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
ALTER TABLE stoker.job_dependencies ADD PRIMARY KEY (parent_id, child_id);
DROP INDEX stoker.edges_of_parent, stoker.edges_of_child;
CREATE INDEX job_dependencies_of_child ON stoker.job_dependencies (child_id, is_satisfied, parent_id);
ALTER SEQUENCE stoker.ids OWNED BY stoker.jobs.id;

-- This sequence holds the object id of `stoker.ids` while the ids are known not to have gone back. An unlogged
-- sequence is reset by crash recovery and by promotion, and a dump is restored under other object ids.
CREATE UNLOGGED SEQUENCE stoker.ids_verified;
SELECT setval('stoker.ids_verified', 'stoker.ids'::regclass::oid::bigint);

-- When due jobs were last made ready, in whole seconds.
CREATE UNLOGGED SEQUENCE stoker.promoted_at;

-- Roles that could use the old tables and sequences can use the new ones. That includes their owner, if another role
-- runs this migration. An ACL is NULL until the first GRANT.
DO $$
DECLARE
    privilege record;
BEGIN
    FOR privilege IN
        SELECT new_relation.oid::regclass AS relation_name, acl.privilege_type,
            CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS grantee
        FROM pg_class old_relation, pg_class new_relation, aclexplode(coalesce(
            old_relation.relacl,
            acldefault(CASE old_relation.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", old_relation.relowner)
        )) AS acl
        WHERE old_relation.oid IN ('stoker.jobs'::regclass, 'stoker.ids'::regclass)
            AND new_relation.relkind = old_relation.relkind
            AND new_relation.relnamespace = old_relation.relnamespace AND new_relation.relname IN (
                'function_checksums', 'programs', 'key_windows', 'completing_runs', 'schedule_outcomes',
                'batch_counts', 'batch_deltas', 'ids_verified', 'promoted_at'
            )
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', privilege.privilege_type, privilege.relation_name, privilege.grantee);
    END LOOP;
END $$;
