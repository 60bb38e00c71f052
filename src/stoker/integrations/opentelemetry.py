"""OpenTelemetry tracing: a producer span for each enqueue, and a linked consumer span for each run."""

from collections.abc import Iterator
from contextlib import contextmanager

from stoker.errors import require_extra

require_extra("tracing", "OpenTelemetry", "opentelemetry")

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stoker.app import Stoker
from stoker.jobs.failure import Failure, describe_error
from stoker.jobs.retry import Snooze
from stoker.runtime.execution.run import current_run
from stoker.store.models import JobInsertParams

_propagator = TraceContextTextMapPropagator()


def instrument(app: Stoker, tracer_provider: TracerProvider | None = None, *, same_trace: bool = False) -> None:
    """Create a span for each enqueue and each run. The span of a run links to that of its enqueue.

    Args:
        app: The app to trace.
        tracer_provider: Defaults to the global provider.
        same_trace: Continue the enqueue's trace in each run, instead of starting a new trace.
    """
    tracer = trace.get_tracer("stoker", tracer_provider=tracer_provider)

    @contextmanager
    def trace_enqueue(params: list[JobInsertParams]) -> Iterator[str | None]:
        first_name = params[0].name
        destination = first_name if all(job_params.name == first_name for job_params in params) else "jobs"
        attributes = _build_attributes("send", destination)
        job_count = sum(len(job_params.args) for job_params in params)
        if job_count > 1:
            attributes["messaging.batch.message_count"] = job_count
        with tracer.start_as_current_span(f"send {destination}", kind=SpanKind.PRODUCER, attributes=attributes):
            carrier: dict[str, str] = {}
            _propagator.inject(carrier)
            yield carrier.get("traceparent")

    def trace_run() -> Iterator[None]:
        run = current_run.get()
        job = run.job
        enqueue_context = _propagator.extract({"traceparent": job.trace or ""}, Context())
        enqueue_span_context = trace.get_current_span(enqueue_context).get_span_context()
        attributes = _build_attributes("process", job.name)
        attributes["messaging.message.id"] = str(job.id)
        attributes["stoker.attempt"] = job.attempt
        with tracer.start_as_current_span(
            f"process {job.name}",
            context=enqueue_context if same_trace else Context(),
            kind=SpanKind.CONSUMER,
            attributes=attributes,
            links=[Link(enqueue_span_context)] if enqueue_span_context.is_valid else [],
            record_exception=False,  # The exception's text may quote a redacted argument.
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                if not isinstance(error, Snooze):
                    _record_failure(span, describe_error(error, run.find_secrets()))
                raise

    app.context.registry.enqueue_tracer = trace_enqueue
    app.middleware(trace_run)


def _build_attributes(operation: str, destination: str) -> dict[str, str | int]:
    return {
        "messaging.system": "stoker",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": destination,
    }


def _record_failure(span: Span, failure: Failure) -> None:
    attributes = {
        "exception.type": failure.type,
        "exception.message": failure.message,
        "exception.stacktrace": failure.traceback,
    }
    span.add_event("exception", attributes)
    span.set_attribute("error.type", failure.type)
    span.set_status(StatusCode.ERROR, str(failure))
