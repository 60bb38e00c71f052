"""The findings that the overview lists under `attention`."""

import json

from stoker.admin.admin import Admin
from support.databases import execute_sql


def test_disabled_schedule_is_reported_after_many_paused_schedules(app, url):
    work = app.job(lambda: None, name="work")
    for index in range(30):
        app.schedules.add(f"schedule-{index}", work, "@yearly")
    paused = json.dumps({"effective_since": 0, "paused": True, "consecutive_failures": 1}, separators=(",", ":"))
    disabled = json.dumps({"effective_since": 0, "disabled": True, "consecutive_failures": 1}, separators=(",", ":"))
    execute_sql(
        url,
        f"UPDATE stoker.schedules SET status = CASE name WHEN 'schedule-29' THEN '{disabled}' ELSE '{paused}' END",
    )

    findings = Admin(app.context).get_overview().attention

    assert [(finding.kind, finding.subject) for finding in findings] == [("schedule_disabled", "schedule-29")]
