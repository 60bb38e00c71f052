-- Format 2, the first on MySQL. DDL is not transactional here, so every statement can be repeated after a crash.
--
-- Text is stored as UTF-8 in binary columns: every collation of these servers treats some distinct strings as equal.
-- A name has up to 200 characters, which is 800 bytes. Times are Unix timestamps.

CREATE TABLE IF NOT EXISTS stoker_migrations (
    version int PRIMARY KEY,
    oldest_compatible_version int
) ENGINE = InnoDB;

-- Tells this database from any other that a caller's transaction may be connected to.
-- `server` and `creation_time` are those of this table when the job ids were last verified.
CREATE TABLE IF NOT EXISTS stoker_identity (
    id int PRIMARY KEY,
    identity varbinary(64) NOT NULL,
    server blob,
    creation_time varbinary(32)
) ENGINE = InnoDB;
INSERT INTO stoker_identity (id, identity) VALUES (1, uuid()) ON DUPLICATE KEY UPDATE id = id;

-- There are no partial indexes, so an index starts with `state` or with a generated column.
CREATE TABLE IF NOT EXISTS stoker_jobs (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    created_at double NOT NULL,
    run_at double NOT NULL,
    unblocked_at double,
    priority int NOT NULL,
    claim_number int NOT NULL DEFAULT 0,
    attempt int NOT NULL DEFAULT 0,
    lost_count int NOT NULL DEFAULT 0,
    worker_id bigint,
    fencing_token bigint,
    started_at double,
    cancelling boolean NOT NULL DEFAULT false,
    notify_resolver boolean NOT NULL DEFAULT false,
    state varbinary(16) NOT NULL,
    app varbinary(800) NOT NULL DEFAULT '',
    queue varbinary(800) NOT NULL,
    name varbinary(800) NOT NULL,
    schedule_id bigint,
    scheduled_for double,
    batch varbinary(800),
    expires_at double,
    unique_key varbinary(800),
    key_window double,
    waiting_semaphore varbinary(3000),
    rejected_by varbinary(600),
    rejected_at double,
    semaphores blob,
    trace blob,
    progress blob,
    checkpoint longblob,
    args longblob NOT NULL,
    position double AS (coalesce(unblocked_at, run_at)) STORED,
    route varbinary(2202) AS (concat(name, x'0a', app, coalesce(concat(x'0a', rejected_by), x''))) STORED,
    -- Three rare conditions that exclude each other share one index. `dialect.py` names the values.
    rare_status tinyint AS (CASE
        WHEN waiting_semaphore IS NOT NULL THEN 1
        WHEN state = 'ready' AND semaphores <> '[]' THEN 2
        WHEN cancelling THEN 3
    END) STORED,
    -- So do these two, which spares a claim the update of a second index on `state`.
    wait_status tinyint AS (CASE
        WHEN state = 'scheduled' THEN 1
        WHEN state = 'ready' AND lost_count > 0 THEN 2
    END) STORED,
    is_rejected boolean AS (rejected_by IS NOT NULL) STORED,
    INDEX jobs_claimable (state, queue, route, priority DESC, position, id),
    INDEX jobs_by_wait_status (wait_status, run_at),
    INDEX jobs_by_rare_status (rare_status, queue, route, run_at),
    INDEX jobs_blocked (waiting_semaphore, priority DESC, id),
    INDEX jobs_rejected (is_rejected, queue, route, rejected_at),
    INDEX jobs_unowned (app, name, id),
    INDEX jobs_of_schedule (schedule_id),
    INDEX jobs_of_batch (batch, id),
    INDEX jobs_unique_key (unique_key, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_history (
    id bigint PRIMARY KEY,
    created_at double NOT NULL,
    run_at double NOT NULL,
    finished_at double NOT NULL,
    started_at double,
    duration_seconds double,
    priority int NOT NULL,
    claim_number int NOT NULL,
    attempt int NOT NULL,
    lost_count int NOT NULL,
    state varbinary(16) NOT NULL,
    app varbinary(800) NOT NULL DEFAULT '',
    queue varbinary(800) NOT NULL,
    name varbinary(800) NOT NULL,
    schedule_id bigint,
    scheduled_for double,
    batch varbinary(800),
    unique_key varbinary(800),
    key_window double,
    cause varbinary(64),
    reason_code varbinary(32),
    reason mediumblob,
    semaphores blob,
    trace blob,
    checkpoint longblob,
    result longblob,
    args longblob NOT NULL,
    INDEX history_ended (state, name, finished_at),
    INDEX history_of_state (state, id),
    INDEX history_of_cause (cause, id),
    INDEX history_of_batch (batch, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_runs (
    job_id bigint NOT NULL,
    claim_number int NOT NULL,
    attempt int NOT NULL,
    kind varbinary(16) NOT NULL,
    worker_id bigint,
    started_at double,
    finished_at double NOT NULL,
    was_only_run boolean NOT NULL DEFAULT false,
    type blob,
    message mediumblob,
    traceback mediumblob,
    output mediumblob,
    PRIMARY KEY (job_id, claim_number),
    INDEX runs_lost (kind, worker_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_completing_runs (
    job_id bigint NOT NULL,
    fencing_token bigint NOT NULL,
    worker_id bigint NOT NULL,
    schedule_id bigint,
    PRIMARY KEY (job_id, fencing_token)
) ENGINE = InnoDB;

-- A row for every unique key, with or without a window. An enqueue locks its key's row: a unique index on
-- `stoker_jobs` would take gap locks, with which an application's open transaction would block other keys.
CREATE TABLE IF NOT EXISTS stoker_key_windows (
    name varbinary(800) NOT NULL,
    unique_key varbinary(800) NOT NULL,
    app varbinary(800) NOT NULL,
    job_id bigint NOT NULL,
    PRIMARY KEY (name, unique_key, app),
    INDEX key_windows_of_job (job_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_permits (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    job_id bigint,
    claim_number int NOT NULL,
    window_seconds double,
    spent_until double,
    semaphore varbinary(3000) NOT NULL,
    INDEX permits_of_semaphore (semaphore),
    INDEX permits_of_job (job_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_job_dependencies (
    parent_id bigint NOT NULL,
    child_id bigint NOT NULL,
    position int NOT NULL,
    ignore_failure boolean NOT NULL,
    is_satisfied boolean NOT NULL DEFAULT false,
    PRIMARY KEY (parent_id, child_id),
    INDEX job_dependencies_of_child (child_id, is_satisfied, parent_id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS stoker_resolver_queue (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    due_at double NOT NULL,
    job_id bigint,
    semaphore varbinary(3000),
    task varbinary(32),
    last_id bigint,
    INDEX resolver_queue_due (due_at),
    INDEX resolver_queue_of_semaphore (semaphore)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_resolver_lock (id int PRIMARY KEY) ENGINE = InnoDB;
INSERT INTO stoker_resolver_lock (id) VALUES (1) ON DUPLICATE KEY UPDATE id = id;

CREATE TABLE IF NOT EXISTS stoker_paused_queues (name varbinary(800) PRIMARY KEY) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_batch_counts (
    batch varbinary(800) NOT NULL,
    state varbinary(16) NOT NULL,
    job_count bigint NOT NULL,
    updated_at double NOT NULL,
    PRIMARY KEY (batch, state),
    INDEX batch_counts_updated (updated_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_batch_deltas (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    batch varbinary(800) NOT NULL,
    state varbinary(16) NOT NULL,
    job_count bigint NOT NULL,
    INDEX batch_deltas_of_batch (batch)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_schedules (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    app varbinary(800) NOT NULL,
    name varbinary(800) NOT NULL,
    is_in_code boolean NOT NULL,
    due_at double,
    declared longblob NOT NULL,
    override longblob,
    status mediumblob NOT NULL,
    error mediumblob,
    UNIQUE INDEX schedules_by_name (name, app),
    INDEX schedules_due (app, due_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_schedule_outcomes (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    schedule_id bigint NOT NULL,
    job_id bigint NOT NULL,
    state varbinary(16) NOT NULL,
    error mediumblob
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_schedule_skips (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    schedule_id bigint NOT NULL,
    reason varbinary(16) NOT NULL,
    first_tick double NOT NULL,
    last_tick double NOT NULL,
    tick_count bigint NOT NULL,
    recorded_at double NOT NULL,
    INDEX schedule_skips_of_schedule (schedule_id, first_tick),
    INDEX schedule_skips_recorded (recorded_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS stoker_app_revisions (
    app varbinary(800) NOT NULL,
    revision varbinary(64) NOT NULL,
    introduced_at double NOT NULL,
    seen_at double NOT NULL,
    is_live boolean NOT NULL DEFAULT false,
    is_applied boolean NOT NULL DEFAULT true,
    keep_succeeded double NOT NULL,
    keep_failed double NOT NULL,
    schedules longblob NOT NULL,
    PRIMARY KEY (app, revision)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_workers (
    id bigint PRIMARY KEY,
    heartbeat_count bigint NOT NULL,
    duration_seconds double NOT NULL,
    started_at double NOT NULL,
    renewed_at double NOT NULL,
    observed_stale_seconds double NOT NULL DEFAULT 0,
    stopping boolean NOT NULL DEFAULT false,
    revoked boolean NOT NULL DEFAULT false,
    health_error mediumblob,
    metadata longblob NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_alerts (
    app varbinary(800) NOT NULL,
    kind varbinary(32) NOT NULL,
    subject varbinary(2000) NOT NULL,
    pending_count bigint NOT NULL,
    raised_at double NOT NULL,
    due_at double NOT NULL,
    tries int NOT NULL DEFAULT 0,
    delivery_state blob NOT NULL DEFAULT ('{}'),
    message mediumblob NOT NULL,
    PRIMARY KEY (app, kind, subject),
    INDEX alerts_due (app, pending_count),
    INDEX alerts_raised (raised_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_catalog (
    name varbinary(800) NOT NULL,
    app varbinary(800) NOT NULL DEFAULT '',
    queue varbinary(800) NOT NULL,
    priority int NOT NULL,
    keep boolean NOT NULL,
    description mediumblob NOT NULL,
    parameters mediumblob NOT NULL,
    redact mediumblob NOT NULL,
    PRIMARY KEY (name, app)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_programs (
    app varbinary(800) PRIMARY KEY,
    fingerprint longblob NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS stoker_activity (
    minute bigint PRIMARY KEY,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    retried bigint NOT NULL,
    claimed bigint NOT NULL,
    waited double NOT NULL,
    longest_wait double NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS stoker_audit (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    at double NOT NULL,
    action varbinary(64) NOT NULL,
    actor blob NOT NULL,
    subject blob NOT NULL,
    detail blob NOT NULL,
    INDEX audit_at (at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
