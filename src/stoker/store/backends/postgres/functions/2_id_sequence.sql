-- Keeps the sequence `stoker.ids` from issuing a job id twice.

CREATE OR REPLACE FUNCTION stoker.is_id_sequence_behind() RETURNS boolean LANGUAGE sql
RETURN coalesce(pg_sequence_last_value('stoker.ids'), 0)
    < greatest((SELECT max(id) FROM stoker.jobs), (SELECT max(id) FROM stoker.history), 0);

-- After a failover or a restore, the sequence would issue ids that callers already hold for jobs that were lost. So
-- the sequence jumps to the number of microseconds since 2026, which no earlier copy of the database can have reached.
CREATE OR REPLACE FUNCTION stoker.advance_ids() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    sequence_oid CONSTANT bigint := 'stoker.ids'::regclass::oid;
    min_id_gap CONSTANT bigint := 1000000;
BEGIN
    PERFORM pg_advisory_xact_lock('stoker.ids'::regclass::oid::integer, 0);
    IF pg_sequence_last_value('stoker.ids_verified') IS DISTINCT FROM sequence_oid
        OR stoker.is_id_sequence_behind()
    THEN
        PERFORM setval('stoker.ids', min_id_gap + greatest(
            nextval('stoker.ids'), (SELECT max(id) FROM stoker.jobs), (SELECT max(id) FROM stoker.history),
            (date_part('epoch', clock_timestamp() - '2026-01-01 UTC') * 1e6)::bigint
        ));
        PERFORM setval('stoker.ids_verified', sequence_oid);
    END IF;
    -- Rolling this block back releases the lock before the caller's transaction ends. Sequences keep their values.
    RAISE SQLSTATE 'ST002';
EXCEPTION WHEN SQLSTATE 'ST002' THEN
END $$;

-- Repairs the effects of a sequence that was set back manually. A finished job whose id is also in `live_ids` gets a
-- new id, so that the live job can move to history.
CREATE OR REPLACE FUNCTION stoker.repair_ids(live_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    finished_job record;
BEGIN
    IF stoker.is_id_sequence_behind() THEN
        PERFORM stoker.advance_ids();
    END IF;
    FOR finished_job IN
        SELECT id, finished_at, nextval('stoker.ids') AS new_id FROM stoker.history
        WHERE id = ANY (live_ids) AND (SELECT true FROM stoker.jobs WHERE jobs.id = history.id)
    LOOP
        UPDATE stoker.history SET id = finished_job.new_id WHERE id = finished_job.id;
        UPDATE stoker.runs SET job_id = finished_job.new_id
        WHERE job_id = finished_job.id AND started_at <= finished_job.finished_at;
    END LOOP;
END $$;
