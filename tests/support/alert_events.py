"""Reads the alerts that a fixture app has recorded as "alert" events with the fields `kind` and `message`."""

from support.waiting import wait_until


def wait_for_alert(project, kind):
    """Return the first recorded alert of `kind`."""
    return wait_until(lambda: [alert for alert in project.read_events("alert") if alert.kind == kind])[0]
