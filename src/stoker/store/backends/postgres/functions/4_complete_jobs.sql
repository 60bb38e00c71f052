-- Records successful runs.

-- Moves the jobs whose fencing tokens are still current to history, and returns their count. The five parameters are
-- parallel arrays. `job_ids` must be sorted and distinct, so that `width_bucket` finds each row's index by binary
-- search, with no join.
CREATE OR REPLACE FUNCTION stoker.complete_jobs(
    job_ids bigint[], fencing_tokens bigint[], durations float8[], keep_flags boolean[], results jsonb
) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    now double precision := stoker.now();
    completed_count integer;
BEGIN
    WITH completed_jobs AS (
        DELETE FROM stoker.jobs
        WHERE id = ANY (job_ids) AND fencing_token = fencing_tokens[width_bucket(id, job_ids)]
        RETURNING id, created_at, run_at, started_at, priority, claim_number, attempt, lost_count, app, queue, name,
            args, schedule_id, scheduled_for, batch, unique_key, key_window, notify_resolver,
            width_bucket(id, job_ids) AS array_index
    ), new_resolver_items AS (
        INSERT INTO stoker.resolver_queue (due_at, job_id) SELECT now, id FROM completed_jobs WHERE notify_resolver
    ), new_batch_deltas AS (
        INSERT INTO stoker.batch_deltas (batch, state, job_count)
        SELECT batch, 'succeeded', count(*) FROM completed_jobs WHERE batch IS NOT NULL GROUP BY batch
    ), new_history_rows AS (
        INSERT INTO stoker.history (id, created_at, run_at, finished_at, started_at, duration_seconds, priority,
            claim_number, attempt, lost_count, state, app, queue, name, args, result,
            schedule_id, scheduled_for, batch, unique_key, key_window)
        SELECT id, created_at, run_at, now, started_at, durations[array_index], priority,
            claim_number, attempt, lost_count, 'succeeded', app, queue, name, args, results->>(array_index - 1),
            schedule_id, scheduled_for, batch, unique_key, key_window
        FROM completed_jobs WHERE keep_flags[array_index]
    )
    SELECT count(*) INTO completed_count FROM completed_jobs;
    RETURN completed_count;
END $$;

-- Records one success in the caller's transaction. `payload` is [database identity, job id, fencing token, keep,
-- result]. Returns NULL if the identity is not this database's.
CREATE OR REPLACE FUNCTION stoker.complete_in_transaction(payload text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    request jsonb := payload;
    run_job_id bigint := (request->1)::bigint;
    run_token bigint := (request->2)::bigint;
    keep boolean := (request->3)::boolean;
BEGIN
    IF request->>0 <> stoker.get_database_identity() THEN
        RETURN NULL;
    END IF;
    -- The schedule's row is not locked here, because the caller may keep its transaction open.
    WITH completing_run AS (
        INSERT INTO stoker.completing_runs SELECT id, fencing_token, worker_id, schedule_id FROM stoker.jobs
        WHERE id = run_job_id AND fencing_token = run_token RETURNING job_id, schedule_id
    )
    INSERT INTO stoker.schedule_outcomes (schedule_id, job_id, state)
    SELECT schedule_id, job_id, 'succeeded' FROM completing_run WHERE schedule_id IS NOT NULL;
    IF stoker.complete_jobs(
        ARRAY[run_job_id], ARRAY[run_token], '{NULL}', ARRAY[keep], jsonb_build_array(request->4)
    ) = 0 THEN
        RAISE 'stoker: run superseded';  -- The error keeps the caller's writes from committing.
    END IF;
    -- The job's row stays locked until the caller commits. With no timeout, the server could take hours to detect
    -- that the caller's machine has died.
    IF current_setting('idle_in_transaction_session_timeout') = '0' THEN
        SET LOCAL idle_in_transaction_session_timeout = '60s';
    END IF;
    DELETE FROM stoker.runs WHERE job_id = run_job_id AND NOT keep;
    RETURN 'null';
END $$;
