-- The functions for programs that use only SQL. The names and parameters of `enqueue`, `pause_schedule` and
-- `resume_schedule` are documented, and must not change.

CREATE OR REPLACE FUNCTION stoker.enqueue(
    job text, args json DEFAULT '{}', run_at timestamptz DEFAULT NULL, queue text DEFAULT NULL,
    priority integer DEFAULT NULL, key text DEFAULT NULL, batch text DEFAULT NULL, app text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    catalog_entries stoker.catalog[] := ARRAY(
        SELECT entry FROM stoker.catalog entry
        WHERE entry.name = job AND entry.app IN (coalesce(enqueue.app, entry.app), '') ORDER BY entry.app
    );
    catalog_entry stoker.catalog := catalog_entries[1];
    owner_app text := coalesce(app, catalog_entry.app);
    argument_error text;
    flow_options jsonb := jsonb_strip_nulls(jsonb_build_object('key', key, 'batch', batch));
    job_group jsonb;
BEGIN
    IF catalog_entry.name IS NULL THEN
        RAISE 'no worker has declared a job "%"%', job, coalesce(' in app "' || app || '"', '')
            USING HINT = 'Start a worker that has it, once.';
    ELSIF cardinality(catalog_entries) > 1 THEN
        RAISE 'several apps declare a job "%": %',
            job, (SELECT string_agg(entry.app, ', ') FROM unnest(catalog_entries) AS entry)
            USING HINT = 'Say which, as app => ...';
    ELSIF json_typeof(args) IS DISTINCT FROM 'object' OR octet_length(args::text) > 2 ^ 20 THEN
        RAISE 'job "%": its arguments must be a JSON object of up to 1 MiB', job;
    ELSIF stoker.as_json(args::text)::jsonb @? 'strict $.**{102}' THEN
        RAISE 'job "%": its arguments are nested over 100 levels deep', job;
    ELSIF EXISTS (
        SELECT FROM unnest(ARRAY[queue, key, batch]) AS option_value WHERE option_value !~ '^[^[:cntrl:]]{1,200}$'
    ) THEN
        RAISE 'job "%": a queue, key or batch must be 1 to 200 printable characters', job;
    ELSIF priority < -2147483647 OR run_at NOT BETWEEN '0002-01-01' AND '9998-12-31' THEN
        RAISE 'job "%": its priority or run_at is out of range', job;
    END IF;

    -- The catalog maps each parameter's name to whether the parameter is required.
    SELECT format(
        CASE WHEN argument_name IS NULL THEN 'it needs "%s"' ELSE 'it has no parameter "%s"' END,
        coalesce(argument_name, parameter_name)
    ) INTO argument_error
    FROM json_object_keys(args) AS argument_name
    FULL JOIN json_each_text(catalog_entry.parameters::json) AS declared (parameter_name, is_required)
        ON argument_name = parameter_name
    WHERE parameter_name IS NULL OR (argument_name IS NULL AND is_required = 'true') ORDER BY argument_name LIMIT 1;
    IF argument_error IS NOT NULL THEN
        RAISE 'job "%": %', job, argument_error;
    END IF;

    IF key IS NOT NULL THEN
        flow_options := flow_options || jsonb_build_object(
            'semaphores', '[]',
            -- This name must equal the result of `get_key_semaphore_name`.
            'waiting_semaphore', concat_ws(E'\t', 'key', concat_ws(E'\n', job, nullif(owner_app, '')), key)
        );
    END IF;
    job_group := jsonb_build_array(  -- The fields of `JobInsertParams`, in order.
        job, coalesce(queue, catalog_entry.queue), coalesce(priority, catalog_entry.priority), 0,
        date_part('epoch', run_at), ARRAY[args::text], NULL, NULL, false, flow_options, owner_app
    );
    RETURN abs((stoker.insert_flow_jobs(jsonb_build_array(job_group), 0.05)::jsonb->>0)::bigint);
END $$;

-- Only a worker can compute the next tick, so this function sets `needs_reschedule` and makes the schedule due.
CREATE OR REPLACE FUNCTION stoker.set_schedule_paused(schedule_name text, app_name text, paused boolean, reason text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    schedule_ids bigint[] := ARRAY(
        SELECT id FROM stoker.schedules WHERE name = schedule_name AND app = coalesce(app_name, app)
    );
    old_status jsonb;
    was_paused boolean;
    is_declared_paused boolean;
BEGIN
    IF schedule_ids = '{}' THEN
        RAISE 'there is no schedule "%"', schedule_name;
    ELSIF cardinality(schedule_ids) > 1 THEN
        RAISE 'several apps have a schedule "%"', schedule_name USING HINT = 'Say which, as app => ...';
    END IF;
    SELECT status::jsonb, coalesce(override::json->>'paused', declared::json->>'paused', 'false')
    INTO old_status, is_declared_paused FROM stoker.schedules WHERE id = schedule_ids[1] FOR UPDATE;
    was_paused := coalesce((old_status->>'paused')::boolean, is_declared_paused);
    IF paused OR was_paused OR old_status ? 'disabled' THEN
        UPDATE stoker.schedules SET due_at = stoker.now(), status = (
            old_status - ARRAY[
                'next_tick', 'next_run_at', 'disabled',
                CASE WHEN NOT paused AND old_status ? 'disabled' THEN 'consecutive_failures' END
            ] || jsonb_build_object(
                -- Resuming overrides the declaration only if the declaration says paused.
                'paused', CASE WHEN paused OR is_declared_paused THEN paused END,
                'reason', left(reason, 1000),
                'needs_reschedule', true
            )
        ) WHERE id = schedule_ids[1];
    END IF;
    INSERT INTO stoker.audit (at, actor, action, subject, detail) VALUES (
        stoker.now(), session_user || ' (SQL)', CASE WHEN paused THEN 'pause' ELSE 'resume' END,
        'schedule ' || schedule_name, coalesce(left(reason, 1000), '')
    );
    PERFORM stoker.notify_workers(0);
END $$;

CREATE OR REPLACE FUNCTION stoker.pause_schedule(name text, reason text DEFAULT NULL, app text DEFAULT NULL)
RETURNS void LANGUAGE sql AS 'SELECT stoker.set_schedule_paused(name, app, true, reason)';

CREATE OR REPLACE FUNCTION stoker.resume_schedule(name text, app text DEFAULT NULL)
RETURNS void LANGUAGE sql AS 'SELECT stoker.set_schedule_paused(name, app, false, NULL)';
