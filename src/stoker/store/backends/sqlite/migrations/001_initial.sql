-- Times are seconds since 1970. The PostgreSQL migration of the same number explains the columns.

CREATE TABLE stoker_migrations (version INTEGER PRIMARY KEY);

CREATE TABLE stoker_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at REAL NOT NULL,
    run_at REAL NOT NULL,
    priority INTEGER NOT NULL,
    claim INTEGER NOT NULL DEFAULT 0,
    attempt INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0,
    worker INTEGER,
    started_at REAL,
    cancelling INTEGER NOT NULL DEFAULT 0,
    state TEXT NOT NULL,
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    schedule INTEGER,
    scheduled_for REAL,
    watched INTEGER NOT NULL DEFAULT 0,
    batch TEXT,
    expires_at REAL,
    key TEXT,
    key_window REAL,
    gates TEXT,
    waits_on TEXT,
    trace TEXT,
    progress TEXT,
    checkpoint TEXT,
    args TEXT NOT NULL
);
CREATE INDEX stoker_jobs_ready ON stoker_jobs (queue, name, priority DESC, run_at) WHERE state = 'ready';
CREATE INDEX stoker_jobs_scheduled ON stoker_jobs (run_at) WHERE state = 'scheduled';
CREATE INDEX stoker_jobs_running ON stoker_jobs (worker) WHERE state = 'running';
CREATE INDEX stoker_jobs_once_lost ON stoker_jobs (lost) WHERE lost > 0;
CREATE INDEX stoker_jobs_cancelling ON stoker_jobs (worker) WHERE cancelling;
CREATE INDEX stoker_jobs_of_schedule ON stoker_jobs (schedule) WHERE schedule IS NOT NULL;
CREATE INDEX stoker_jobs_of_batch ON stoker_jobs (batch) WHERE batch IS NOT NULL;
CREATE INDEX stoker_jobs_in_line ON stoker_jobs (waits_on, priority DESC) WHERE state = 'blocked';
CREATE INDEX stoker_jobs_key ON stoker_jobs (name, key) WHERE key IS NOT NULL;

CREATE TABLE stoker_history (
    id INTEGER PRIMARY KEY,
    created_at REAL NOT NULL,
    run_at REAL NOT NULL,
    finished_at REAL NOT NULL,
    started_at REAL,
    seconds REAL,
    priority INTEGER NOT NULL,
    claim INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    lost INTEGER NOT NULL,
    state TEXT NOT NULL,
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    schedule INTEGER,
    scheduled_for REAL,
    batch TEXT,
    key TEXT,
    key_window REAL,
    gates TEXT,
    trace TEXT,
    reason TEXT,
    cause TEXT,
    checkpoint TEXT,
    result TEXT,
    args TEXT NOT NULL
);
CREATE INDEX stoker_history_ended ON stoker_history (state, name, finished_at);
CREATE INDEX stoker_history_unsuccessful ON stoker_history (state, id) WHERE state <> 'succeeded';
CREATE INDEX stoker_history_of_cause ON stoker_history (cause) WHERE cause IS NOT NULL;
CREATE INDEX stoker_history_of_batch ON stoker_history (batch) WHERE batch IS NOT NULL;
CREATE INDEX stoker_history_key ON stoker_history (name, key) WHERE key_window > 0;

CREATE TABLE stoker_runs (
    job INTEGER NOT NULL,
    claim INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    kind TEXT NOT NULL,
    worker INTEGER,
    started_at REAL,
    finished_at REAL NOT NULL,
    type TEXT,
    message TEXT,
    traceback TEXT,
    output TEXT,
    PRIMARY KEY (job, claim)
);
CREATE INDEX stoker_runs_lost ON stoker_runs (worker) WHERE kind = 'lost';

CREATE TABLE stoker_paused_queues (name TEXT PRIMARY KEY);

CREATE TABLE stoker_resolver (id INTEGER PRIMARY KEY);
INSERT INTO stoker_resolver VALUES (1);

CREATE TABLE stoker_inbox (id INTEGER PRIMARY KEY, due_at REAL NOT NULL, job INTEGER, started_at REAL, gate TEXT);
CREATE INDEX stoker_inbox_due ON stoker_inbox (due_at);
CREATE INDEX stoker_inbox_gate ON stoker_inbox (gate) WHERE gate IS NOT NULL;

CREATE TABLE stoker_tickets (job INTEGER, claim INTEGER NOT NULL, seconds REAL, spent_until REAL, gate TEXT NOT NULL);
CREATE INDEX stoker_tickets_of_gate ON stoker_tickets (gate);
CREATE INDEX stoker_tickets_of_job ON stoker_tickets (job);

CREATE TABLE stoker_edges (
    child INTEGER NOT NULL,
    parent INTEGER NOT NULL,
    place INTEGER NOT NULL,
    anyway INTEGER NOT NULL,
    done INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX stoker_edges_of_child ON stoker_edges (child, done);
CREATE INDEX stoker_edges_of_parent ON stoker_edges (parent, child);

CREATE TABLE stoker_declarations (
    app TEXT NOT NULL,
    revision TEXT NOT NULL,
    introduced_at REAL NOT NULL,
    seen_at REAL NOT NULL,
    live INTEGER NOT NULL DEFAULT 0,
    keep_succeeded REAL NOT NULL,
    keep_failed REAL NOT NULL,
    schedules TEXT NOT NULL,
    PRIMARY KEY (app, revision)
);

CREATE TABLE stoker_schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    app TEXT NOT NULL,
    name TEXT NOT NULL,
    in_code INTEGER NOT NULL,
    declared TEXT NOT NULL,
    override TEXT,
    status TEXT NOT NULL,
    error TEXT,
    due_at REAL,
    UNIQUE (name, app)
);
CREATE INDEX stoker_schedules_due ON stoker_schedules (app, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE stoker_completed_runs (schedule INTEGER NOT NULL, job INTEGER NOT NULL, PRIMARY KEY (schedule, job));

CREATE TABLE stoker_skips (
    schedule INTEGER NOT NULL,
    reason TEXT NOT NULL,
    first_tick REAL NOT NULL,
    last_tick REAL NOT NULL,
    ticks INTEGER NOT NULL,
    recorded_at REAL NOT NULL
);
CREATE INDEX stoker_skips_of_schedule ON stoker_skips (schedule, first_tick);
CREATE INDEX stoker_skips_recorded ON stoker_skips (recorded_at);

CREATE TABLE stoker_alerts (
    app TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    pending INTEGER NOT NULL,
    raised_at REAL NOT NULL,
    due_at REAL NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    told TEXT NOT NULL DEFAULT '{}',
    PRIMARY KEY (app, kind, subject)
);
CREATE INDEX stoker_alerts_due ON stoker_alerts (app, due_at) WHERE pending > 0;
CREATE INDEX stoker_alerts_raised ON stoker_alerts (raised_at);

CREATE TABLE stoker_catalog (
    name TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    priority INTEGER NOT NULL,
    keep INTEGER NOT NULL,
    description TEXT NOT NULL,
    parameters TEXT NOT NULL,
    redact TEXT NOT NULL
);

CREATE TABLE stoker_activity (
    minute INTEGER PRIMARY KEY,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    retried INTEGER NOT NULL,
    claimed INTEGER NOT NULL,
    waited REAL NOT NULL,
    longest_wait REAL NOT NULL
);

CREATE TABLE stoker_audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX stoker_audit_at ON stoker_audit (at);

-- Inserting here ends a job as succeeded, so that `complete_in` is one INSERT in the caller's transaction.
CREATE VIEW stoker_completions (id, claim, keep, result, finished_at) AS SELECT 0, 0, 0, 0, 0 WHERE 0;
CREATE TRIGGER stoker_complete INSTEAD OF INSERT ON stoker_completions BEGIN
    SELECT RAISE(ROLLBACK, 'stoker: run superseded')
    WHERE NOT EXISTS (SELECT 1 FROM stoker_jobs WHERE id = new.id AND claim = new.claim AND worker);
    INSERT INTO stoker_history (id, created_at, run_at, finished_at, started_at, priority, claim, attempt, lost, state,
        queue, name, schedule, scheduled_for, batch, key, key_window, result, args)
    SELECT id, created_at, run_at, new.finished_at, started_at, priority, claim, attempt, lost, 'succeeded',
        queue, name, schedule, scheduled_for, batch, key, key_window, new.result, args
    FROM stoker_jobs WHERE id = new.id AND new.keep;
    INSERT INTO stoker_inbox (due_at, job) SELECT new.finished_at, id FROM stoker_jobs WHERE id = new.id AND watched;
    INSERT INTO stoker_completed_runs SELECT schedule, id FROM stoker_jobs WHERE id = new.id AND schedule IS NOT NULL;
    DELETE FROM stoker_runs WHERE job = new.id AND NOT new.keep;
    DELETE FROM stoker_jobs WHERE id = new.id;
END;
