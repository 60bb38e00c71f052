"""A job's definition: its function and its validated options."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Signature, cleandoc
from typing import Any, Literal, TypedDict

from stoker.durations import Duration, to_seconds
from stoker.errors import ConfigurationError
from stoker.jobs.arguments import ArgumentsCodec
from stoker.jobs.limits import Limit, Rate, Semaphore, SemaphoreRule
from stoker.jobs.redaction import WILDCARD
from stoker.jobs.retry import Retry
from stoker.jobs.serialization import ValueCodec

_MAX_NAME_LENGTH = 200
_PRIORITY_RANGE = range(-(2**31) + 1, 2**31)  # Excludes -2**31, because the queue's index negates priorities.


class JobOptions(TypedDict, total=False):
    """The options of `Stoker.job` and of the other decorators that declare a job.

    Attributes:
        name: The name that is stored with each job. It must be unique in the app, and have 1 to 200 printable
            characters. The default is the function's name.
        aliases: Previous names, so that jobs that were stored before a rename still run.
        queue: The queue. The default is `"default"`. A worker serves all queues in turn unless it is restricted.
        priority: A 32-bit integer, by default 0. Within a queue, jobs with a higher priority start first, and jobs
            with equal priorities start in the order in which they became ready.
        retries: The maximum number of attempts after the first, or a `Retry` policy. The default is 3.
        timeout: The maximum duration of a run, in seconds or as a `timedelta`. A run that exceeds it is stopped, and
            counts as a failed attempt. By default there is no timeout.
        run_in: `"process"` runs the job in a child process, and `"thread"` runs a `def` job in a thread. By default, an
            `async def` job runs on the event loop, a `def` job with a `timeout` in a child process, and any other
            `def` job in a thread.
        keep: Whether to keep a record of a successful job, and with it the result. The default is `True`.
        limit: A `Limit` on how many of these jobs run at the same time, across all workers.
        rate: A `Rate` that limits how often these jobs start, across all workers.
        redact: The arguments to show as `[redacted]`, as parameter names or paths such as `"card.number"`, or `True`
            for all. Their values are also scrubbed from errors and displayed results, but stay in the database.
    """

    name: str
    aliases: Sequence[str]
    queue: str
    priority: int
    retries: int | Retry
    timeout: Duration | None
    run_in: Literal["thread", "process"] | None
    keep: bool
    limit: Limit | None
    rate: Rate | None
    redact: Sequence[str] | bool


@dataclass(eq=False)
class JobDefinition:
    """A job's function, its `JobOptions`, and the values that are derived from them."""

    function: Callable[..., Any]
    is_async: bool
    # Returns the function's signature and the names of its injected parameters. It is not called until the first use,
    # because annotations may name classes that are defined after the job.
    inspect_function: Callable[[], tuple[Signature, Collection[str]]]
    name: str
    aliases: Sequence[str] = ()
    queue: str = "default"
    priority: int = 0
    retries: int | Retry = 3
    timeout: Duration | None = None
    run_in: Literal["thread", "process"] | None = None
    keep: bool = True
    limit: Limit | None = None
    rate: Rate | None = None
    redact: Sequence[str] | bool = False
    is_command: bool = False
    requires_storable_result: bool = False  # Fail the job if its result cannot be stored, as Django specifies.

    def __post_init__(self) -> None:
        self.names = (self.name, *_to_sequence(self.aliases))
        for name in self.names:
            check_name(name, "name")
        check_name(self.queue, "queue")
        check_priority(self.priority)
        self.retry_policy = self.retries if isinstance(self.retries, Retry) else Retry(self.retries)
        self.timeout_seconds = None if self.timeout is None else to_seconds(self.timeout, "timeout", positive=True)
        self.runs_in_child_process = self._requires_child_process()
        self._redact_paths = self._parse_redact_paths()
        self.semaphore_rules = self._build_semaphore_rules()

    @cached_property
    def arguments(self) -> ArgumentsCodec:
        signature, injected_names = self.inspect_function()
        for rule in self.semaphore_rules:
            if rule.per is not None and (rule.per not in signature.parameters or rule.per in injected_names):
                raise ConfigurationError(
                    f'job "{self.name}": per={rule.per!r} is not one of its arguments. '
                    "Pass the name of a parameter that does not use Depends."
                )
        return ArgumentsCodec(self.name, signature, injected_names, self._redact_paths)

    @cached_property
    def result_codec(self) -> ValueCodec:
        signature, _ = self.inspect_function()
        return ValueCodec(signature.return_annotation, subject=f'job "{self.name}": its result')

    @cached_property
    def signature_hash(self) -> str:
        """A hash that is equal in two versions of the code if they accept the same stored arguments for this job."""
        return self.arguments.compute_signature_hash()

    @property
    def secret_paths(self) -> list[str]:
        """The paths of the redacted values in the stored arguments."""
        return self.arguments.secret_paths if self._redact_paths else []

    @property
    def description(self) -> str:
        return cleandoc(self.function.__doc__ or "")

    def get_semaphores(self, app_name: str, args_json: str) -> list[Semaphore]:
        """Return the semaphores of the limit and rate for a call with these arguments, in order of acquisition."""
        needs_arguments = any(rule.per for rule in self.semaphore_rules)
        arguments = self.arguments.load_json_values(args_json) if needs_arguments else {}
        return [rule.get_semaphore(app_name, arguments) for rule in self.semaphore_rules]

    def _requires_child_process(self) -> bool:
        if self.run_in not in (None, "thread", "process"):
            raise ConfigurationError(f'run_in must be "thread" or "process", got {self.run_in!r}.')
        if self.is_async and self.run_in == "thread":
            raise ConfigurationError(
                'run_in="thread" is invalid for an async job, which runs on the event loop. '
                "Remove the option, or define the function with `def`."
            )
        if self.run_in is not None:
            return self.run_in == "process"
        # A thread cannot be killed, so only a process can enforce the timeout of a synchronous function.
        return self.timeout_seconds is not None and not self.is_async

    def _parse_redact_paths(self) -> list[str]:
        if self.redact is True:
            return [WILDCARD]
        return [check_name(path, "redact") for path in _to_sequence(self.redact or ())]

    def _build_semaphore_rules(self) -> list[SemaphoreRule]:
        rules = []
        for option_name, option, expected_type in (("limit", self.limit, Limit), ("rate", self.rate, Rate)):
            if option is None:
                continue
            if not isinstance(option, expected_type):
                class_name = expected_type.__name__
                raise ConfigurationError(
                    f"{option_name}={option!r:.80} is not a {class_name}. Pass {option_name}={class_name}(...)."
                )
            check_name(option.name or self.name, "name")
            rules.append(SemaphoreRule.from_option(option, self.name))
        # A job holds its first permit while it waits for the second. Rules with `per` come first, so that a waiting job
        # blocks only jobs with the same argument value.
        return sorted(rules, key=lambda rule: rule.per is None)


def _to_sequence(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def check_name(value: object, option: str) -> str:
    """Return `value` if it is a valid name for a job, queue, key or batch. `option` names it in the error."""
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_NAME_LENGTH or not value.isprintable():
        raise ConfigurationError(
            f"{option} must be a string of 1 to {_MAX_NAME_LENGTH} printable characters, got {value!r:.80}."
        )
    return value


def check_priority(value: object) -> int:
    """Return `value` as a plain `int` if it is a valid priority, which may be a member of an `IntEnum`."""
    if not isinstance(value, int) or isinstance(value, bool) or int(value) not in _PRIORITY_RANGE:
        raise ConfigurationError(f"priority must be an integer that fits in 32 bits, got {value!r}.")
    return int(value)


def check_options(option_names: Collection[str], valid_names: Collection[str]) -> None:
    """Raise `ConfigurationError` for the first of `option_names` that is not in `valid_names`."""
    for name in option_names:
        if name not in valid_names:
            from difflib import get_close_matches

            if similar_names := get_close_matches(name, valid_names, n=1):
                remedy = f'Did you mean "{similar_names[0]}"?'
            else:
                remedy = f"Valid options: {', '.join(sorted(valid_names))}."
            raise ConfigurationError(f'there is no option "{name}". {remedy}')
