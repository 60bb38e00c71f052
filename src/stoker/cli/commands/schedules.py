"""`stoker schedules` and its subcommands."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import App, Parameter
from msgspec.structs import asdict
from rich.text import Text

from stoker.admin.display import format_relative_time, truncate_text
from stoker.admin.schedule_records import ScheduleRecord, parse_expression
from stoker.admin.schedules import Schedules
from stoker.cli.arguments import JsonOption, UrlOption, parse_call, parse_instant
from stoker.cli.output import (
    build_table,
    format_compact_json,
    format_instant,
    print_blocks,
    print_fields,
    print_json,
    print_table,
    style_state,
)
from stoker.cli.target import load_app, open_admin
from stoker.schedules.options import Dialect, Misfire, Overlap

_MAX_DISPLAYED_SKIPS = 10

command_group = App(
    name="schedules", help="List schedules, or show, add, edit, pause, resume, trigger, reset or remove one."
)

AppOption = Annotated[str | None, Parameter(help="Only this app's schedules, where several apps share the database.")]


@Parameter(name="*")
@dataclass(kw_only=True)
class TimingOptions:
    tz: str | None = None
    "The time zone."
    dialect: Dialect | None = None
    "The dialect of the cron expression, where the dialects disagree."
    start: str | None = None
    "No tick comes before this instant."
    end: str | None = None
    "No tick comes after this instant."
    jitter: str | None = None
    "Delay each run at random, by up to this long."
    misfire: Misfire | None = None
    "What to do about ticks that were missed."
    overlap: Overlap | None = None
    "What to do about a tick while an earlier run has not ended."
    disable_after: int | None = None
    "Disable it after this many failed runs in a row."
    expect_success_within: str | None = None
    "Alert after this long without a success."


def _to_schedule_options(timing: TimingOptions | None) -> dict[str, Any]:
    if timing is None:
        return {}
    options = {name: value for name, value in vars(timing).items() if value is not None}
    for name in ("start", "end"):
        if name in options:
            options[name] = parse_instant(options[name], f"--{name}")
    return options


def _open_schedules(url: str | None, app_name: str | None) -> Schedules:
    return open_admin(url).get_schedules(app_name)


def _print_schedule_state(schedules: Schedules, name: str) -> None:
    record = schedules.get(name)
    message = f'Schedule "{name}" is {record.state}.'
    if record.next_run_at:
        message += f" Next run: {format_instant(record.next_run_at)}."
    print_blocks(message)


@command_group.default
@command_group.command(name="list")
def list_schedules(*, app: AppOption = None, url: UrlOption = None, json: JsonOption = False) -> None:
    """List schedules."""
    records = _open_schedules(url, app).list()
    if json:
        print_json(records)
        return
    has_several_apps = len({record.app for record in records}) > 1
    rows = [
        (
            f"{record.app}: {record.name}" if has_several_apps else record.name,
            style_state(record.state),
            truncate_text(record.when),
            format_relative_time(record.next_run_at),
            _render_last_run(record),
            _format_remarks(record),
        )
        for record in records
    ]
    print_table(
        ("SCHEDULE", "STATE", "WHEN", "NEXT RUN", "LAST RUN", "NOTE"),
        rows,
        empty_message="No schedules. Those that code declares are stored when a worker first starts.",
    )


def _render_last_run(record: ScheduleRecord) -> Text | None:
    if not record.last_state:
        return None
    return style_state(record.last_state) + f" {format_relative_time(record.last_run_at)}"


def _format_remarks(record: ScheduleRecord) -> str:
    remarks = []
    if record.reason is not None:
        remarks.append(record.reason)
    if record.failures:
        remarks.append(f"{record.failures} failed in a row: {record.last_error}")
    if record.overridden:
        remarks.append(f"differs from code: {', '.join(record.overridden)}")
    return "; ".join(truncate_text(remark) for remark in remarks)


@command_group.command(name="show")
def show_schedule(name: str, /, *, app: AppOption = None, url: UrlOption = None, json: JsonOption = False) -> None:
    """Show one schedule, with the ticks that it has skipped."""
    schedules = _open_schedules(url, app)
    record = schedules.get(name)
    skips = schedules.skips(name, _MAX_DISPLAYED_SKIPS)
    if json:
        print_json({**asdict(record), "skips": skips})
        return
    last_run = None
    if record.last_job:
        last_run = f"job {record.last_job} {record.last_state}, {format_instant(record.last_run_at)}"
    print_fields(
        {
            "schedule": f"{record.name}, of app {record.app}",
            "state": style_state(record.state),
            "reason": record.reason,
            "source": "code" if record.in_code else "added at run time",
            "differs from code": ", ".join(record.overridden),
            "job": f"{record.job} {format_compact_json(record.args)}" if record.job else None,
            "when": record.when,
            "rules": f"misfire {record.misfire}, overlap {record.overlap}" if record.misfire else None,
            "next run": format_instant(record.next_run_at),
            "last run": last_run,
            "last success": format_instant(record.last_success_at),
            "last error": record.last_error,
            "failures in a row": record.failures or None,
        }
    )
    if skips:
        rows = [(format_instant(skip.first), skip.ticks, skip.reason) for skip in skips]
        print_blocks("", build_table(("SKIPPED", "TICKS", "WHY"), rows))


@command_group.command(name="add")
def add_schedule(
    target: str,
    name: str,
    job: str,
    when: str,
    /,
    *arguments: str,
    timing: TimingOptions | None = None,
    url: UrlOption = None,
) -> None:
    """Add a schedule for one of an application's jobs.

    Parameters
    ----------
    target
        The application that declares the job.
    name
        The schedule's name.
    job
        The job's name.
    when
        A cron expression, or an interval such as "every 90s".
    arguments
        The job's arguments, each as name=value.
    """
    app = load_app(target, url)
    call = parse_call(app, job, arguments)
    app.schedules.add(name, call, parse_expression(when), **_to_schedule_options(timing))
    _print_schedule_state(app.schedules, name)


@command_group.command(name="edit")
def edit_schedule(
    name: str,
    /,
    when: str | None = None,
    *,
    timing: TimingOptions | None = None,
    app: AppOption = None,
    url: UrlOption = None,
) -> None:
    """Change a schedule. For one that code declares, the change outlasts deploys, until it is reset.

    Parameters
    ----------
    when
        A cron expression, or an interval such as "every 90s".
    """
    schedules = _open_schedules(url, app)
    trigger = parse_expression(when) if when else when
    schedules.edit(name, trigger, **_to_schedule_options(timing))
    _print_schedule_state(schedules, name)


@command_group.command(name="pause")
def pause_schedule(name: str, /, *, reason: str | None = None, app: AppOption = None, url: UrlOption = None) -> None:
    """Stop a schedule from firing, until it is resumed."""
    schedules = _open_schedules(url, app)
    schedules.pause(name, reason)
    _print_schedule_state(schedules, name)


@command_group.command(name="resume")
def resume_schedule(name: str, /, *, app: AppOption = None, url: UrlOption = None) -> None:
    """Start a paused or disabled schedule again."""
    schedules = _open_schedules(url, app)
    schedules.resume(name)
    _print_schedule_state(schedules, name)


@command_group.command(name="reset")
def reset_schedule(name: str, /, *, app: AppOption = None, url: UrlOption = None) -> None:
    """Restore a schedule to its declaration in code."""
    schedules = _open_schedules(url, app)
    schedules.reset(name)
    _print_schedule_state(schedules, name)


@command_group.command(name="trigger")
def trigger_schedule(name: str, /, *, app: AppOption = None, url: UrlOption = None) -> None:
    """Run a schedule once now, and print the job's id."""
    print(_open_schedules(url, app).trigger(name))


@command_group.command(name="remove")
def remove_schedule(name: str, /, *, app: AppOption = None, url: UrlOption = None) -> None:
    """Delete a schedule that code does not declare."""
    _open_schedules(url, app).remove(name)
    print_blocks(f'Schedule "{name}" is removed.')
