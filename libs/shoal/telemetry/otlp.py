"""OpenTelemetry's SDK, sending spans in batches from a thread of its own."""

import threading
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shoal.config.telemetry import TelemetryConfig
from shoal.telemetry.tracing import Attributes, Span

TRACES_PATH = "/v1/traces"
EXPORT_EVERY_MS = 1000
QUEUED_SPANS = 20_000
"""Beyond these, spans are dropped: a collector that is away must not hold up work."""
FLUSH_SECONDS = 3

_propagator = TraceContextTextMapPropagator()


class Recorder:
    def __init__(self, service: str, config: TelemetryConfig) -> None:
        names = {"service.namespace": "shoal", "service.name": service, "service.version": version("shoal")}
        self._provider = TracerProvider(ParentBasedTraceIdRatio(config.trace_ratio), Resource.create(names))
        url = config.otlp_endpoint.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH
        exporter = OTLPSpanExporter(url, headers=config.otlp_headers or None)
        self._provider.add_span_processor(BatchSpanProcessor(exporter, QUEUED_SPANS, EXPORT_EVERY_MS))
        self._tracer = self._provider.get_tracer("shoal")

    def begin(self, name: str, parent: str, attributes: Attributes) -> Span:
        context = _propagator.extract({"traceparent": parent})
        return _Recorded(self._tracer.start_span(name, context, attributes=attributes))

    def flush(self) -> None:
        # The SDK ignores its own time-out for a flush, and goes on retrying a collector that is away.
        flusher = threading.Thread(target=self._provider.force_flush, daemon=True)
        flusher.start()
        flusher.join(FLUSH_SECONDS)


class _Recorded(Span):
    def __init__(self, span: trace.Span) -> None:
        headers: dict[str, str] = {}
        _propagator.inject(headers, trace.set_span_in_context(span))
        super().__init__(headers.get("traceparent", ""))
        self._span = span

    def end(self, error: str = "") -> None:
        if error:
            self._span.set_status(trace.StatusCode.ERROR, error)
        self._span.end()
