"""A service's own log: text on a terminal, JSON lines anywhere else."""

import json
import logging
import sys
from datetime import UTC, datetime


class JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        return json.dumps({"time": time, "level": level, "service": self._service, "message": super().format(record)})


def set_up_logging(service: str, level: str) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter(f"%(asctime)s %(levelname)s {service}: %(message)s")
    handler.setFormatter(text if sys.stderr.isatty() else JsonFormatter(service))
    logging.basicConfig(level=level.upper(), handlers=[handler])
