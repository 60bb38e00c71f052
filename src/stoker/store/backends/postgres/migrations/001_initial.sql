-- Times are seconds since 1970. JSON is kept as text, because jsonb refuses NUL and rewrites numbers.

CREATE TABLE stoker.migrations (version integer PRIMARY KEY);

CREATE FUNCTION stoker.now() RETURNS double precision LANGUAGE sql STABLE
RETURN date_part('epoch', statement_timestamp());

-- Gives both ids and positions.
CREATE SEQUENCE stoker.ids;

-- Live jobs only, so that the table stays small.
CREATE TABLE stoker.jobs (
    id bigint PRIMARY KEY,
    position bigint NOT NULL DEFAULT 0,  -- Its place in line, taken when it becomes ready.
    created_at double precision NOT NULL,
    run_at double precision NOT NULL,
    priority integer NOT NULL,
    claim integer NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 0,
    lost integer NOT NULL DEFAULT 0,
    worker bigint,  -- Set exactly while it is running.
    started_at double precision,
    cancelling boolean NOT NULL DEFAULT false,
    watched boolean NOT NULL DEFAULT false,  -- The end of each run leaves a note for the resolver.
    state text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    args text NOT NULL,
    schedule bigint,
    scheduled_for double precision,
    checkpoint text,
    progress text,
    batch text COLLATE "C",
    expires_at double precision,
    key text COLLATE "C",
    key_window double precision,
    gates text,  -- Its limit and rate. Set, if only to [], on every job that the resolver manages.
    waits_on text COLLATE "C",  -- The gate that it is blocked at.
    trace text  -- The context of the span that enqueued it.
) WITH (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false  -- Truncating takes a lock that would stall every worker.
);
-- The jobs of one name in one queue are a lane. A worker reads only the lanes that it serves.
CREATE INDEX jobs_ready ON stoker.jobs (queue, name, (-priority), position) WHERE state = 'ready';
CREATE INDEX jobs_scheduled ON stoker.jobs (run_at) WHERE state = 'scheduled';
CREATE INDEX jobs_running ON stoker.jobs (worker) WHERE state = 'running';
CREATE INDEX jobs_once_lost ON stoker.jobs (lost) WHERE lost > 0;
CREATE INDEX jobs_cancelling ON stoker.jobs (worker) WHERE cancelling;
CREATE INDEX jobs_of_schedule ON stoker.jobs (schedule) WHERE schedule IS NOT NULL;
CREATE INDEX jobs_of_batch ON stoker.jobs (batch, id) WHERE batch IS NOT NULL;
CREATE INDEX jobs_in_line ON stoker.jobs (waits_on, priority DESC, id) WHERE state = 'blocked';
-- A job that has started has left this index, unless it has a window, so it never collides with its successor.
CREATE UNIQUE INDEX jobs_key ON stoker.jobs (name, key) WHERE key IS NOT NULL AND (claim = 0 OR key_window > 0);

CREATE TABLE stoker.history (
    id bigint PRIMARY KEY,
    created_at double precision NOT NULL,
    run_at double precision NOT NULL,
    finished_at double precision NOT NULL,
    started_at double precision,
    seconds double precision,
    priority integer NOT NULL,
    claim integer NOT NULL,
    attempt integer NOT NULL,
    lost integer NOT NULL,
    state text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    args text NOT NULL,
    result text,
    schedule bigint,
    scheduled_for double precision,
    checkpoint text,
    batch text COLLATE "C",
    key text COLLATE "C",
    key_window double precision,
    gates text,
    trace text,
    reason text,  -- Why Stoker cancelled it.
    cause text COLLATE "C"  -- The same for failures that are alike.
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX history_of_batch ON stoker.history (batch, id) WHERE batch IS NOT NULL;
CREATE INDEX history_key ON stoker.history (name, key) WHERE key_window > 0;
CREATE INDEX history_ended ON stoker.history (state, name, finished_at);
CREATE INDEX history_unsuccessful ON stoker.history (state, id) WHERE state <> 'succeeded';
CREATE INDEX history_of_cause ON stoker.history (cause, id) WHERE cause IS NOT NULL;

-- The runs that left something to tell: an error, a loss or output.
CREATE TABLE stoker.runs (
    job bigint,
    claim integer,
    attempt integer NOT NULL,
    kind text NOT NULL,
    worker bigint,
    started_at double precision,
    finished_at double precision NOT NULL,
    type text,
    message text,
    traceback text,
    output text,
    PRIMARY KEY (job, claim)
);
CREATE INDEX runs_lost ON stoker.runs (worker) WHERE kind = 'lost';

CREATE TABLE stoker.paused_queues (name text COLLATE "C" PRIMARY KEY);

-- Whoever locks this row is the resolver.
CREATE TABLE stoker.resolver (id integer PRIMARY KEY);
INSERT INTO stoker.resolver VALUES (1);

-- A job or a gate for the resolver to look at. With `started_at`, a job with a rate has started.
CREATE TABLE stoker.inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    due_at double precision NOT NULL,
    job bigint,
    started_at double precision,
    gate text COLLATE "C"
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
CREATE INDEX inbox_due ON stoker.inbox (due_at);
CREATE INDEX inbox_gate ON stoker.inbox (gate) WHERE gate IS NOT NULL;

-- `seconds` is NULL for a key's ticket, 0 for a limit's, and the window for a rate's.
CREATE TABLE stoker.tickets (
    job bigint,
    claim integer NOT NULL,  -- While the job's is still this one, no run has begun under the ticket.
    seconds double precision,
    spent_until double precision,
    gate text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
CREATE INDEX tickets_of_gate ON stoker.tickets (gate);
CREATE INDEX tickets_of_job ON stoker.tickets (job);

CREATE TABLE stoker.edges (
    child bigint NOT NULL,
    parent bigint NOT NULL,
    place integer NOT NULL,
    anyway boolean NOT NULL,
    done boolean NOT NULL DEFAULT false
);
CREATE INDEX edges_of_child ON stoker.edges (child, done);
CREATE INDEX edges_of_parent ON stoker.edges (parent);

CREATE TABLE stoker.workers (
    id bigint PRIMARY KEY,
    about text NOT NULL,
    beat bigint NOT NULL,
    seconds double precision NOT NULL,
    started_at double precision NOT NULL,
    renewed_at double precision NOT NULL,
    watched double precision NOT NULL DEFAULT 0,  -- How long others have seen it stand still since then.
    stopping boolean NOT NULL DEFAULT false,
    revoked boolean NOT NULL DEFAULT false
) WITH (fillfactor = 50);

-- Each revision of what an app's code declares.
CREATE TABLE stoker.declarations (
    app text,
    revision text,
    introduced_at double precision NOT NULL,
    seen_at double precision NOT NULL,
    live boolean NOT NULL DEFAULT false,
    keep_succeeded double precision NOT NULL,
    keep_failed double precision NOT NULL,
    schedules text NOT NULL,
    PRIMARY KEY (app, revision)
);

CREATE TABLE stoker.schedules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    app text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    in_code boolean NOT NULL,
    declared text NOT NULL,
    override text,
    status text NOT NULL,
    error text,
    due_at double precision,
    UNIQUE (name, app)
);
CREATE INDEX schedules_due ON stoker.schedules (app, due_at) WHERE due_at IS NOT NULL;

-- Runs that `complete_in` has ended, until their schedule takes note. The caller's transaction must not lock that.
CREATE TABLE stoker.completed_runs (schedule bigint, job bigint, PRIMARY KEY (schedule, job));

CREATE TABLE stoker.skips (
    schedule bigint NOT NULL,
    reason text NOT NULL,
    first_tick double precision NOT NULL,
    last_tick double precision NOT NULL,
    ticks bigint NOT NULL,
    recorded_at double precision NOT NULL
);
CREATE INDEX skips_of_schedule ON stoker.skips (schedule, first_tick);
CREATE INDEX skips_recorded ON stoker.skips (recorded_at);

-- One row for each thing that alerts can be about. `pending` counts the events that have not been told yet.
CREATE TABLE stoker.alerts (
    app text,
    kind text,
    subject text,
    message text NOT NULL,
    pending bigint NOT NULL,
    raised_at double precision NOT NULL,
    due_at double precision NOT NULL,
    tries integer NOT NULL DEFAULT 0,
    told text NOT NULL DEFAULT '{}',
    PRIMARY KEY (app, kind, subject)
);
CREATE INDEX alerts_due ON stoker.alerts (app, due_at) WHERE pending > 0;
CREATE INDEX alerts_raised ON stoker.alerts (raised_at);

-- The jobs that workers have declared, for callers that do not have the code. `parameters` and `redact` are JSON.
CREATE TABLE stoker.catalog (
    name text COLLATE "C" PRIMARY KEY,
    queue text NOT NULL,
    priority integer NOT NULL,
    keep boolean NOT NULL,
    description text NOT NULL,
    parameters text NOT NULL,
    redact text NOT NULL
);

-- What the workers did in each minute. `waited` is summed over the `claimed` jobs.
CREATE TABLE stoker.activity (
    minute bigint PRIMARY KEY,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    retried bigint NOT NULL,
    claimed bigint NOT NULL,
    waited double precision NOT NULL,
    longest_wait double precision NOT NULL
) WITH (fillfactor = 80);

CREATE TABLE stoker.audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    detail text NOT NULL
);
CREATE INDEX audit_at ON stoker.audit (at);

-- The hot path is in functions for three reasons: it takes one round trip; its plans are cached even behind a
-- pooler; and their settings leave the planner one choice, whatever the statistics say.

-- NOTIFY takes a database-wide lock at commit, so the whole cluster sends one per `gap` at most. A sequence holds
-- the time of the last, as it is shared at once and locks nothing. Workers poll quickly for a while after each.
CREATE UNLOGGED SEQUENCE stoker.woken_at;

CREATE FUNCTION stoker.wake(gap double precision) RETURNS void LANGUAGE sql
RETURN CASE
    WHEN abs(date_part('epoch', clock_timestamp()) * 1e6 - coalesce(pg_sequence_last_value('stoker.woken_at'), 0)) < gap * 1e6
        THEN NULL
    WHEN setval('stoker.woken_at', (date_part('epoch', clock_timestamp()) * 1e6)::bigint) > 0 THEN pg_notify('stoker', '')
END;

CREATE FUNCTION stoker.insert_jobs(groups jsonb, wake_gap double precision) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    moment double precision := stoker.now();
    ids text;
BEGIN
    WITH g AS MATERIALIZED (
        SELECT value->>0 AS name, value->>1 AS queue, (value->2)::integer AS priority,
            greatest(moment + (value->3)::float8, (value->>4)::float8) AS run_at, value->5 AS args,
            (value->>6)::bigint AS schedule, (value->>7)::float8 AS scheduled_for, (value->8)::boolean AS blocked
        FROM jsonb_array_elements(groups)
    ), inserted AS (
        INSERT INTO stoker.jobs (id, position, created_at, run_at, priority, state, queue, name, args, schedule, scheduled_for)
        SELECT id, id, moment, run_at, priority,
            CASE WHEN blocked THEN 'blocked' WHEN run_at > moment THEN 'scheduled' ELSE 'ready' END,
            queue, name, one, schedule, scheduled_for
        FROM (SELECT nextval('stoker.ids') AS id, * FROM g, jsonb_array_elements_text(g.args) AS a (one)) AS numbered
        RETURNING id
    )
    SELECT json_agg(id) INTO ids FROM inserted;
    PERFORM stoker.wake(wake_gap);
    RETURN ids;
END $$;

-- For the commonest call: one job, due now.
CREATE FUNCTION stoker.insert_one(args text, name text, queue text, priority integer, wake_gap double precision)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    moment double precision := stoker.now();
    next bigint := nextval('stoker.ids');
BEGIN
    INSERT INTO stoker.jobs (id, position, created_at, run_at, priority, state, queue, name, args)
    VALUES (next, next, moment, moment, priority, 'ready', queue, name, args);
    RETURN concat('[', next, ']', stoker.wake(wake_gap));
END $$;

-- For groups that have a `Flow`. A duplicate's place in the result holds the negated id of the job that has its key.
CREATE FUNCTION stoker.insert_flow(groups jsonb, wake_gap double precision) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    moment double precision := stoker.now();
    g record;
    twin bigint;
    one_id bigint;
    changed bigint[];
    added bigint[];
    ids bigint[] := '{}';
    opened text[] := '{}';
BEGIN
    FOR g IN
        SELECT *, coalesce(moment + expires_in, expires_at) AS expiry,
            CASE WHEN run_at > moment THEN 'scheduled' WHEN gates IS NULL THEN 'ready' ELSE 'blocked' END AS state
        FROM (
            SELECT value->>0 AS name, value->>1 AS queue, (value->2)::integer AS priority, value->5 AS args,
                greatest(moment + (value->3)::float8, (value->>4)::float8) AS run_at, nullif(value->9, 'null') AS flow
            FROM jsonb_array_elements(groups)
        ) AS plain, jsonb_to_record(coalesce(flow, '{}')) AS flow (
            key text COLLATE "C", replace boolean, key_window float8, batch text, expires_at float8, expires_in float8,
            gates text, waits_on text, after bigint[], anyway boolean, trace text
        )
    LOOP
        twin := NULL;
        IF g.key IS NOT NULL THEN  -- Found without a lock, which would keep its worker from recording its outcome.
            twin := (SELECT id FROM stoker.jobs WHERE name = g.name AND key = g.key AND key_window > 0 AND claim > 0);
        END IF;
        IF twin IS NOT NULL THEN
            ids := ids || -twin;
            CONTINUE;
        END IF;

        -- A conflict locks the twin even if nothing is replaced, so it cannot start before this transaction has ended.
        WITH written AS (
            INSERT INTO stoker.jobs AS j (id, position, created_at, run_at, priority, state, queue, name, args, batch,
                expires_at, key, key_window, gates, watched, waits_on, trace)
            SELECT id, id, moment, g.run_at, g.priority, g.state, g.queue, g.name, one, g.batch, g.expiry, g.key,
                g.key_window, g.gates, g.gates IS NOT NULL, CASE g.state WHEN 'blocked' THEN g.waits_on END, g.trace
            FROM (SELECT nextval('stoker.ids') AS id, one FROM jsonb_array_elements_text(g.args) AS a (one)) AS numbered
            ON CONFLICT (name, key) WHERE key IS NOT NULL AND (claim = 0 OR key_window > 0) DO UPDATE
            SET args = excluded.args, run_at = excluded.run_at, state = excluded.state, gates = excluded.gates,
                expires_at = excluded.expires_at, waits_on = NULL
            WHERE (g.replace OR j.expires_at <= moment) AND j.claim = 0
            RETURNING id, g.key IS NULL OR id = currval('stoker.ids') AS is_new
        )
        SELECT array_agg(id), array_agg(id) FILTER (WHERE is_new) INTO changed, added FROM written;

        IF g.key IS NOT NULL AND added IS NULL THEN
            twin := (SELECT id FROM stoker.jobs WHERE name = g.name AND key = g.key AND (claim = 0 OR key_window > 0));
        ELSIF g.key IS NOT NULL THEN  -- Asked only now, as a twin may have moved to history a moment ago.
            twin := (SELECT max(id) FROM (
                SELECT id FROM stoker.history WHERE name = g.name AND key = g.key AND key_window > 0
                    AND state || '' <> 'cancelled' AND finished_at + key_window > moment OFFSET 0
            ) AS recent);
            IF twin IS NOT NULL THEN
                DELETE FROM stoker.jobs WHERE id = added[1];
                changed := NULL;
            END IF;
        END IF;
        FOREACH one_id IN ARRAY CASE WHEN twin IS NULL THEN added ELSE ARRAY[-twin] END LOOP
            ids := ids || one_id;  -- In this form it is appended in place.
        END LOOP;
        CONTINUE WHEN changed IS NULL;

        IF twin IS NULL AND g.after IS NOT NULL THEN
            INSERT INTO stoker.edges (child, parent, place, anyway)
            SELECT child, parent, place, coalesce(g.anyway, false)
            FROM unnest(added) AS child, unnest(g.after) WITH ORDINALITY AS p (parent, place);
        END IF;
        IF twin IS NOT NULL OR g.after IS NOT NULL THEN
            INSERT INTO stoker.inbox (due_at, job) SELECT moment, unnest(changed);
        ELSIF g.state = 'blocked' THEN
            opened := opened || g.waits_on;
        END IF;
        IF g.expiry IS NOT NULL THEN
            INSERT INTO stoker.inbox (due_at, job) SELECT g.expiry, unnest(changed);
        END IF;
    END LOOP;
    INSERT INTO stoker.inbox (due_at, gate) SELECT DISTINCT moment, unnest(opened);
    PERFORM stoker.wake(wake_gap);
    RETURN to_json(ids);
END $$;

-- Tells this database from another that also has these tables. The id is not in a row, as a caller's snapshot may
-- be older than this migration.
DO $$ BEGIN
    EXECUTE format('CREATE FUNCTION stoker.whoami() RETURNS text LANGUAGE sql STABLE RETURN %L || current_database()',
        gen_random_uuid() || '/');
END $$;

-- The next two run in the caller's transaction. They return NULL if that is on another database than it should be.
-- Their wake-up gap is long, as NOTIFY's lock would make applications' commits take turns.
CREATE FUNCTION stoker.insert_in(payload text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    request jsonb := payload;
BEGIN
    RETURN CASE WHEN request->>0 <> stoker.whoami() THEN NULL
        WHEN (request->2)::boolean THEN stoker.insert_flow(request->1, 0.05)
        ELSE stoker.insert_jobs(request->1, 0.05) END;
END $$;

-- `ids` must be sorted: `width_bucket` then finds each row's values by binary search, which needs no join.
CREATE FUNCTION stoker.succeed(ids bigint[], claims integer[], spent float8[], keeps boolean[], results jsonb)
RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    moment double precision := stoker.now();
    recorded integer;
BEGIN
    WITH ended AS (
        DELETE FROM stoker.jobs
        WHERE id = ANY (ids) AND claim = claims[width_bucket(id, ids)] AND coalesce(worker, 0) <> 0
        RETURNING id, created_at, run_at, started_at, priority, claim, attempt, lost, queue, name, args, schedule,
            scheduled_for, batch, key, key_window, watched, width_bucket(id, ids) AS n
    ), noted AS (
        INSERT INTO stoker.inbox (due_at, job) SELECT moment, id FROM ended WHERE watched
    ), kept AS (
        INSERT INTO stoker.history (id, created_at, run_at, finished_at, started_at, seconds, priority, claim, attempt,
            lost, state, queue, name, args, result, schedule, scheduled_for, batch, key, key_window)
        SELECT id, created_at, run_at, moment, started_at, spent[n], priority, claim, attempt,
            lost, 'succeeded', queue, name, args, results->>(n - 1), schedule, scheduled_for, batch, key, key_window
        FROM ended WHERE keeps[n]
    )
    SELECT count(*) INTO recorded FROM ended;
    RETURN recorded;
END $$;

CREATE FUNCTION stoker.complete_in(payload text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    request jsonb := payload;
BEGIN
    IF request->>0 <> stoker.whoami() THEN
        RETURN NULL;
    END IF;
    IF stoker.succeed(ARRAY[(request->1)::bigint], ARRAY[(request->2)::integer], '{NULL}',
            ARRAY[(request->3)::boolean], jsonb_build_array(request->4)) = 0 THEN
        RAISE 'stoker: run superseded';  -- An error, so that the caller's writes cannot commit.
    END IF;
    -- The row stays locked until the caller commits. If its machine died now, that could take hours to notice.
    IF current_setting('idle_in_transaction_session_timeout') = '0' THEN
        SET LOCAL idle_in_transaction_session_timeout = '60s';
    END IF;
    INSERT INTO stoker.completed_runs SELECT (request->>5)::bigint, (request->1)::bigint WHERE request->>5 IS NOT NULL;
    DELETE FROM stoker.runs WHERE job = (request->1)::bigint AND NOT (request->3)::boolean;
    RETURN 'null';
END $$;

-- Where a worker has got to in one queue. `rank` is the negated priority.
CREATE TYPE stoker.cursor AS (queue text COLLATE "C", names text[] COLLATE "C", rank integer, position bigint);

-- Claims up to `share` jobs from a queue's lanes, in order, one priority and one window of positions at a time.
-- Reading `share` jobs from each lane would cost lanes times jobs, but positions are dense, so a window bounds the rows
-- read from all lanes together. A single lane needs no bound. It stops early once the reply has used up `room` bytes.
CREATE FUNCTION stoker.claim(
    me bigint, share integer, INOUT room bigint, INOUT at stoker.cursor, OUT taken integer, OUT claims text
) LANGUAGE plpgsql AS $$
DECLARE
    moment double precision := stoker.now();
    widest CONSTANT bigint := 1000000;
    width bigint := CASE WHEN cardinality(at.names) = 1 THEN widest ELSE share END;
    most integer := share;  -- In one round.
    last bigint;  -- The end of the window.
    batch record;
BEGIN
    taken := 0;
    WHILE taken < share AND room > 0 LOOP
        most := least(most, share - taken);
        last := at.position + width;
        IF cardinality(at.names) > 1 AND width > most THEN  -- Narrowed, so that no more jobs are locked than taken.
            last := coalesce((
                SELECT found.position FROM unnest(at.names) AS lane, LATERAL (
                    SELECT j.position FROM stoker.jobs j
                    WHERE j.state = 'ready' AND j.queue = at.queue AND j.name = lane
                        AND -j.priority = at.rank AND j.position > at.position AND j.position <= last
                    ORDER BY j.position LIMIT most
                ) AS found ORDER BY 1 OFFSET most - 1 LIMIT 1
            ), last);
        END IF;

        -- The reply is made here, since RETURNING would copy and sort every row once more.
        SELECT array_agg(ctid) AS rows, count(*) AS size, max(position) AS last, max(bytes) AS largest,
            '[' || string_agg(json, '],[') || ']' AS json
        INTO batch FROM (
            SELECT locked.* FROM (SELECT lane, to_json(lane)::text AS quoted FROM unnest(at.names) AS lane OFFSET 0) AS l,
            LATERAL (
                SELECT j.ctid, j.position, bytes, CASE WHEN most = 1 OR bytes <= room / most THEN concat_ws(',',
                    id, claim + 1, attempt + 1, quoted, to_json(args), coalesce(scheduled_for, run_at),
                    -- Most jobs have none of the rest.
                    CASE WHEN lost > 0 OR schedule > 0 OR checkpoint > '' OR watched OR expires_at > 0 OR trace > '' THEN
                        btrim(json_build_array(lost, schedule, checkpoint, gates, expires_at - moment, trace)::text, '[]')
                    END
                ) END AS json
                FROM stoker.jobs j, LATERAL (SELECT octet_length(args) + coalesce(octet_length(checkpoint), 0) AS bytes) AS b
                WHERE j.state = 'ready' AND j.queue = at.queue AND j.name = lane
                    AND -j.priority = at.rank AND j.position > at.position AND j.position <= last
                ORDER BY j.position LIMIT most FOR UPDATE OF j SKIP LOCKED
            ) AS locked ORDER BY position LIMIT most
        ) AS chosen;
        IF most > 1 AND batch.largest > room / most THEN
            most := greatest(room / batch.largest, 1);
            CONTINUE;
        END IF;

        IF batch.size > 0 THEN
            UPDATE stoker.jobs
            SET state = 'running', worker = me, claim = claim + 1, attempt = attempt + 1, started_at = moment
            WHERE ctid = ANY (batch.rows);
            taken := taken + batch.size;
            room := room - octet_length(batch.json);
            claims := coalesce(claims || ',' || batch.json, batch.json);
        END IF;
        IF batch.size = most THEN
            at.position := batch.last;
            CONTINUE;
        END IF;

        -- On to the next job, or nowhere if there is none.
        SELECT at.queue, at.names, first.* INTO at FROM unnest(at.names) AS lane, LATERAL (
            SELECT -j.priority AS rank, j.position - 1 AS position FROM stoker.jobs j
            WHERE j.state = 'ready' AND j.queue = at.queue AND j.name = lane AND (-j.priority, j.position) > (at.rank, last)
            ORDER BY -j.priority, j.position LIMIT 1
        ) AS first ORDER BY rank, position LIMIT 1;
        EXIT WHEN NOT FOUND;
        width := least(width * 4, widest);
    END LOOP;
END $$;

CREATE FUNCTION stoker.exchange(
    me bigint, offer jsonb, ids bigint[], numbers integer[], spent float8[], keeps boolean[], results jsonb,
    want integer, free integer, promote integer, room bigint, INOUT cursors stoker.cursor[], INOUT last_queue text,
    OUT claims text, OUT recorded integer, OUT cancelled bigint[], OUT scan_seconds float8, OUT timers float8[],
    OUT moment float8
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    began timestamptz;
    share integer;
    turns integer := 0;  -- Left in this round.
    turn record;
    served text;
    paused text[] := ARRAY(SELECT name FROM stoker.paused_queues);
BEGIN
    moment := stoker.now();
    recorded := CASE WHEN ids = '{}' THEN 0 ELSE stoker.succeed(ids, numbers, spent, keeps, results) END;
    cancelled := ARRAY(SELECT id FROM stoker.jobs WHERE cancelling AND worker = me);
    scan_seconds := 0;

    IF cursors IS NULL THEN
        IF EXISTS (SELECT FROM stoker.jobs WHERE state = 'scheduled' AND run_at <= moment) THEN
            PERFORM stoker.promote(promote);
        END IF;
        began := clock_timestamp();
        timers := ARRAY[
            (SELECT run_at FROM stoker.jobs WHERE state = 'scheduled' ORDER BY 1 LIMIT 1) - moment,
            (SELECT due_at FROM stoker.schedules WHERE app = offer->>'app' AND due_at > 0 ORDER BY 1 LIMIT 1) - moment,
            (SELECT min(due_at) FROM stoker.alerts WHERE app = offer->>'app' AND pending > 0) - moment,
            (SELECT due_at FROM stoker.inbox ORDER BY 1 LIMIT 1) - moment
        ];
        -- One step through the index for each lane that has a job, however many jobs that is.
        cursors := ARRAY(
            WITH RECURSIVE lanes AS (
                (SELECT queue, name, -priority AS rank, position FROM stoker.jobs WHERE state = 'ready'
                ORDER BY queue, name, -priority, position LIMIT 1)
                UNION ALL
                SELECT following.* FROM lanes, LATERAL (
                    SELECT j.queue, j.name, -j.priority, j.position FROM stoker.jobs j
                    WHERE j.state = 'ready' AND (j.queue, j.name) > (lanes.queue, lanes.name)
                    ORDER BY j.queue, j.name, -j.priority, j.position LIMIT 1
                ) AS following
            )
            SELECT (queue, array_agg(name), (min(ARRAY[rank, position]))[1], (min(ARRAY[rank, position]))[2] - 1)::stoker.cursor
            FROM lanes WHERE offer->'names' ? name AND (offer->'queues' = 'null' OR offer->'queues' ? queue)
            GROUP BY queue ORDER BY queue <= last_queue, queue
        );
        scan_seconds := date_part('epoch', clock_timestamp() - began);
    END IF;

    IF want > free AND cursors <> '{}' AND EXISTS (
        SELECT FROM stoker.jobs WHERE lost > 0 AND state IN ('ready', '') AND offer->'names' ? name
            AND (offer->'queues' = 'null' OR offer->'queues' ? queue) AND queue <> ALL (paused)
    ) THEN
        want := free;
    END IF;

    -- Each queue gets an equal share, and goes to the back of the line if it filled that.
    WHILE want > 0 AND room > 0 AND cardinality(cursors) > 0 LOOP
        turns := coalesce(nullif(turns, 0), cardinality(cursors));
        share := ceil(want::float8 / turns);
        turns := turns - 1;
        served := (cursors[1]).queue;
        turn := stoker.claim(me, CASE WHEN served = ANY (paused) THEN 0 ELSE share END, room, cursors[1]);
        room := turn.room;
        cursors := CASE WHEN turn.taken = share OR room <= 0 THEN cursors[2:] || turn.at ELSE cursors[2:] END;
        IF turn.taken > 0 THEN
            want := want - turn.taken;
            last_queue := served;
            claims := coalesce(claims || ',' || turn.claims, turn.claims);
        END IF;
    END LOOP;
END $$;

-- Jobs that have fallen due join the end of their line, earliest first.
CREATE FUNCTION stoker.promote(most integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    positions bigint[];
BEGIN
    SELECT array_agg(id ORDER BY id), array_agg(position ORDER BY id) INTO ids, positions FROM (
        SELECT id, nextval('stoker.ids') AS position FROM (
            SELECT id, run_at FROM stoker.jobs WHERE state = 'scheduled' AND run_at <= stoker.now()
            ORDER BY run_at LIMIT most FOR UPDATE SKIP LOCKED
        ) AS due ORDER BY run_at, id
    ) AS numbered;
    WITH promoted AS (
        UPDATE stoker.jobs SET position = positions[width_bucket(id, ids)], waits_on = NULL,
            state = CASE WHEN gates IS NULL THEN 'ready' ELSE 'blocked' END
        WHERE id = ANY (ids) RETURNING id, gates
    )
    INSERT INTO stoker.inbox (due_at, job) SELECT stoker.now(), id FROM promoted WHERE gates IS NOT NULL;
END $$;

-- For programs that speak only SQL. These functions and views are documented; the tables are not.

CREATE FUNCTION stoker.enqueue(
    job text, args json DEFAULT '{}', run_at timestamptz DEFAULT NULL, queue text DEFAULT NULL,
    priority integer DEFAULT NULL, key text DEFAULT NULL, batch text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    entry stoker.catalog := (SELECT c FROM stoker.catalog c WHERE c.name = job);
    culprit text;
    flow jsonb := jsonb_strip_nulls(jsonb_build_object('key', key, 'batch', batch));
BEGIN
    IF entry.name IS NULL THEN
        RAISE 'no worker has declared a job "%"', job USING HINT = 'Start a worker that has it, once.';
    ELSIF json_typeof(args) IS DISTINCT FROM 'object' OR octet_length(args::text) > 2 ^ 20 THEN
        RAISE 'job "%": its arguments must be a JSON object of up to 1 MiB', job;
    ELSIF stoker.as_json(args::text)::jsonb @? 'strict $.**{102}' THEN
        RAISE 'job "%": its arguments are nested over 100 levels deep', job;
    ELSIF EXISTS (SELECT FROM unnest(ARRAY[queue, key, batch]) AS t WHERE t !~ '^[^[:cntrl:]]{1,200}$') THEN
        RAISE 'job "%": a queue, key or batch must be 1 to 200 printable characters', job;
    ELSIF priority < -2147483647 OR run_at NOT BETWEEN '0002-01-01' AND '9998-12-31' THEN
        RAISE 'job "%": its priority or run_at is out of range', job;
    END IF;
    SELECT format(CASE WHEN given IS NULL THEN 'it needs "%s"' ELSE 'it has no parameter "%s"' END, coalesce(given, p.key))
    INTO culprit FROM json_object_keys(args) AS given FULL JOIN json_each_text(entry.parameters::json) AS p ON given = p.key
    WHERE p.key IS NULL OR (given IS NULL AND p.value = 'true') ORDER BY given LIMIT 1;
    IF culprit IS NOT NULL THEN
        RAISE 'job "%": %', job, culprit;
    END IF;
    IF key IS NOT NULL THEN
        flow := flow || jsonb_build_object('gates', '[]', 'waits_on', concat_ws(E'\t', 'key', job, key));
    END IF;
    flow := jsonb_build_array(jsonb_build_array(
        job, coalesce(queue, entry.queue), coalesce(priority, entry.priority), 0, date_part('epoch', run_at),
        ARRAY[args::text], NULL, NULL, false, flow
    ));
    RETURN abs((stoker.insert_flow(flow, 0.05)::jsonb->>0)::bigint);
END $$;

-- Only a worker can work out the next tick, so this marks the schedule as `unsettled`, and due for a look.
CREATE FUNCTION stoker.set_paused(schedule text, of_app text, paused boolean, reason text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT id FROM stoker.schedules WHERE name = schedule AND app = coalesce(of_app, app));
    before jsonb;
    is_paused boolean;
BEGIN
    IF ids = '{}' THEN
        RAISE 'there is no schedule "%"', schedule;
    ELSIF cardinality(ids) > 1 THEN
        RAISE 'several apps have a schedule "%"', schedule USING HINT = 'Say which, as app => ...';
    END IF;
    SELECT status::jsonb, coalesce(status::json->>'paused', override::json->>'paused', declared::json->>'paused', 'false')
    INTO before, is_paused FROM stoker.schedules WHERE id = ids[1] FOR UPDATE;
    IF paused OR is_paused OR before ? 'disabled' THEN
        UPDATE stoker.schedules SET due_at = stoker.now(), status = (
            before - ARRAY['tick', 'run_at', 'disabled', CASE WHEN NOT paused AND before ? 'disabled' THEN 'failures' END]
            || jsonb_build_object('paused', paused, 'reason', left(reason, 1000), 'unsettled', true)
        ) WHERE id = ids[1];
    END IF;
    INSERT INTO stoker.audit (at, actor, action, subject, detail) VALUES (
        stoker.now(), session_user || ' (SQL)', CASE WHEN paused THEN 'pause' ELSE 'resume' END,
        'schedule ' || schedule, coalesce(left(reason, 1000), '')
    );
    PERFORM stoker.wake(0);
END $$;

CREATE FUNCTION stoker.pause_schedule(name text, reason text DEFAULT NULL, app text DEFAULT NULL) RETURNS void
LANGUAGE sql AS 'SELECT stoker.set_paused(name, app, true, reason)';

CREATE FUNCTION stoker.resume_schedule(name text, app text DEFAULT NULL) RETURNS void
LANGUAGE sql AS 'SELECT stoker.set_paused(name, app, false, NULL)';

-- One NUL would make `->>` fail for a whole query, so it is shown as the replacement character.
CREATE FUNCTION stoker.as_json(stored text) RETURNS json LANGUAGE sql IMMUTABLE
RETURN regexp_replace(stored, E'(?<!\\\\)((?:\\\\\\\\)*)\\\\u0000', E'\\1\\\\ufffd', 'g')::json;

-- A job with anything to redact shows no arguments and no result.
CREATE VIEW stoker.job_list AS
SELECT id, j.name, state, j.queue, j.priority, attempt, key, batch,
    CASE WHEN is_open THEN stoker.as_json(args) END AS args, CASE WHEN is_open THEN stoker.as_json(result) END AS result,
    (SELECT concat_ws(': ', type, nullif(message, '')) FROM stoker.runs WHERE job = j.id AND type IS NOT NULL
        ORDER BY claim DESC LIMIT 1) AS last_error,
    to_timestamp(created_at) AS created_at, to_timestamp(run_at) AS run_at, to_timestamp(started_at) AS started_at,
    to_timestamp(finished_at) AS finished_at
FROM (
    SELECT id, name, CASE WHEN state = 'scheduled' AND run_at <= stoker.now() THEN 'ready' ELSE state END AS state, queue,
        priority, attempt, key, batch, args, NULL AS result, created_at, run_at, started_at, NULL AS finished_at
    FROM stoker.jobs
    UNION ALL
    SELECT id, name, state, queue, priority, attempt, key, batch, args, result, created_at, run_at, started_at, finished_at
    FROM stoker.history
) AS j LEFT JOIN stoker.catalog c ON c.name = j.name,
    LATERAL (SELECT coalesce(c.redact, '[]') = '[]' AND NOT starts_with(args, '{"$redact"') AS is_open) AS o;

CREATE VIEW stoker.schedule_list AS
SELECT app, name, declared::json->>'job' AS job,
    CASE WHEN error IS NOT NULL THEN 'broken' WHEN s ? 'retired' THEN 'retired' WHEN s ? 'disabled' THEN 'disabled'
        WHEN coalesce(s->>'paused', override::json->>'paused', declared::json->>'paused') = 'true' THEN 'paused'
        WHEN s ?| '{tick,unsettled}' THEN 'active' ELSE 'ended' END AS state,
    coalesce(error, s->>'reason') AS reason, to_timestamp((s->>'run_at')::float8) AS next_run_at,
    to_timestamp((s->>'last_run_at')::float8) AS last_run_at,
    to_timestamp((s->>'last_success_at')::float8) AS last_success_at, s->>'last_error' AS last_error,
    coalesce((s->>'failures')::integer, 0) AS failures
FROM stoker.schedules, LATERAL (SELECT status::jsonb AS s) AS parsed;

CREATE VIEW stoker.worker_list AS
SELECT a->'offer'->>'app' AS app, a->>'host' AS host, (a->>'pid')::integer AS pid,
    CASE WHEN revoked OR renewed_at + seconds < stoker.now() THEN 'silent' WHEN stopping THEN 'stopping' ELSE 'active' END
        AS state,
    (SELECT count(*) FROM stoker.jobs WHERE state = 'running' AND worker = w.id) AS running,
    (a->>'concurrency')::integer AS concurrency, to_timestamp(started_at) AS started_at, to_timestamp(renewed_at) AS seen_at
FROM stoker.workers w, LATERAL (SELECT about::json AS a) AS parsed;
