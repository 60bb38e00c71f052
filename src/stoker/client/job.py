"""`Job` and `Call`, and the path from `enqueue` to the store."""

import functools
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload

from msgspec import Struct, json
from msgspec.structs import replace

from stoker.client.async_variants import make_async
from stoker.client.enqueue_options import EnqueueOptions, JobRouting, update_flow_options, update_routing
from stoker.client.handle import Handle
from stoker.client.remote_app import RemoteApp
from stoker.core.context import AppContext
from stoker.core.registry import EnqueueTracer
from stoker.errors import ArgumentError, ConfigurationError
from stoker.jobs.definition import JobDefinition, check_options
from stoker.jobs.limits import get_key_semaphore_name
from stoker.store.jobs import job_queue
from stoker.store.models import FlowOptions, InsertResult, JobInsertParams, estimate_size, merge_insert_params

if TYPE_CHECKING:
    from stoker.store.store import Store

_MAX_BULK_INSERT_BYTES = 128 * 2**20


class Owner(Protocol):
    """The app or group that declared a job."""

    def resolve_context(self) -> AppContext:
        """Return the app that the job is enqueued through. A group knows it only once the group is included."""


class Job[**P, R]:
    """A function that can be enqueued, as returned by `@app.job`. Calling it runs the function directly."""

    def __init__(self, definition: JobDefinition, owner: Owner, remote: RemoteApp | None = None) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self.definition = definition
        self.owner = owner
        self.remote = remote  # Set if the job's code may be in an app other than `owner`.
        # `using` sets the next three on a copy.
        self.routing = JobRouting(definition.name, definition.queue, definition.priority)
        self.flow: FlowOptions | None = None
        self.tx: object = None

    @property
    def name(self) -> str:
        """The name under which the job is stored."""
        return self.definition.name

    @property
    def description(self) -> str:
        """The function's docstring, or an empty string."""
        return self.definition.description

    def get_store(self) -> Store:
        return self.owner.resolve_context().store_provider.get_store()

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.definition.function(*args, **kwargs)  # type: ignore[no-any-return]

    def using(self, **options: Unpack[EnqueueOptions]) -> Self:
        """Set options for enqueueing. Durations are seconds or a `timedelta`, and instants need a time zone.

        Args:
            **options: The keyword arguments below.

        Keyword Args:
            delay: Run no sooner than this long after the enqueue.
            at: Run no sooner than this instant. Mutually exclusive with `delay`.
            queue: Overrides the job's queue.
            priority: Overrides the job's priority.
            tx: A connection or session whose open transaction the enqueue joins. Stoker never commits it.
            key: A unique key. While a job with this key is waiting, no other is added.
            on_duplicate: `"keep"` (the default) leaves the waiting job unchanged. `"replace"` gives it the new
                arguments, due time and expiry. Requires `key`.
            key_window: Keep `key` taken while the job runs, and for this long after it succeeds or fails.
            after: Prerequisites that must succeed first: a handle, a job id, or an iterable of up to 250,000.
            run_anyway: Run once all prerequisites have finished, even if some failed or were cancelled.
            batch: A label by which jobs are counted, cancelled or retried together.
            expires: Cancel the job if it has not started by this instant, or this long after the enqueue.

        Returns:
            A copy of the job with these options, added to those of earlier `using` calls.

        Raises:
            ConfigurationError: An option is unknown or invalid.
        """
        check_options(options, EnqueueOptions.__optional_keys__)
        job = object.__new__(type(self))
        job.__dict__.update(self.__dict__)
        job.routing = update_routing(self.routing, options)
        job.tx = options.get("tx", self.tx)
        job.flow = update_flow_options(self.flow, options, self.definition)
        return job

    @overload
    def bind[T](self: Job[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]: ...
    @overload
    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
    def bind(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        """Validate and serialize arguments, without enqueueing the job.

        Args:
            *args: The function's positional arguments.
            **kwargs: The function's keyword arguments.

        Returns:
            A call to pass to `enqueue_many` or to a schedule.

        Raises:
            ArgumentError: The arguments do not fit the signature, or cannot be stored unchanged.
        """
        return Call(self, self.definition.arguments.dump(args, kwargs))

    @overload
    def enqueue[T](self: Job[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]: ...
    @overload
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Store the job for a worker to run. It is durable on return or, with `tx`, when that transaction commits.

        Args:
            *args: The function's positional arguments.
            **kwargs: The function's keyword arguments.

        Returns:
            A handle with the job's id, which can wait for the result.

        Raises:
            ArgumentError: The arguments do not fit the signature, or cannot be stored unchanged.
            ConfigurationError: `on_duplicate` or `key_window` is set without `key`, or the job's group is in no app.
            TransactionError: `tx` has no transaction on the app's database.
            DatabaseError: The database is unavailable, or rejected the write.
        """
        args_json = self.definition.arguments.dump(args, kwargs)
        context = self.owner.resolve_context()
        tx = context.store_provider.get_open_transaction() if self.tx is None else self.tx
        params = self._build_insert_params(self._get_app_name(), args_json)
        result = _insert_jobs(context, [params], tx)[0]
        return Handle(result.job_id, self, result.is_duplicate)

    @overload
    async def aenqueue[T](self: Job[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]: ...
    @overload
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """The async variant of `enqueue`. The option `tx` is an async connection or session."""
        args_json = self.definition.arguments.dump(args, kwargs)
        if self.remote is not None and self.remote.name is None:  # The lookup queries the database.
            app_name = await make_async(Job._get_app_name)(self)
        else:
            app_name = self._get_app_name()
        context = self.owner.resolve_context()
        params = self._build_insert_params(app_name, args_json)
        result = (await _ainsert_jobs(context, [params], self.tx))[0]
        return Handle(result.job_id, self, result.is_duplicate)

    def _get_app_name(self) -> str:
        """Return the name of the app that runs the job."""
        context = self.owner.resolve_context()
        if self.remote is None:
            return context.config.name
        return self.remote.resolve_name(context.config, context.store_provider, self.name)

    def _build_insert_params(self, app_name: str, args_json: str) -> JobInsertParams:
        flow = self.flow
        if flow is not None or self.definition.semaphore_rules:
            flow = self._add_semaphores(flow or FlowOptions(), app_name, args_json)
        name, queue, priority, delay_seconds, run_at = self.routing
        # Positional, because msgspec matches keywords more slowly and this runs for every enqueue.
        return JobInsertParams(name, queue, priority, delay_seconds, run_at, [args_json], flow=flow, app=app_name)

    def _add_semaphores(self, flow: FlowOptions, app_name: str, args_json: str) -> FlowOptions:
        """Return `flow` with the semaphores of the job's limit and rate, and the semaphore that it waits on first."""
        semaphores = self.definition.get_semaphores(app_name, args_json)
        if flow.key is not None:
            first_semaphore = get_key_semaphore_name(self.name, app_name, flow.key)
        elif flow.replace or flow.key_window:
            raise ConfigurationError(f'job "{self.name}": on_duplicate and key_window need a key. Pass key=.')
        elif semaphores:
            first_semaphore = semaphores[0].name
        elif flow.after:
            return replace(flow, semaphores="[]")
        else:
            return flow
        # A job with prerequisites waits for them before it waits on any semaphore.
        return replace(
            flow, semaphores=json.encode(semaphores).decode(), waiting_semaphore=None if flow.after else first_semaphore
        )


class Call[T](Struct, frozen=True):
    """A job with its arguments, as returned by `job.bind(...)`.

    Attributes:
        job: The job, with any options from `using`.
        args: The arguments, as a JSON object.
    """

    job: Job[..., Any]
    args: str

    def __repr__(self) -> str:
        return f"<Call {self.job.name}>"


class _BulkInsert[T](Struct):
    """The validated input of one `enqueue_many`."""

    calls: list[Call[T]]
    params: list[JobInsertParams]
    tx: object

    def create_handles(self, results: list[InsertResult]) -> list[Handle[T]]:
        return [
            Handle(result.job_id, call.job, result.is_duplicate)
            for result, call in zip(results, self.calls, strict=True)
        ]


def enqueue_many[T](context: AppContext, calls: Iterable[Call[T]], tx: object) -> list[Handle[T]]:
    bulk = _prepare_bulk_insert(context.store_provider.get_store(), calls, tx)
    tx = context.store_provider.get_open_transaction() if bulk.tx is None else bulk.tx
    if not bulk.params:
        return []
    return bulk.create_handles(_insert_jobs(context, bulk.params, tx))


async def aenqueue_many[T](context: AppContext, calls: Iterable[Call[T]], tx: object) -> list[Handle[T]]:
    bulk = _prepare_bulk_insert(context.store_provider.get_store(), calls, tx)
    if not bulk.params:
        return []
    return bulk.create_handles(await _ainsert_jobs(context, bulk.params, bulk.tx))


def _prepare_bulk_insert[T](store: Store, calls: Iterable[Call[T]], tx: object) -> _BulkInsert[T]:
    if not isinstance(calls, Iterable):
        raise ArgumentError(f"enqueue_many takes a list of calls, got a {type(calls).__name__}.")
    call_list = list(calls)
    params: list[JobInsertParams] = []
    transactions_by_id = {id(tx): tx}
    app_names: dict[tuple[Owner, RemoteApp | None], str] = {}
    # The next three are recomputed only when the job differs from that of the previous call.
    job: Job[..., Any] | None = None
    app_name = ""
    can_share_params = False
    for call in call_list:
        if not isinstance(call, Call):
            raise ArgumentError(f"enqueue_many takes calls such as job.bind(...), got a {type(call).__name__}.")
        if call.job is job and can_share_params:
            params[-1].args.append(call.args)
            continue
        if call.job is not job:
            job = call.job
            job_store = job.get_store()
            if job_store is not store and job_store.settings.url != store.settings.url:
                raise ConfigurationError(
                    f'job "{job.name}" belongs to an app on another database. Enqueue it through that app.'
                )
            if (job.owner, job.remote) not in app_names:
                app_names[job.owner, job.remote] = job._get_app_name()
            app_name = app_names[job.owner, job.remote]
            transactions_by_id[id(job.tx)] = job.tx
            # Semaphores can depend on the arguments, and params with a key hold exactly one job.
            can_share_params = not job.definition.semaphore_rules and (job.flow is None or job.flow.key is None)
        params.append(job._build_insert_params(app_name, call.args))
    params = merge_insert_params(params)

    transactions = [transaction for transaction in transactions_by_id.values() if transaction is not None]
    if len(transactions) > 1:
        raise ConfigurationError("these calls have different tx options, but enqueue_many is atomic. Give it one tx.")
    size_bytes = estimate_size(params)
    if size_bytes > _MAX_BULK_INSERT_BYTES:
        raise ArgumentError(
            f"these {len(call_list):,} calls take {size_bytes:,} bytes, over the limit of 128 MiB. "
            "Split them among several calls of enqueue_many."
        )
    return _BulkInsert(calls=call_list, params=params, tx=transactions[0] if transactions else None)


def _insert_jobs(context: AppContext, params: list[JobInsertParams], tx: object) -> list[InsertResult]:
    tracer = context.registry.enqueue_tracer
    if tracer is None:
        return job_queue.insert_jobs(context.store_provider.get_store(), params, tx)
    with _trace_enqueue(tracer, params):
        return job_queue.insert_jobs(context.store_provider.get_store(), params, tx)


async def _ainsert_jobs(context: AppContext, params: list[JobInsertParams], tx: object) -> list[InsertResult]:
    tracer = context.registry.enqueue_tracer
    if tracer is None:
        return await job_queue.ainsert_jobs(context.store_provider.get_store(), params, tx)
    with _trace_enqueue(tracer, params):
        return await job_queue.ainsert_jobs(context.store_provider.get_store(), params, tx)


@contextmanager
def _trace_enqueue(tracer: EnqueueTracer, params: list[JobInsertParams]) -> Iterator[None]:
    """Open a span around the insert, and store its trace context with each job."""
    with tracer(params) as trace_context:
        if trace_context:
            for job_params in params:
                flow = job_params.flow or FlowOptions()
                job_params.flow = replace(flow, trace=trace_context)
        yield
