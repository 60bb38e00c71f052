-- The hot path is in functions for three reasons: a call takes one round trip; plans are cached even behind a
-- pooler; and each function's settings leave the planner one choice, whatever the statistics say.
--
-- These files are applied in the order of their names, and again whenever one changes. Changing a function's
-- parameters or result type needs a migration that drops the function.

CREATE OR REPLACE FUNCTION stoker.now() RETURNS double precision LANGUAGE sql STABLE
RETURN date_part('epoch', statement_timestamp());

-- NOTIFY takes a database-wide lock at commit, so the whole cluster sends at most one per `min_interval_seconds`.
-- The time of the last notification is in a sequence, because a sequence's value is visible at once and takes no
-- lock. Workers poll quickly for a while after each notification, and so find the jobs of the skipped ones.
CREATE OR REPLACE FUNCTION stoker.notify_workers(min_interval_seconds double precision) RETURNS void LANGUAGE sql
RETURN CASE
    WHEN abs(date_part('epoch', clock_timestamp()) * 1e6 - coalesce(pg_sequence_last_value('stoker.notified_at'), 0))
        < min_interval_seconds * 1e6 THEN NULL
    WHEN setval('stoker.notified_at', (date_part('epoch', clock_timestamp()) * 1e6)::bigint) > 0
        THEN pg_notify('stoker', '')
END;
