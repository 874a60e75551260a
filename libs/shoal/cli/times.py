"""Times as people type and read them."""

import re
import time
from datetime import date, datetime, timedelta, tzinfo

from shoal.connection import ShoalError

TIME_HELP = "such as 2h, 7d, 2027-01-31 or 2027-01-31T09:00Z"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_time_ms(text: str, *, ahead: bool = False, zone: tzinfo | None = None, end_of_day: bool = False) -> int:
    """A span counts back from now, or `ahead`. A time without an offset is in `zone`, by default the local one."""
    if span := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)([smhdw])", text.strip()):
        seconds = float(span[1]) * _UNIT_SECONDS[span[2]]
        return max(0, round((time.time() + (seconds if ahead else -seconds)) * 1000))
    try:
        moment = datetime.fromisoformat(text.strip())
        if end_of_day and _is_date(text.strip()):
            moment += timedelta(days=1)
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000))
    except (ValueError, OverflowError):
        raise ShoalError(f"{text!r} is not a time; write one {TIME_HELP}") from None


def optional_time_ms(text: str | None, zone: tzinfo | None = None) -> int | None:
    return None if text is None else parse_time_ms(text, zone=zone)


def moment(time_ms: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_ms / 1000)) if time_ms else ""


def elapsed(started_ms: int | None, ended_ms: int | None) -> str:
    """Until now, if it has not ended."""
    return span(max(0, (ended_ms or time.time() * 1000) - started_ms) / 1000) if started_ms else ""


def span(seconds: float) -> str:
    if seconds < 1:
        return f"{int(seconds * 1000)}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def _is_date(text: str) -> bool:
    try:
        return bool(date.fromisoformat(text))
    except ValueError:
        return False
