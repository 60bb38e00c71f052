-- Inserts jobs. `job_groups` is a JSON array of `JobInsertParams`, each encoded as an array of its fields. The insert
-- functions return the job ids as a JSON array.

-- Verifies the id sequence, and returns the state for a new job that is due. That state is `scheduled` if no worker is
-- promoting jobs and a scheduled job is already due, so that the new job cannot overtake that job.
CREATE OR REPLACE FUNCTION stoker.prepare_insert(now double precision) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    IF pg_sequence_last_value('stoker.ids_verified') IS DISTINCT FROM 'stoker.ids'::regclass::oid::bigint THEN
        PERFORM stoker.advance_ids();
    END IF;
    IF pg_sequence_last_value('stoker.promoted_at') > now - 2 THEN  -- A worker promoted jobs in the last 2 seconds.
        RETURN 'ready';
    END IF;
    PERFORM FROM (SELECT run_at FROM stoker.jobs WHERE state = 'scheduled' ORDER BY run_at LIMIT 1) AS earliest_job
    WHERE run_at <= now;
    RETURN CASE WHEN FOUND THEN 'scheduled' ELSE 'ready' END;
END $$;

-- Returns the id of the job whose `key_window` still covers `job_key`, or NULL if the job `new_id` is no duplicate.
CREATE OR REPLACE FUNCTION stoker.acquire_key_window(
    job_name text, job_key text, job_app text, new_id bigint, has_window boolean
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    is_inserted boolean := false;
    holder_id bigint;
BEGIN
    -- A conflict with a row that is newer than the caller's snapshot raises a serialization error.
    IF has_window OR current_setting('transaction_isolation') <> 'read committed' THEN
        INSERT INTO stoker.key_windows VALUES (job_name, job_key, job_app, new_id) ON CONFLICT DO NOTHING;
        is_inserted := FOUND;
    END IF;
    SELECT job_id INTO holder_id FROM stoker.key_windows
    WHERE name = job_name AND unique_key = job_key AND app IN (job_app, '') AND job_id <> new_id AND coalesce(
        (SELECT key_window > 0 FROM stoker.jobs WHERE id = job_id),
        (SELECT state <> 'cancelled' AND finished_at + key_window > stoker.now() FROM stoker.history WHERE id = job_id)
    );
    IF is_inserted AND (holder_id IS NOT NULL OR NOT has_window) THEN
        DELETE FROM stoker.key_windows WHERE job_id = new_id;
    ELSIF has_window AND holder_id IS NULL AND NOT is_inserted THEN
        INSERT INTO stoker.key_windows VALUES (job_name, job_key, job_app, new_id)
        ON CONFLICT (name, unique_key, app) DO UPDATE SET job_id = new_id;
    END IF;
    RETURN holder_id;
END $$;

-- Inserts groups that have no `FlowOptions`.
CREATE OR REPLACE FUNCTION stoker.insert_jobs(job_groups jsonb, notify_interval_seconds double precision)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    now double precision := stoker.now();
    due_state text := stoker.prepare_insert(now);
    ids_json text;
BEGIN
    WITH job_group AS MATERIALIZED (
        SELECT value->>0 AS name, value->>1 AS queue, (value->2)::integer AS priority,
            greatest(now + (value->3)::float8, (value->>4)::float8) AS run_at, value->5 AS args_list,
            (value->>6)::bigint AS schedule_id, coalesce(value->>7, value->>4)::float8 AS scheduled_for,
            (value->8)::boolean AS is_blocked, coalesce(value->>10, '') AS app
        FROM jsonb_array_elements(job_groups)
    ), inserted_jobs AS (
        INSERT INTO stoker.jobs (id, position, created_at, run_at, priority, state, app, queue, name, args, schedule_id,
            scheduled_for)
        SELECT id, id, now, run_at, priority,
            CASE WHEN is_blocked THEN 'blocked' WHEN run_at > now THEN 'scheduled' ELSE due_state END,
            app, queue, name, args, schedule_id, scheduled_for
        FROM (
            SELECT nextval('stoker.ids') AS id, * FROM job_group, jsonb_array_elements_text(args_list) AS job (args)
        ) AS new_jobs
        RETURNING id
    )
    SELECT json_agg(id) INTO ids_json FROM inserted_jobs;
    PERFORM stoker.notify_workers(notify_interval_seconds);
    RETURN ids_json;
END $$;

-- The fast path for the most common call: one job with no options, due now.
CREATE OR REPLACE FUNCTION stoker.insert_single_job(
    args text, name text, queue text, app text, priority integer, notify_interval_seconds double precision
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    now double precision := stoker.now();
    due_state text := stoker.prepare_insert(now);
    new_id bigint := nextval('stoker.ids');
BEGIN
    INSERT INTO stoker.jobs (id, position, created_at, run_at, priority, state, app, queue, name, args)
    VALUES (new_id, new_id, now, now, priority, due_state, app, queue, name, args);
    RETURN concat('[', new_id, ']', stoker.notify_workers(notify_interval_seconds));
END $$;

-- Inserts groups that may have `FlowOptions`. For a duplicate unique key, the result has the existing id, negated.
CREATE OR REPLACE FUNCTION stoker.insert_flow_jobs(job_groups jsonb, notify_interval_seconds double precision)
RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    now double precision := stoker.now();
    due_state text := stoker.prepare_insert(now);
    job_group record;
    key_holder record;
    owner_app text;
    duplicate_id bigint;
    signed_id bigint;
    written_ids bigint[];  -- The group's jobs that were inserted or replaced.
    inserted_ids bigint[];
    signed_ids bigint[] := '{}';
    pending_semaphores text[] := '{}';  -- Semaphores that have gained a waiting job.
BEGIN
    FOR job_group IN
        SELECT *, coalesce(now + expires_in, expires_at) AS expiry_time,
            CASE WHEN run_at > now THEN 'scheduled' WHEN semaphores IS NULL THEN due_state ELSE 'blocked' END AS state
        FROM (
            SELECT value->>0 AS name, value->>1 AS queue, (value->2)::integer AS priority, value->5 AS args_list,
                greatest(now + (value->3)::float8, (value->>4)::float8) AS run_at, nullif(value->9, 'null') AS flow,
                (value->>4)::float8 AS scheduled_for, coalesce(value->>10, '') AS app
            FROM jsonb_array_elements(job_groups)
        ) AS params, jsonb_to_record(coalesce(flow, '{}')) AS flow_options (
            key text COLLATE "C", replace boolean, key_window float8, batch text, expires_at float8, expires_in float8,
            semaphores text, waiting_semaphore text, after bigint[], ignore_failure boolean, trace text
        )
    LOOP
        duplicate_id := NULL;
        owner_app := job_group.app;
        IF job_group.key IS NOT NULL THEN
            SELECT id, app, claim_number INTO key_holder FROM stoker.jobs
            WHERE name = job_group.name AND unique_key = job_group.key AND (claim_number = 0 OR key_window > 0)
                AND app IN (job_group.app, '')
            LIMIT 1;
            -- A job that has started is not locked, because the lock would keep its worker from recording its outcome.
            IF key_holder.claim_number > 0 THEN
                signed_ids := signed_ids || -key_holder.id;
                CONTINUE;
            END IF;
            owner_app := coalesce(key_holder.app, job_group.app);
        END IF;

        -- A conflict locks the existing job even if nothing is replaced, so that job cannot start before this
        -- transaction has ended.
        WITH written_jobs AS (
            INSERT INTO stoker.jobs AS existing (id, position, created_at, run_at, priority, state, queue, name, args,
                batch, expires_at, unique_key, key_window, semaphores, notify_resolver, waiting_semaphore, trace, app,
                scheduled_for)
            SELECT id, id, now, job_group.run_at, job_group.priority, job_group.state, job_group.queue, job_group.name,
                args, job_group.batch, job_group.expiry_time, job_group.key, job_group.key_window,
                job_group.semaphores, job_group.semaphores IS NOT NULL,
                CASE job_group.state WHEN 'blocked' THEN job_group.waiting_semaphore END, job_group.trace, owner_app,
                job_group.scheduled_for
            FROM (
                SELECT nextval('stoker.ids') AS id, args
                FROM jsonb_array_elements_text(job_group.args_list) AS job (args)
            ) AS new_jobs
            ON CONFLICT (name, unique_key, app) WHERE unique_key IS NOT NULL AND (claim_number = 0 OR key_window > 0)
            DO UPDATE SET args = excluded.args, run_at = excluded.run_at, state = excluded.state,
                semaphores = excluded.semaphores, expires_at = excluded.expires_at,
                scheduled_for = excluded.scheduled_for, waiting_semaphore = NULL
            WHERE (job_group.replace OR existing.expires_at <= now) AND existing.claim_number = 0
            RETURNING id, job_group.key IS NULL OR id = currval('stoker.ids') AS is_inserted
        )
        SELECT array_agg(id), array_agg(id) FILTER (WHERE is_inserted) INTO written_ids, inserted_ids FROM written_jobs;

        IF job_group.key IS NOT NULL AND inserted_ids IS NULL THEN
            duplicate_id := (
                SELECT id FROM stoker.jobs
                WHERE name = job_group.name AND unique_key = job_group.key AND app = owner_app
                    AND (claim_number = 0 OR key_window > 0)
            );
        ELSIF job_group.key IS NOT NULL THEN
            -- The key window is checked after the insert, because a duplicate may have just moved to history.
            duplicate_id := stoker.acquire_key_window(
                job_group.name, job_group.key, job_group.app, inserted_ids[1], job_group.key_window IS NOT NULL
            );
            IF duplicate_id IS NOT NULL THEN
                DELETE FROM stoker.jobs WHERE id = inserted_ids[1];
                written_ids := NULL;
            END IF;
        END IF;
        FOREACH signed_id IN ARRAY CASE WHEN duplicate_id IS NULL THEN inserted_ids ELSE ARRAY[-duplicate_id] END LOOP
            signed_ids := signed_ids || signed_id;  -- Appending one element is done in place, with no copy.
        END LOOP;
        CONTINUE WHEN written_ids IS NULL;

        IF duplicate_id IS NULL AND job_group.after IS NOT NULL THEN
            INSERT INTO stoker.job_dependencies (child_id, parent_id, position, ignore_failure)
            SELECT child_id, parent_id, parent_position, coalesce(job_group.ignore_failure, false)
            FROM unnest(inserted_ids) AS child_id,
                unnest(job_group.after) WITH ORDINALITY AS parents (parent_id, parent_position);
        END IF;
        IF duplicate_id IS NOT NULL OR job_group.after IS NOT NULL THEN
            INSERT INTO stoker.resolver_queue (due_at, job_id) SELECT now, unnest(written_ids);
        ELSIF job_group.state = 'blocked' THEN
            pending_semaphores := pending_semaphores || job_group.waiting_semaphore;
        END IF;
        IF job_group.expiry_time IS NOT NULL THEN
            INSERT INTO stoker.resolver_queue (due_at, job_id) SELECT job_group.expiry_time, unnest(written_ids);
        END IF;
    END LOOP;
    INSERT INTO stoker.resolver_queue (due_at, semaphore) SELECT DISTINCT now, unnest(pending_semaphores);
    PERFORM stoker.notify_workers(notify_interval_seconds);
    RETURN to_json(signed_ids);
END $$;

-- Inserts jobs in the caller's transaction. `payload` is [database identity, job groups, has flow options]. Returns
-- NULL if the identity is not this database's. The notification interval is long, because NOTIFY's lock would
-- serialize the application's commits.
CREATE OR REPLACE FUNCTION stoker.insert_in_transaction(payload text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    request jsonb := payload;
BEGIN
    RETURN CASE WHEN request->>0 <> stoker.get_database_identity() THEN NULL
        WHEN (request->2)::boolean THEN stoker.insert_flow_jobs(request->1, 0.05)
        ELSE stoker.insert_jobs(request->1, 0.05) END;
END $$;
