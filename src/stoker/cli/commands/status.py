"""`stoker status` and `stoker doctor`."""

import time
from contextlib import nullcontext

from rich.console import Group
from rich.table import Table
from rich.text import Text

from stoker.admin.admin import Admin, Overview
from stoker.admin.display import format_count, format_sentence, truncate_text
from stoker.admin.doctor import diagnose_database
from stoker.admin.health_checks import Finding
from stoker.admin.workers import Backlog
from stoker.cli.arguments import JsonOption, UrlOption
from stoker.cli.commands.listings import render_workers
from stoker.cli.output import build_table, console, print_blocks, print_error, print_json, style_state, to_text
from stoker.cli.target import get_database_context, open_admin
from stoker.durations import to_seconds
from stoker.errors import ConfigurationError, DatabaseUnavailable
from stoker.formatting import format_duration

_WATCH_INTERVAL_SECONDS = 1
_MAX_STATUS_FINDING_CHARACTERS = 200
_MAX_DOCTOR_FINDING_CHARACTERS = 500


def show_status(*, watch: bool = False, url: UrlOption = None, json: JsonOption = False) -> None:
    """Show what needs attention, how many jobs are in each state, what is waiting, and the workers.

    Parameters
    ----------
    watch
        Refresh until Ctrl-C. With --json or into a pipe, print the status again each second.
    """
    admin = open_admin(url)
    if watch:
        _watch_status(admin, as_json=json)
    elif json:
        print_json(admin.get_overview())
    else:
        print_blocks(*_render_overview(admin.get_overview()))


def _watch_status(admin: Admin, *, as_json: bool) -> None:
    from rich.live import Live

    is_interactive = console.is_terminal and not as_json
    with Live(console=console, auto_refresh=False) if is_interactive else nullcontext() as live_display:
        while True:
            try:
                overview = admin.get_overview()
            except DatabaseUnavailable as error:
                print_error(f"waiting for the database: {error}", label="note")
            else:
                if live_display:
                    live_display.update(Group(*_render_overview(overview)), refresh=True)
                elif as_json:
                    print_json(overview)
                else:
                    print_blocks(*_render_overview(overview), "")
            time.sleep(_WATCH_INTERVAL_SECONDS)


def _render_overview(overview: Overview) -> list[Table | Text]:
    sections: list[Table | Text] = []
    if overview.attention:
        finding_rows = [
            (style_state(finding.level), truncate_text(finding.message, _MAX_STATUS_FINDING_CHARACTERS))
            for finding in overview.attention
        ]
        sections.append(build_table(("", ""), finding_rows))
    counts = [format_count(count, state in overview.estimated) for state, count in overview.counts.items()]
    sections.append(build_table([state.upper() for state in overview.counts], [counts]))
    if overview.waiting:
        sections.append(_render_backlogs(overview.waiting))
    sections.append(render_workers(overview.workers))

    blocks: list[Table | Text] = [to_text(overview.database)]
    for section in sections:
        blocks.append(Text())
        blocks.append(section)
    return blocks


def _render_backlogs(backlogs: list[Backlog]) -> Table:
    rows = [
        (
            backlog.queue,
            backlog.name,
            format_count(backlog.jobs, backlog.estimated),
            format_count(backlog.blocked, backlog.estimated),
            format_duration(backlog.waited),
            style_state(_get_backlog_state(backlog)),
        )
        for backlog in backlogs
    ]
    return build_table(("QUEUE", "JOB", "READY", "BLOCKED", "LONGEST WAIT", ""), rows)


def _get_backlog_state(backlog: Backlog) -> str:
    if backlog.paused:
        return "paused"
    return "" if backlog.served else "unserved"


def run_doctor(*, old_after: str = "5m", url: UrlOption = None, json: JsonOption = False) -> int:
    """Diagnose problems, and print a remedy for each. The exit code is 1 if one is an error.

    Parameters
    ----------
    old_after
        Report a transaction that has been open for this long.
    """
    context = get_database_context(url)
    database_url = context.store_provider.settings.url
    if database_url.is_missing_file():
        raise ConfigurationError(f"there is no database {database_url.location}. Give --url, or set STOKER_URL.")
    findings = diagnose_database(context, to_seconds(old_after, "--old-after"))
    if json:
        print_json(findings)
    elif findings:
        rows = [(style_state(finding.level), _render_finding(finding)) for finding in findings]
        print_blocks(build_table(("", ""), rows))
    else:
        print_blocks(
            f"Nothing is wrong with {database_url}: "
            "checked its schema, workers, queues, schedules, clock and transactions."
        )
    return 1 if any(finding.level == "error" for finding in findings) else 0


def _render_finding(finding: Finding) -> Text:
    message = format_sentence(truncate_text(finding.message, _MAX_DOCTOR_FINDING_CHARACTERS))
    return to_text(f"{message}\n") + to_text(finding.remedy)
