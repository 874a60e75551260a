"""Spans, linked by W3C `traceparent` values. Until `start` is given an endpoint, these only pass their parent on."""

from collections.abc import Callable, Mapping

from shoal.config.telemetry import TelemetryConfig

Attributes = Mapping[str, str | int]


class Span:
    """This one records nothing."""

    def __init__(self, traceparent: str) -> None:
        self.traceparent = traceparent
        """What to give to the work that happens inside the span."""

    def end(self, error: str = "") -> None:
        """`error` leaves the system, so it names a kind of failure and quotes nobody."""


class Tracer:
    """The one of a process is `tracer`."""

    def __init__(self) -> None:
        self.is_on = False
        self.begin: Callable[[str, str, Attributes], Span] = lambda _name, parent, _attributes: Span(parent)
        """Takes a name, the parent's traceparent, and attributes. Without a parent it begins a trace."""
        self.flush: Callable[[], None] = lambda: None
        """Blocks for a few seconds at most."""

    def start(self, service: str, config: TelemetryConfig) -> None:
        if config.otlp_endpoint:
            from shoal.telemetry.otlp import Recorder  # slow to load, and most systems never need it

            recorder = Recorder(service, config)
            self.is_on, self.begin, self.flush = True, recorder.begin, recorder.flush


tracer = Tracer()
