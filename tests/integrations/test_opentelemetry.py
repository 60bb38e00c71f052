"""The spans that the OpenTelemetry integration exports."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stoker import current
from stoker.integrations import opentelemetry
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished

# At module level, so that no source line in a traceback contains the value.
CARD_NUMBER = "69477219631"


async def test_each_attempt_exports_redacted_span_linked_to_enqueue(app):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    opentelemetry.instrument(app, provider)
    tracer = provider.get_tracer("test")

    @app.job(redact=True, retries=1)
    def pay(card: str):
        with tracer.start_as_current_span("gateway"):
            pass
        if current().attempt == 1:
            raise ValueError(f"{card} was declined")

    with tracer.start_as_current_span("request") as request_span:
        handle = await pay.aenqueue(CARD_NUMBER)
    with run_worker(app):
        wait_until(lambda: app.jobs.get(handle.id).errors)
        app.jobs.retry(handle.id)
        wait_until_finished(app, handle)

    send_span, _, gateway_span, failed_span, _, retried_span = exporter.get_finished_spans()
    assert send_span.name == "send pay"
    assert send_span.parent == request_span.get_span_context()
    assert failed_span.links[0].context.span_id == send_span.context.span_id
    assert retried_span.links[0].context.span_id == send_span.context.span_id
    assert gateway_span.parent == failed_span.context
    assert failed_span.status.description == "ValueError: [redacted] was declined"
    assert CARD_NUMBER not in failed_span.to_json()
    assert retried_span.status.is_ok is True
