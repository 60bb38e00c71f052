-- The views for programs that use only SQL. Their names and columns are documented, and must not change.

-- Parses stored JSON. A single NUL would make `->>` fail for a whole query, so NUL becomes the replacement character.
CREATE OR REPLACE FUNCTION stoker.as_json(stored text) RETURNS json LANGUAGE sql IMMUTABLE
RETURN regexp_replace(stored, E'(?<!\\\\)((?:\\\\\\\\)*)\\\\u0000', E'\\1\\\\ufffd', 'g')::json;

-- SQL cannot find a secret inside a text. So a job that redacts anything shows no arguments, key or result, and shows
-- an error's message only if the message was scrubbed when it was stored. A dependant of such a job shows no result.
CREATE OR REPLACE VIEW stoker.job_list AS
SELECT id, job.name, state, job.queue, job.priority, attempt,
    CASE WHEN has_no_secrets THEN unique_key END AS key, batch,
    CASE WHEN has_no_secrets THEN stoker.as_json(args) END AS args,
    CASE WHEN has_no_secrets AND result IS NOT NULL AND NOT EXISTS (
        WITH RECURSIVE ancestors (id) AS (
            SELECT parent_id FROM stoker.job_dependencies WHERE child_id = job.id
            UNION SELECT parent_id FROM ancestors JOIN stoker.job_dependencies ON child_id = ancestors.id
        ) SELECT FROM ancestors WHERE (
            SELECT starts_with(history.args, '{"$redact"')
                OR history.name IN (SELECT name FROM stoker.catalog WHERE redact <> '[]')
            FROM stoker.history WHERE history.id = ancestors.id
        )
    ) THEN stoker.as_json(result) END AS result,
    (SELECT concat_ws(': ', type, CASE WHEN is_scrubbed THEN nullif(message, '') END) FROM stoker.runs
        WHERE job_id = job.id AND type IS NOT NULL ORDER BY claim_number DESC LIMIT 1) AS last_error,
    to_timestamp(created_at) AS created_at, to_timestamp(run_at) AS run_at, to_timestamp(started_at) AS started_at,
    to_timestamp(finished_at) AS finished_at, nullif(job.app, '') AS app
FROM (
    SELECT id, name, CASE WHEN state = 'scheduled' AND run_at <= stoker.now() THEN 'ready' ELSE state END AS state,
        queue, priority, attempt, unique_key, batch, args, NULL AS result, created_at, run_at, started_at,
        NULL AS finished_at, app
    FROM stoker.jobs
    UNION ALL
    SELECT id, name, state, queue, priority, attempt, unique_key, batch, args, result, created_at, run_at, started_at,
        finished_at, app
    FROM stoker.history
) AS job, LATERAL (
    SELECT count(*) = 0 AND NOT starts_with(args, '{"$redact"') AS has_no_secrets,
        coalesce(bool_and(starts_with(args, '{"$redact":' || entry.redact)), true) AS is_scrubbed
    FROM stoker.catalog entry
    WHERE entry.name = job.name AND (job.app IN (entry.app, '') OR entry.app = '') AND entry.redact <> '[]'
) AS redaction;

CREATE OR REPLACE VIEW stoker.schedule_list AS
SELECT app, name, declared::json->>'job' AS job,
    CASE WHEN error IS NOT NULL THEN 'broken'
        WHEN status_json ? 'retired' THEN 'retired'
        WHEN status_json ? 'disabled' THEN 'disabled'
        WHEN coalesce(status_json->>'paused', override::json->>'paused', declared::json->>'paused') = 'true'
            THEN 'paused'
        WHEN status_json ?| '{next_tick,needs_reschedule}' THEN 'active'
        ELSE 'ended' END AS state,
    coalesce(error, status_json->>'reason') AS reason,
    to_timestamp((status_json->>'next_run_at')::float8) AS next_run_at,
    to_timestamp((status_json->>'last_run_at')::float8) AS last_run_at,
    to_timestamp((status_json->>'last_success_at')::float8) AS last_success_at,
    status_json->>'last_error' AS last_error,
    coalesce((status_json->>'consecutive_failures')::integer, 0) AS failures
FROM stoker.schedules, LATERAL (SELECT status::jsonb AS status_json) AS parsed;

CREATE OR REPLACE VIEW stoker.worker_list AS
SELECT metadata_json->'capabilities'->>'app' AS app, metadata_json->>'host' AS host,
    (metadata_json->>'pid')::integer AS pid,
    CASE WHEN revoked OR renewed_at + duration_seconds < stoker.now() THEN 'silent'
        WHEN stopping THEN 'stopping'
        ELSE 'active' END AS state,
    (SELECT count(*) FROM stoker.jobs WHERE state = 'running' AND worker_id = workers.id) AS running,
    (metadata_json->>'concurrency')::integer AS concurrency,
    to_timestamp(started_at) AS started_at, to_timestamp(renewed_at) AS seen_at
FROM stoker.workers, LATERAL (SELECT metadata::json AS metadata_json) AS parsed;
