-- A Stoker 0.1.0 process checks the format only when it connects, so it can still enqueue on a connection that it
-- opened before the upgrade. These functions keep the names that it calls, and translate its `FlowOptions` keys.

-- Text replacement changes only keys, because every quote inside a JSON string is escaped.
CREATE OR REPLACE FUNCTION stoker.rename_format_1_keys(payload text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(replace(replace(payload,
    '"gates":', '"semaphores":'),
    '"waits_on":', '"waiting_semaphore":'),
    '"anyway":', '"ignore_failure":');

CREATE OR REPLACE FUNCTION stoker.insert_flow(job_groups jsonb, notify_interval_seconds double precision)
RETURNS text LANGUAGE sql
AS 'SELECT stoker.insert_flow_jobs(stoker.rename_format_1_keys(job_groups::text)::jsonb, notify_interval_seconds)';

CREATE OR REPLACE FUNCTION stoker.insert_in(payload text) RETURNS text LANGUAGE sql
AS 'SELECT stoker.insert_in_transaction(stoker.rename_format_1_keys(payload))';
