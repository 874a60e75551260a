from typing import Literal

from shoal.config.base import Section


class TelemetryConfig(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
