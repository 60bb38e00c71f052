"""The options of one worker, validated."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker.errors import ConfigurationError
from stoker.jobs.definition import check_name


@dataclass(frozen=True)
class WorkerOptions:
    concurrency: int = 10
    queues: Sequence[str] | None = None  # None serves every queue. A string is split at commas.
    burst: bool = False  # Stop once no job is ready.
    max_jobs: int | None = None  # Retire after claiming this many jobs.

    def __post_init__(self) -> None:
        _check_count("concurrency", self.concurrency)
        if self.max_jobs is not None:
            _check_count("max_jobs", self.max_jobs)
        if self.queues is not None:
            names = self.queues.split(",") if isinstance(self.queues, str) else self.queues
            queues = tuple(check_name(name.strip(), "queue") for name in names)
            if not queues:
                raise ConfigurationError("queues is empty, so nothing would run. Leave it out to serve every queue.")
            object.__setattr__(self, "queues", queues)


def _check_count(option: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ConfigurationError(f"{option} must be an integer of at least 1, got {value!r}.")
