"""`app.schedules`: querying schedules, and changing them while workers run."""

import builtins
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

import msgspec

from stoker.admin.jobs import check_limit
from stoker.admin.schedule_records import Preview, ScheduleRecord, SkipRecord, build_preview, build_schedule_record
from stoker.client.async_variants import make_async
from stoker.client.job import Call, Job
from stoker.client.registration import build_schedule_spec, prefix_errors
from stoker.durations import to_datetime
from stoker.errors import ScheduleError, WrongState
from stoker.jobs.definition import check_name
from stoker.jobs.failure import to_storable_text
from stoker.schedules.options import ScheduleOptions
from stoker.schedules.schedule import Schedule
from stoker.schedules.spec import ScheduleSpec, parse_spec_changes
from stoker.schedules.timetable import When
from stoker.store.jobs import catalog
from stoker.store.schedules import operations
from stoker.store.schedules.operations import ScheduleEdit, ScheduleRow
from stoker.store.schedules.repository import BrokenSchedule, build_new_schedule
from stoker.store.store import Store

_MAX_REASON_LENGTH = 1000


class Schedules:
    """Queries and changes an app's schedules. Available as `app.schedules`.

    Every method but `page` has an async variant with the prefix `a`, such as `aadd`.
    """

    def __init__(
        self, store: Callable[[], Store], app: str | None, declared: Mapping[str, ScheduleSpec], tz: str
    ) -> None:
        """If `app` is None, the methods cover every app, and raise `ScheduleError` for a name that several apps use."""
        self._get_store = store
        self._app = app
        self._declared_specs = declared
        self._default_timezone = tz

    def list(self) -> builtins.list[ScheduleRecord]:
        """List all schedules, including those that this code declares and no worker has stored yet.

        Returns:
            The schedules, ordered by app and name.
        """
        records = self._build_records(self._read_rows(name=None))
        return sorted(records, key=lambda record: (record.app, record.name))

    def page(
        self, search: str = "", after: tuple[str, str] = ("", ""), limit: int = 50
    ) -> builtins.list[ScheduleRecord]:
        """List one page of the stored schedules.

        Args:
            search: Text that the name must contain, ignoring case.
            after: The name and app of the last schedule on the previous page.
            limit: The maximum number of schedules, from 1 to 1,000,000.

        Returns:
            The schedules, ordered by name and app.

        Raises:
            ConfigurationError: `search`, `after` or `limit` is invalid.
        """
        after_name, after_app = after
        for text in (search, after_name, after_app):
            if text:
                check_name(text, "search")
        rows = operations.read_page(
            self._get_store(),
            self._app,
            search=search,
            after_name=after_name,
            after_app=after_app,
            limit=check_limit(limit),
        )
        return self._build_records(rows)

    def get(self, name: str) -> ScheduleRecord:
        """Return one schedule.

        Args:
            name: The schedule's name.

        Returns:
            The schedule's options and status.

        Raises:
            NotFound: The schedule is neither stored nor declared by this code.
        """
        (record,) = self._build_records([self._read_row(name)])
        return record

    def preview(self, name: str, when: When | None = None, **options: Unpack[ScheduleOptions]) -> Preview:
        """Show when a schedule would fire after an `edit` with the same arguments, without changing it.

        Args:
            name: The schedule's name.
            when: A new trigger or list of triggers. None keeps the current ones.
            **options: New values for the schedule's options.

        Returns:
            A description of the timetable, and its next ticks.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
            ConfigurationError: `when` or an option is invalid.
        """
        schedule, error = self._read_row(name)
        if isinstance(schedule, BrokenSchedule):
            raise WrongState(f'schedule "{name}" cannot be read: {error}.')
        now = self._get_store().read_time()
        current_timetable = schedule.spec.timetable
        with prefix_errors(f'schedule "{name}"'):
            timetable = parse_spec_changes(current_timetable, when, options).get("timetable", current_timetable)
            since = schedule.status.effective_since if timetable == current_timetable else now
            return build_preview(timetable, now, since)

    def skips(self, name: str, limit: int = 50) -> builtins.list[SkipRecord]:
        """List the ticks of a schedule that created no job.

        Args:
            name: The schedule's name.
            limit: The maximum number of records.

        Returns:
            One record for each series of skipped ticks, newest first.

        Raises:
            NotFound: There is no such schedule.
        """
        schedule = self._read_row(name).schedule
        return [
            SkipRecord(
                reason=skip.reason,
                first=to_datetime(skip.first_tick),
                last=to_datetime(skip.last_tick),
                ticks=skip.tick_count,
            )
            for skip in operations.read_skips(self._get_store(), schedule.id, limit)
        ]

    def add(self, name: str, job: Job[..., Any] | Call[Any], when: When, **options: Unpack[ScheduleOptions]) -> None:
        """Store a schedule that is not declared in code. Adding the same name again updates that schedule.

        Args:
            name: The schedule's name, which is unique within the app.
            job: The job to enqueue, or a call from `job.bind(...)` to pass arguments.
            when: A cron expression, a trigger such as `Every`, or a list of them.
            **options: The schedule's options, as for `app.schedule`.

        Raises:
            WrongState: A schedule with this name is declared in code.
            ConfigurationError: `name`, `when` or an option is invalid.
        """
        app = self._app or "default"
        with prefix_errors(f'schedule "{name}"'):
            check_name(name, "name")
            spec = build_schedule_spec(job, when, {"tz": self._default_timezone, **options}, app)
        if name in self._declared_specs:
            raise operations.create_add_conflict_error(name)
        operations.add_schedule(self._get_store(), app, name, spec)

    def edit(self, name: str, when: When | None = None, **options: Unpack[ScheduleOptions]) -> None:
        """Change a schedule's triggers or options.

        For a schedule that is declared in code, the change is an override, which survives deploys until `reset`.

        Args:
            name: The schedule's name.
            when: A new trigger or list of triggers. None keeps the current ones.
            **options: New values for the schedule's options.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
            ConfigurationError: `when` or an option is invalid, or neither is given.
        """

        def apply_edit(schedule: Schedule, now: float) -> None:
            with prefix_errors(f'schedule "{name}"'):
                changes = parse_spec_changes(schedule.spec.timetable, when, options)
                if not changes:
                    raise ScheduleError("there is nothing to change. Pass `when` or an option.")
                if schedule.in_code:
                    schedule.apply_changes(now, override=schedule.override | msgspec.to_builtins(changes))
                else:
                    schedule.apply_changes(now, msgspec.structs.replace(schedule.declared, **changes))

        self._edit_schedule(name, apply_edit, action="edit", detail=_describe_edit(when, options))

    def pause(self, name: str, reason: str | None = None) -> None:
        """Stop a schedule from firing. A current run continues, and runs that are queued behind it are cancelled.

        Args:
            name: The schedule's name.
            reason: An explanation, which is shown as `ScheduleRecord.reason` and in the audit log.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
        """

        def apply_pause(schedule: Schedule, now: float) -> None:
            stored_reason = to_storable_text(str(reason), _MAX_REASON_LENGTH) if reason else reason
            schedule.apply_changes(now, paused=True, disabled=False, reason=stored_reason)

        self._edit_schedule(name, apply_pause, action="pause", detail=str(reason) if reason else "")

    def resume(self, name: str) -> None:
        """Restart a paused or disabled schedule. Its next tick is computed from now.

        Args:
            name: The schedule's name.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
        """

        def apply_resume(schedule: Schedule, now: float) -> None:
            # False overrides a spec with `paused=True`. None defers to the spec.
            _restart_schedule(schedule, now, paused=False if schedule.spec.paused else None)

        self._edit_schedule(name, apply_resume, action="resume")

    def reset(self, name: str) -> None:
        """Discard a schedule's overrides and pause, and enable it if disabled, so that it matches its declaration.

        Args:
            name: The schedule's name.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
        """

        def apply_reset(schedule: Schedule, now: float) -> None:
            _restart_schedule(schedule, now, paused=None, override={})

        self._edit_schedule(name, apply_reset, action="reset")

    def trigger(self, name: str) -> int:
        """Run a schedule once now, even if it is paused. Unless `overlap="allow"`, the job waits for a current run.

        Args:
            name: The schedule's name.

        Returns:
            The id of the new job.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The stored schedule cannot be read.
        """
        declared_spec = self._declared_specs.get(check_name(name, "name"))
        return operations.trigger_schedule(self._get_store(), self._app, name, declared_spec)

    def remove(self, name: str) -> None:
        """Delete a schedule that is not declared in code. A current run continues, and queued runs are cancelled.

        Args:
            name: The schedule's name.

        Raises:
            NotFound: There is no such schedule.
            WrongState: The schedule is declared in code.
        """
        if name in self._declared_specs:
            raise operations.create_remove_conflict_error(name)
        operations.remove_schedule(self._get_store(), self._app, check_name(name, "name"))

    alist = make_async(list)
    aget = make_async(get)
    apreview = make_async(preview)
    askips = make_async(skips)
    aadd = make_async(add)
    aedit = make_async(edit)
    apause = make_async(pause)
    aresume = make_async(resume)
    areset = make_async(reset)
    atrigger = make_async(trigger)
    aremove = make_async(remove)

    def _edit_schedule(self, name: str, apply_edit: ScheduleEdit, *, action: str, detail: str = "") -> None:
        declared_spec = self._declared_specs.get(check_name(name, "name"))
        operations.edit_schedule(
            self._get_store(), self._app, name, declared_spec, apply_edit, action=action, detail=detail
        )

    def _read_row(self, name: str) -> ScheduleRow:
        return operations.get_single_schedule(name, self._read_rows(check_name(name, "name")))

    def _read_rows(self, name: str | None) -> builtins.list[ScheduleRow]:
        """Return the schedules called `name`, or all if None, including declared ones that no worker has stored."""
        rows = operations.read_schedules(self._get_store(), self._app, name)
        declared_names = self._declared_specs.keys() & {name} if name else self._declared_specs.keys()
        for unstored_name in declared_names - {row.schedule.name for row in rows}:
            spec = self._declared_specs[unstored_name]
            schedule = build_new_schedule(self._app or "", unstored_name, spec, in_code=True, now=time.time())
            rows.append(ScheduleRow(schedule, error=None))
        return rows

    def _build_records(self, rows: Iterable[ScheduleRow]) -> builtins.list[ScheduleRecord]:
        redaction_paths = catalog.read_redaction_paths(self._get_store())
        return [build_schedule_record(row, redaction_paths) for row in rows]


def _restart_schedule(
    schedule: Schedule, now: float, *, paused: bool | None, override: dict[str, Any] | None = None
) -> None:
    """Enable `schedule`. If it was disabled, reset its failure count, or the next failure would disable it again."""
    failure_count = 0 if schedule.status.disabled else schedule.status.consecutive_failures
    schedule.apply_changes(
        now, override=override, paused=paused, disabled=False, reason=None, consecutive_failures=failure_count
    )


def _describe_edit(when: When | None, options: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in {"when": when, **options}.items() if value is not None)
