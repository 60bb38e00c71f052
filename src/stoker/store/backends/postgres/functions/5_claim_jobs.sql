-- Makes jobs ready, and claims them. A queue partition is the set of jobs with one queue and route.

-- Claims up to `claim_limit` jobs from the partitions in `queue_cursor`, in queue order, and stops early once the
-- encoded jobs have used up `byte_budget`. Each iteration reads one priority and one window of positions. Reading
-- `claim_limit` jobs from each partition would cost partitions times jobs, but positions are dense, so a window bounds
-- the rows read from all partitions together. A single partition needs no bound.
CREATE OR REPLACE FUNCTION stoker.claim_from_queue(
    claiming_worker_id bigint, claim_token bigint, claim_limit integer,
    INOUT byte_budget bigint, INOUT queue_cursor stoker.queue_cursor, OUT claimed_count integer, OUT jobs_json text
) LANGUAGE plpgsql AS $$
DECLARE
    now double precision := stoker.now();
    max_window_size CONSTANT bigint := 1000000;
    window_size bigint := CASE WHEN cardinality(queue_cursor.routes) = 1 THEN max_window_size ELSE claim_limit END;
    window_end bigint;
    row_limit integer := claim_limit;  -- For one iteration.
    selection record;
BEGIN
    claimed_count := 0;
    WHILE claimed_count < claim_limit AND byte_budget > 0 LOOP
        row_limit := least(row_limit, claim_limit - claimed_count);
        window_end := queue_cursor.position + window_size;
        -- The window is narrowed, so that no more jobs are locked than are claimed.
        IF cardinality(queue_cursor.routes) > 1 AND window_size > row_limit THEN
            window_end := coalesce((
                SELECT candidate.position FROM unnest(queue_cursor.routes) AS partition_route, LATERAL (
                    SELECT job.position FROM stoker.jobs job
                    WHERE job.state = 'ready' AND job.queue = queue_cursor.queue AND job.route = partition_route
                        AND -job.priority = queue_cursor.negated_priority
                        AND job.position > queue_cursor.position AND job.position <= window_end
                    ORDER BY job.position LIMIT row_limit
                ) AS candidate ORDER BY 1 OFFSET row_limit - 1 LIMIT 1
            ), window_end);
        END IF;

        -- Each job is encoded as a `ClaimedJob` here, because RETURNING would copy and sort every row once more.
        SELECT array_agg(ctid) AS row_ids, count(*) AS job_count, max(position) AS last_position,
            max(size_bytes) AS max_size_bytes, '[' || string_agg(job_json, '],[') || ']' AS encoded_jobs
        INTO selection FROM (
            SELECT locked_job.* FROM (
                SELECT partition_route, to_json(split_part(partition_route, E'\n', 1))::text AS name_json
                FROM unnest(queue_cursor.routes) AS partition_route OFFSET 0
            ) AS partitions,
            LATERAL (
                SELECT job.ctid, job.position, size_bytes,
                    CASE WHEN row_limit = 1 OR size_bytes <= byte_budget / row_limit THEN concat_ws(',',
                        id, claim_number + 1, attempt + 1, name_json, to_json(args), run_at,
                        -- The remaining fields are omitted if all have their defaults, as they do for most jobs.
                        CASE WHEN lost_count > 0 OR schedule_id > 0 OR checkpoint > '' OR notify_resolver
                            OR expires_at > 0 OR trace > '' OR scheduled_for <> run_at
                        THEN btrim(json_build_array(
                            lost_count, schedule_id, checkpoint, semaphores, expires_at - now, trace, scheduled_for
                        )::text, '[]')
                        END
                    ) END AS job_json
                FROM stoker.jobs job,
                    LATERAL (SELECT octet_length(args) + coalesce(octet_length(checkpoint), 0) AS size_bytes) AS sizes
                WHERE job.state = 'ready' AND job.queue = queue_cursor.queue AND job.route = partition_route
                    AND -job.priority = queue_cursor.negated_priority
                    AND job.position > queue_cursor.position AND job.position <= window_end
                ORDER BY job.position LIMIT row_limit FOR UPDATE OF job SKIP LOCKED
            ) AS locked_job ORDER BY position LIMIT row_limit
        ) AS selected_jobs;
        -- A job that exceeds its share of the budget was not encoded, so the iteration is repeated with fewer jobs.
        IF row_limit > 1 AND selection.max_size_bytes > byte_budget / row_limit THEN
            row_limit := greatest(byte_budget / selection.max_size_bytes, 1);
            CONTINUE;
        END IF;

        IF selection.job_count > 0 THEN
            UPDATE stoker.jobs
            SET state = 'running', worker_id = claiming_worker_id, fencing_token = claim_token,
                claim_number = claim_number + 1, attempt = attempt + 1, started_at = now
            WHERE ctid = ANY (selection.row_ids);
            claimed_count := claimed_count + selection.job_count;
            byte_budget := byte_budget - octet_length(selection.encoded_jobs);
            jobs_json := coalesce(jobs_json || ',' || selection.encoded_jobs, selection.encoded_jobs);
        END IF;
        IF selection.job_count = row_limit THEN
            queue_cursor.position := selection.last_position;
            CONTINUE;
        END IF;

        -- The window is exhausted. The cursor moves to just before the next job, or becomes NULL if there is none.
        SELECT queue_cursor.queue, queue_cursor.routes, next_job.* INTO queue_cursor
        FROM unnest(queue_cursor.routes) AS partition_route, LATERAL (
            SELECT -job.priority AS negated_priority, job.position - 1 AS position FROM stoker.jobs job
            WHERE job.state = 'ready' AND job.queue = queue_cursor.queue AND job.route = partition_route
                AND (-job.priority, job.position) > (queue_cursor.negated_priority, window_end)
            ORDER BY -job.priority, job.position LIMIT 1
        ) AS next_job ORDER BY negated_priority, position LIMIT 1;
        EXIT WHEN NOT FOUND;
        window_size := least(window_size * 4, max_window_size);
    END LOOP;
END $$;

-- Returns whether a worker with these `WorkerCapabilities` may claim the jobs of a partition.
CREATE OR REPLACE FUNCTION stoker.can_claim(capabilities jsonb, queue text, name text, app text, rejected_by text)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN app = capabilities->>'app' AND capabilities->'names' ? name
    AND (capabilities->'queues' = 'null' OR capabilities->'queues' ? queue)
    AND (rejected_by IS NULL OR NOT capabilities->'signatures' ?| string_to_array(rejected_by, ' '));

-- Records successes and claims jobs. `ClaimRequest` and `ClaimResponse` describe the parameters.
--
-- Nothing is claimed if `server_id` has changed since the caller's last call, as after a failover. The short lock
-- timeout ends the wait for a row that another transaction holds; the caller then records its successes separately.
CREATE OR REPLACE FUNCTION stoker.complete_and_claim(
    claiming_worker_id bigint, capabilities jsonb,
    job_ids bigint[], fencing_tokens bigint[], durations float8[], keep_flags boolean[], results jsonb,
    claim_limit integer, free_slot_count integer, promote_limit integer, byte_budget bigint,
    INOUT cursors stoker.queue_cursor[], INOUT last_queue text, claim_token bigint, INOUT server_id bigint,
    OUT jobs_json text, OUT completed_count integer, OUT cancelled_ids bigint[], OUT scan_seconds float8,
    OUT due_times float8[], OUT now float8
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan SET jit = off SET lock_timeout = '50ms' AS $$
DECLARE
    scan_started_at timestamptz;
    queue_share integer;
    queues_left_in_round integer := 0;
    queue_result record;
    current_queue text;
    current_server_id bigint := (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint
        # 'stoker.jobs'::regclass::oid::bigint;
    paused_queue_names text[] := ARRAY(SELECT name FROM stoker.paused_queues);
BEGIN
    now := stoker.now();
    IF server_id <> current_server_id THEN
        claim_limit := 0;
    END IF;
    server_id := current_server_id;
    completed_count := CASE WHEN job_ids = '{}' THEN 0
        ELSE stoker.complete_jobs(job_ids, fencing_tokens, durations, keep_flags, results) END;
    cancelled_ids := ARRAY(SELECT id FROM stoker.jobs WHERE cancelling AND worker_id = claiming_worker_id);
    scan_seconds := 0;

    IF cursors IS NULL THEN
        IF EXISTS (SELECT FROM stoker.jobs WHERE state = 'scheduled' AND run_at <= now) THEN
            PERFORM stoker.promote_due_jobs(promote_limit);
        END IF;
        scan_started_at := clock_timestamp();
        due_times := ARRAY[  -- The fields of `DueTimes`, in order.
            (SELECT run_at FROM stoker.jobs WHERE state = 'scheduled' ORDER BY 1 LIMIT 1) - now,
            CASE WHEN EXISTS (SELECT FROM stoker.schedule_outcomes) THEN 0 ELSE (
                SELECT due_at FROM stoker.schedules WHERE app = capabilities->>'app' AND due_at > 0 ORDER BY 1 LIMIT 1
            ) - now END,
            (SELECT min(due_at) FROM stoker.alerts WHERE app = capabilities->>'app' AND pending_count > 0) - now,
            (SELECT due_at FROM stoker.resolver_queue ORDER BY 1 LIMIT 1) - now,
            CASE WHEN (SELECT name FROM stoker.jobs WHERE app = '' ORDER BY 1 LIMIT 1) IS NULL THEN NULL WHEN EXISTS (
                SELECT FROM jsonb_array_elements_text(capabilities->'names') AS declared_name
                WHERE (SELECT id FROM stoker.jobs WHERE app = '' AND name = declared_name ORDER BY 1 LIMIT 1) > 0
            ) THEN 0 END
        ];
        -- A loose index scan: one lookup for each partition that has a ready job, however many jobs it has.
        cursors := ARRAY(
            WITH RECURSIVE partition_heads AS (
                (SELECT queue, route, -priority AS negated_priority, position, name, app, rejected_by FROM stoker.jobs
                WHERE state = 'ready' ORDER BY queue, route, -priority, position LIMIT 1)
                UNION ALL
                SELECT next_head.* FROM partition_heads head, LATERAL (
                    SELECT job.queue, job.route, -job.priority, job.position, job.name, job.app, job.rejected_by
                    FROM stoker.jobs job
                    WHERE job.state = 'ready' AND (job.queue, job.route) > (head.queue, head.route)
                    ORDER BY job.queue, job.route, -job.priority, job.position LIMIT 1
                ) AS next_head
            )
            SELECT (
                queue, array_agg(route),
                (min(ARRAY[negated_priority, position]))[1], (min(ARRAY[negated_priority, position]))[2] - 1
            )::stoker.queue_cursor
            FROM partition_heads WHERE stoker.can_claim(capabilities, queue, name, app, rejected_by)
            GROUP BY queue ORDER BY queue <= last_queue, queue
        );
        scan_seconds := date_part('epoch', clock_timestamp() - scan_started_at);
    END IF;

    -- A job that was lost before may crash this worker too, so nothing is prefetched while such a job is ready.
    IF claim_limit > free_slot_count AND cursors <> '{}' AND EXISTS (
        SELECT FROM stoker.jobs WHERE lost_count > 0 AND state IN ('ready', '')
            AND stoker.can_claim(capabilities, queue, name, app, rejected_by) AND queue <> ALL (paused_queue_names)
    ) THEN
        claim_limit := free_slot_count;
    END IF;

    -- In each round, every queue gets an equal share of the remaining limit. A queue that fills its share takes part
    -- in the next round.
    WHILE claim_limit > 0 AND byte_budget > 0 AND cardinality(cursors) > 0 LOOP
        queues_left_in_round := coalesce(nullif(queues_left_in_round, 0), cardinality(cursors));
        queue_share := ceil(claim_limit::float8 / queues_left_in_round);
        queues_left_in_round := queues_left_in_round - 1;
        current_queue := (cursors[1]).queue;
        queue_result := stoker.claim_from_queue(
            claiming_worker_id, claim_token,
            CASE WHEN current_queue = ANY (paused_queue_names) THEN 0 ELSE queue_share END,
            byte_budget, cursors[1]
        );
        byte_budget := queue_result.byte_budget;
        cursors := CASE WHEN queue_result.claimed_count = queue_share OR byte_budget <= 0
            THEN cursors[2:] || queue_result.queue_cursor ELSE cursors[2:] END;
        IF queue_result.claimed_count > 0 THEN
            claim_limit := claim_limit - queue_result.claimed_count;
            last_queue := current_queue;
            jobs_json := coalesce(jobs_json || ',' || queue_result.jobs_json, queue_result.jobs_json);
        END IF;
    END LOOP;
END $$;

-- Moves up to `job_limit` scheduled jobs that are due to the end of the queue order, earliest first. A job that the
-- resolver manages becomes blocked instead of ready.
CREATE OR REPLACE FUNCTION stoker.promote_due_jobs(job_limit integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job_ids bigint[];
    positions bigint[];
BEGIN
    PERFORM setval('stoker.promoted_at', stoker.now()::bigint);
    SELECT array_agg(id ORDER BY id), array_agg(position ORDER BY id) INTO job_ids, positions FROM (
        SELECT id, nextval('stoker.ids') AS position FROM (
            SELECT id, run_at FROM stoker.jobs WHERE state = 'scheduled' AND run_at <= stoker.now()
            ORDER BY run_at LIMIT job_limit FOR UPDATE SKIP LOCKED
        ) AS due_jobs ORDER BY run_at, id
    ) AS positioned_jobs;
    WITH promoted_jobs AS (
        UPDATE stoker.jobs SET position = positions[width_bucket(id, job_ids)], waiting_semaphore = NULL,
            state = CASE WHEN semaphores IS NULL THEN 'ready' ELSE 'blocked' END
        WHERE id = ANY (job_ids) RETURNING id, semaphores
    )
    INSERT INTO stoker.resolver_queue (due_at, job_id)
    SELECT stoker.now(), id FROM promoted_jobs WHERE semaphores IS NOT NULL;
END $$;

-- Makes blocked jobs ready, at the end of the queue order. `job_ids` must be sorted, and locked by the caller.
CREATE OR REPLACE FUNCTION stoker.unblock_jobs(job_ids bigint[], notify_interval_seconds double precision)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    positions bigint[] := ARRAY(SELECT nextval('stoker.ids') FROM unnest(job_ids));
BEGIN
    UPDATE stoker.jobs SET state = 'ready', waiting_semaphore = NULL, position = positions[width_bucket(id, job_ids)]
    WHERE id = ANY (job_ids);
    PERFORM stoker.notify_workers(notify_interval_seconds);
END $$;
