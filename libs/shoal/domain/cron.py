"""When a schedule fires."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from shoal.domain.catalog import Schedule
from shoal.domain.problems import Refusal


def firings(schedule: Schedule, after_ms: int, backward: bool = False) -> Iterator[datetime]:
    """The firings after a moment, or those before it."""
    try:
        zone = ZoneInfo(schedule.time_zone)
    except (KeyError, ValueError, OSError):
        advice = "use an IANA name such as Europe/Paris"
        raise Refusal.of(422, f"{schedule.time_zone[:100]!r} is not a time zone; {advice}", "$.timeZone") from None
    try:
        return CronSim(schedule.cron or "", datetime.fromtimestamp(after_ms // 1000, zone), reverse=backward)
    except (CronSimError, ValueError) as error:
        raise Refusal.of(422, f"is not a cron expression: {error}", "$.cron") from None


def to_ms(moment: datetime) -> int:
    return int(moment.timestamp()) * 1000
