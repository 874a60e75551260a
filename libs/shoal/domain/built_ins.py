"""The operation types that come with Shoal, and the payloads of those that the scheduler does itself."""

from datetime import datetime

from shoal.domain.conditions import as_number
from shoal.domain.params import Wanted, seconds
from shoal.domain.values import Json

UPDATE_TYPES = frozenset({"updateAgenda", "agendaUpdate"})
SCHEDULER_TYPES = UPDATE_TYPES | {"group", "sleep", "approval", "agendaPost", "logMessages", "residentSample"}
BUILT_IN_TYPES = SCHEDULER_TYPES | {"http", "awaitJob", "streamPublish", "agent"}
WAITING_TYPES = frozenset({"sleep", "approval", "agendaPost", "awaitJob"})
"""An agenda that has only these under way needs no slot."""
REQUIRED_FIELDS = {"http": "url", "agendaPost": "postData", "awaitJob": "jobId"}
"""By type, what its payload cannot do without."""


def wake_time_ms(payload: Json, now_ms: int) -> int:
    """When a `sleep` ends."""
    match payload:
        case {"seconds": duration}:
            return now_ms + round(seconds(duration) * 1000)
        case {"until": until} if (until_ms := as_number(until)) is not None and 0 <= until_ms < 1e14:
            return int(until_ms)
        case {"until": str(until)}:
            try:
                moment = datetime.fromisoformat(until)
            except ValueError:
                raise Wanted("an ISO 8601 time or epoch milliseconds in 'until'") from None
            if moment.tzinfo is None:
                raise Wanted("a time with its offset in 'until', such as 2027-01-31T09:00:00Z")
            return int(moment.timestamp() * 1000)
    raise Wanted('{"seconds": n} or {"until": time}')
