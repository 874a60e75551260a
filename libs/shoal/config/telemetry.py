from typing import Annotated, Literal

from msgspec import Meta

from shoal.config.base import Section


class TelemetryConfig(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    otlp_endpoint: Annotated[str, Meta(pattern=r"^(https?://\S+)?$")] = ""
    """An OpenTelemetry collector's OTLP/HTTP address, such as http://collector:4318. Empty records no traces."""
    otlp_headers: dict[str, str] = {}
    trace_ratio: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """The share that is traced of the agendas that arrive without a `traceparent`."""
