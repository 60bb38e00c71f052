"""Makes PostgreSQL reject chosen writes, by means of a trigger."""

from support.databases import execute_sql

REJECTION_MESSAGE = "refused by a trigger"
PERMANENT_ERROR_SQLSTATE = "55000"  # object_not_in_prerequisite_state
STATEMENT_TIMEOUT_SQLSTATE = "57014"  # query_canceled

_CREATE_TRIGGER_SQL = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN RAISE '{message}' USING ERRCODE = '{sqlstate}'; END $$;
    CREATE TRIGGER refuse BEFORE {trigger_event} FOR EACH ROW {condition} EXECUTE FUNCTION refuse()
"""


def reject_writes(url, trigger_event, *, condition="", sqlstate=PERMANENT_ERROR_SQLSTATE):
    """Fail each `trigger_event`, such as "INSERT ON stoker.history", that matches the `WHEN` clause `condition`."""
    statement = _CREATE_TRIGGER_SQL.format(
        message=REJECTION_MESSAGE, sqlstate=sqlstate, trigger_event=trigger_event, condition=condition
    )
    execute_sql(url, statement)


def allow_writes(url):
    """Undo `reject_writes`."""
    execute_sql(url, "DROP FUNCTION refuse CASCADE")
