"""The `django.tasks` backend."""

import contextlib
import threading
from datetime import UTC, datetime
from typing import Any

from django.apps import apps
from django.core import checks
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from stoker.django import project, results
from stoker.django.task_jobs import TaskJob
from stoker.errors import NotFound

_MAX_ID_DIGITS = 18  # Any such number fits in a signed 64-bit integer.

# By backend alias and task path. This is global because Django creates a backend instance for each thread.
_task_jobs: dict[tuple[str, str], TaskJob] = {}
_task_jobs_lock = threading.RLock()


class StokerBackend(BaseTaskBackend):
    """Stores Django's tasks as Stoker jobs in the project's database. Name it as a `BACKEND` in `TASKS`."""

    is_stoker = True  # Lets `project` recognize this class and its subclasses without a circular import.
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task) -> None:
        """Validate and register a task. Django calls this as each task is defined, so workers know every task."""
        super().validate_task(task)
        self.register_task(task)

    def register_task(self, task: Task) -> TaskJob:
        """Return the job for `task`, declaring it on first use."""
        key = (self.alias, task.module_path)
        with _task_jobs_lock:
            if key not in _task_jobs:
                _task_jobs[key] = TaskJob(task, self.alias, signal_sender=type(self))
            return _task_jobs[key]

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        """Store a task, as part of the current `atomic()` block if there is one.

        Args:
            task: The task.
            args: Its positional arguments.
            kwargs: Its keyword arguments.

        Returns:
            A result with the status `READY`.

        Raises:
            TypeError: The arguments do not match the task's signature, or are not JSON serializable.
        """
        super().validate_task(task)
        task_job = self.register_task(task)
        run_after = task.run_after
        if run_after and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after)
        job = task_job.job.using(queue=task.queue_name, priority=int(task.priority), at=run_after)
        stored_arguments = task_job.encode_arguments(args, kwargs)
        handle = job.enqueue(**stored_arguments)
        arguments = task_job.decode_arguments(stored_arguments)
        result = results.create_result(task, handle.id, arguments, enqueued_at=datetime.now(UTC))
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Read the current state of a task.

        Args:
            result_id: The `id` of the result that `enqueue` returned.

        Returns:
            The result.

        Raises:
            TaskResultDoesNotExist: No job has this id, or the job is not one of the project's tasks.
        """
        id_text = str(result_id)
        if id_text.isascii() and id_text.isdecimal() and len(id_text) <= _MAX_ID_DIGITS:
            with contextlib.suppress(NotFound):
                record = results.read_record(project.get_app(self.alias).context.store_provider, int(id_text))
                if task_job := self._find_task_job(record.name):
                    return task_job.build_result(record)
        raise TaskResultDoesNotExist(result_id)

    def check(self, **_: object) -> list[checks.CheckMessage]:
        """Implement Django's system check."""
        project.get_app(self.alias)  # Raises if the backend's options are invalid.
        if apps.is_installed("stoker.django"):
            return []
        return [checks.Error('StokerBackend needs "stoker.django" in INSTALLED_APPS.', id="stoker.E001")]

    def _find_task_job(self, job_name: str) -> TaskJob | None:
        """Find a task by its name or alias. `job_name` comes from the database, so it is never used for an import."""
        key = (self.alias, job_name)
        if key not in _task_jobs:
            project.import_tasks(self.alias)
        if key in _task_jobs:
            return _task_jobs[key]
        for (alias, _), task_job in list(_task_jobs.items()):
            if alias == self.alias and job_name in task_job.job.definition.names:
                return task_job
        return None
