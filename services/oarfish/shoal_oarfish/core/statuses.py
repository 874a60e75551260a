"""Jobs' final states.

Each customer has job ids of its own. A status sent for every customer (the operator's) counts for each one that has
no earlier status of that job.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from shoal.core import Context
from shoal.messages.base import Answer, Problem
from shoal.messages.oarfish import AskStatus, JobEnded, JobState
from shoal_oarfish.core.settings import Settings

EVERYONE = "*"


def covers(customer_ids: Collection[str], customer_id: str) -> bool:
    return EVERYONE in customer_ids or customer_id in customer_ids


class Status(Struct, array_like=True, gc=False):
    job_id: str
    customer_id: str
    """Or EVERYONE."""
    state: JobState
    message_json: str
    error: str
    time_ms: int
    expires_ms: int
    fired: list[tuple[str, str]] = []
    """The customer and URL of each trigger that it has fired, so that none fires again."""

    def concerns(self, customer_id: str) -> bool:
        return self.customer_id in (EVERYONE, customer_id)


class Statuses:
    def __init__(self, context: Context, settings: Settings) -> None:
        self._context, self._settings = context, settings
        self._rows = context.archive("status", Status)

    def expect(self, jobs: Iterable[tuple[str, Collection[str]]]) -> None:
        """Each is a job's id, and the customers for whom its status will be asked."""
        self._rows.expect(_key(job_id, each) for job_id, customer_ids in jobs for each in {EVERYONE, *customer_ids})

    def of(self, job_id: str, customer_id: str) -> Status | None:
        # A customer's own is recorded only while there is no common one, so it is always the earlier.
        own = None if customer_id in (EVERYONE, "") else self._rows.get(_key(job_id, customer_id))
        return own or self._rows.get(_key(job_id, EVERYONE))

    def record(self, ended: JobEnded) -> list[Status]:
        """Gives what is new."""
        recorded = []
        for customer_id in (EVERYONE,) if EVERYONE in ended.customer_ids else ended.customer_ids:
            if self.of(ended.job_id, customer_id) is None:
                times = self._context.now_ms, self._settings.expiry_ms()
                recorded.append(Status(ended.job_id, customer_id, ended.state, ended.message_json, ended.error, *times))
                self.save(recorded[-1])
        return recorded

    def save(self, status: Status) -> None:
        self._rows.put(_key(status.job_id, status.customer_id), status, status.expires_ms)

    def answer(self, question: AskStatus) -> Answer:
        found = [status for each in question.customer_ids if (status := self.of(question.job_id, each))]
        if not found and EVERYONE in question.customer_ids:
            found = [status for _, status in self._rows.starting_with(_key(question.job_id, ""))]
        if not found:
            return Answer(question.request_id, 404, (Problem("$", "no final status of this job is known"),))
        return Answer(question.request_id, 200, body_json=f'"{min(found, key=lambda status: status.time_ms).state}"')


def _key(job_id: str, customer_id: str) -> str:
    return f"{job_id}\n{customer_id}"  # a job id is one line
