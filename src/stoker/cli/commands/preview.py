"""`stoker cron` and `stoker check`, which validate schedules and list their next ticks."""

import time
from datetime import UTC, datetime, tzinfo
from itertools import islice

from stoker.admin.deploy_check import Incompatibility, find_incompatibilities
from stoker.cli.arguments import JsonOption, parse_instant
from stoker.cli.output import build_table, print_blocks, print_json
from stoker.cli.target import load_app
from stoker.durations import to_datetime, to_timestamp
from stoker.errors import ConfigurationError
from stoker.formatting import pluralize
from stoker.schedules.descriptions import describe_timetable
from stoker.schedules.options import Dialect
from stoker.schedules.spec import ScheduleSpec
from stoker.schedules.time_zones import get_zone_name, resolve_zone
from stoker.schedules.timetable import Timetable, parse_triggers

_MAX_TICK_COUNT = 10_000


def explain_cron(
    expression: str,
    /,
    *,
    tz: str = "UTC",
    dialect: Dialect | None = None,
    after: str | None = None,
    count: int = 5,
    json: JsonOption = False,
) -> None:
    """Explain a cron expression, and list its next runs.

    Parameters
    ----------
    expression
        In quotes, such as "0 9 * * MON-FRI".
    tz
        The time zone to read it in.
    dialect
        Needed only where the dialects disagree.
    after
        List runs after this instant, in place of now.
    count
        How many runs to list.
    """
    timetable = Timetable(parse_triggers(expression, dialect), get_zone_name(tz))
    description = describe_timetable(timetable)
    ticks = _list_next_ticks(timetable, after, count)
    if json:
        print_json({"description": description, "next": [tick.isoformat() for tick in ticks]})
        return
    heading = description[0].upper() + description[1:]
    if not ticks:
        print_blocks(heading, "", "It never fires.")
        return
    schedule_zone = resolve_zone(tz)
    zones = [schedule_zone] if schedule_zone is UTC else [schedule_zone, UTC]
    rows = [[_format_tick(tick, zone) for zone in zones] for tick in ticks]
    print_blocks(heading, "", build_table([str(zone) for zone in zones], rows))


def check_app(
    target: str, /, *, after: str | None = None, count: int = 3, url: str | None = None, json: JsonOption = False
) -> int:
    """Load an application, report what is wrong with it, and list each schedule's next runs, without jitter.

    Parameters
    ----------
    target
        module:app, a .py file or a .toml file.
    after
        List runs after this instant, in place of now.
    count
        How many runs to list for each schedule.
    url
        Also compare this database's unfinished jobs and stored schedules with the code. Exits with 1 on a mismatch.
    """
    context = load_app(target, url).context
    registry = context.registry
    registry.validate()
    database_url = context.store_provider.settings.url
    incompatibilities: list[Incompatibility] = []
    if url:
        if database_url.is_missing_file():
            raise ConfigurationError(f"there is no database {database_url.location}. Correct --url.")
        incompatibilities = find_incompatibilities(context)
    ticks_by_schedule = {
        name: _list_next_ticks(spec.timetable, after, count) for name, spec in registry.schedules.items()
    }

    if json:
        schedules = [
            {"name": name, "next": [tick.isoformat() for tick in ticks]} for name, ticks in ticks_by_schedule.items()
        ]
        print_json({"schedules": schedules, "incompatibilities": incompatibilities})
    elif incompatibilities:
        print_blocks(
            f"{target} does not fit what {database_url} holds.", *map(_format_incompatibility, incompatibilities)
        )
    else:
        job_count = len(set(registry.definitions.values()))  # A job has one entry for each of its aliases too.
        schedule_count = len(ticks_by_schedule)
        print_blocks(f"{target} is fine: {pluralize(job_count, 'job')}, {pluralize(schedule_count, 'schedule')}.")
        for name, ticks in ticks_by_schedule.items():
            _print_schedule_preview(name, registry.schedules[name], ticks)
    return 1 if incompatibilities else 0


def _print_schedule_preview(name: str, spec: ScheduleSpec, ticks: list[datetime]) -> None:
    label = f"{name} (paused)" if spec.paused else name
    lines = [f"    {_format_tick(tick, resolve_zone(spec.timetable.tz))}" for tick in ticks] or ["    no more runs"]
    print_blocks("", f"{label}: {describe_timetable(spec.timetable)}", *lines)


def _format_tick(tick: datetime, zone: tzinfo) -> str:
    return f"{tick.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}"


def _format_incompatibility(incompatibility: Incompatibility) -> str:
    if incompatibility.schedule:
        subject = f'schedule "{incompatibility.schedule}" of job "{incompatibility.job}"'
    else:
        subject = (
            f'{incompatibility.job_count:,} of "{incompatibility.job}", such as job {incompatibility.first_job_id}'
        )
    return f"  {subject}: {incompatibility.problem}"


def _list_next_ticks(timetable: Timetable, after: str | None, count: int) -> list[datetime]:
    if not 0 <= count <= _MAX_TICK_COUNT:
        raise ConfigurationError(f"--count {count} is out of range. Give 0 to {_MAX_TICK_COUNT:,}.")
    start = to_timestamp(parse_instant(after, "--after"), "--after") if after else time.time()
    return [to_datetime(tick) for tick in islice(timetable.iterate_ticks(start, start), count)]
