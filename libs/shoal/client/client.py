"""Submitting agendas, and following and steering them."""

import math
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from shoal.client.administration import Catalog, DeadLetters, Deliveries, Tokens
from shoal.client.replies import (
    AgendaFailed,
    AgendaProgress,
    AgendaState,
    LogLine,
    OperationProgress,
    OperationState,
    Problem,
    Queue,
    Replica,
    Submitted,
    Usage,
)
from shoal.client.transport import LARGEST_PAGE, ApiError, Envelope, T, Transport, path_of
from shoal.connection import NotConnected, find

if TYPE_CHECKING:
    from shoal.authoring.builder import Agenda

_HOLD_SECONDS = 25
"""How long one request waits for news: less than proxies allow a silent connection."""


class Client:
    """Safe to share between threads. Wherever an `id` is taken, an agenda's id or its progress id will do.

    Without arguments, it finds Shoal as the `shoal` command does. Passing faults are tried again for
    `patience_seconds`, where that cannot do anything twice.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data: str | Path | None = None,
        patience_seconds: float = 60,
    ) -> None:
        self._api = Transport(find("api", url, token, data), patience_seconds)
        self.url = self._api.url
        self.catalog = Catalog(self._api)
        self.tokens = Tokens(self._api)
        self.deliveries = Deliveries(self._api)
        self.dead_letters = DeadLetters(self._api)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.close()

    def submit(self, agenda: "Agenda | Mapping[str, Any]") -> Submitted:
        """Returns once Kafka has it."""
        return _submitted(self._post(agenda))

    def run(self, agenda: "Agenda | Mapping[str, Any]", timeout_seconds: float | None = None) -> dict[str, Any]:
        """Submit, wait, and give the outputs by operation name. Raises AgendaFailed unless it succeeds."""
        deadline = _deadline(timeout_seconds)
        reply = self._post(agenda, _hold_seconds(deadline))
        progress = reply.progress
        if progress is None or not progress.has_ended:
            progress = self._wait(_submitted(reply).progress_id, deadline)
        if progress.state != "succeeded":
            raise AgendaFailed(progress)
        return progress.outputs

    def run_template(self, template_id: str, payload: Any = None, *, id: str | None = None) -> Submitted:
        """`payload` becomes `@<pop.payload>`. The same `id` and payload again is the same agenda."""
        text = msgspec.json.encode({} if payload is None else payload).decode()
        body = {"agendaTemplateId": template_id, "payload": text, "id": id or str(uuid.uuid4())}
        return _submitted(self._api.call("POST", "/agenda/service/run", body=body, repeatable=True))

    def agenda(self, id: str) -> dict[str, Any]:
        """As it was submitted, without secrets."""
        return _only(self._api.call("GET", path_of("agenda", id)).of(dict[str, Any]), id)

    def agendas(
        self,
        *,
        states: Sequence[AgendaState] = (),
        customer_id: str | None = None,
        link_id: str | None = None,
        cid: str | None = None,
        search: str | None = None,
        after_ms: int | None = None,
        before_ms: int | None = None,
        limit: int | None = None,
    ) -> Iterator[AgendaProgress]:
        """Newest first, without their operations."""
        query = {"byCustomerId": customer_id, "byLinkId": link_id, "byCid": cid, "search": search}
        times = {"after": after_ms, "before": before_ms}
        return self._api.each(AgendaProgress, "/progress/agenda", {**query, **times, "state": _joined(states)}, limit)

    def progress(self, id: str, *, operations: bool = True, wait_seconds: float | None = None) -> AgendaProgress:
        query = {"operations": operations, "wait": wait_seconds}
        return _only(self._api.call("GET", path_of("progress", "agenda", id), query).of(AgendaProgress), id)

    def operations(
        self, id: str, *, states: Sequence[OperationState] = (), top_level: bool = False, limit: int | None = None
    ) -> Iterator[OperationProgress]:
        query = {"state": _joined(states), "parent": -1 if top_level else None}
        return self._api.each(OperationProgress, path_of("progress", "agenda", id, "operations"), query, limit)

    def operation(self, id: str, name: str) -> OperationProgress:
        """By its full name."""
        path = path_of("progress", "operation", f"{self.progress(id, operations=False).id}-{name}")
        try:
            return self._api.call("GET", path).of(OperationProgress)[0]
        except ApiError as error:
            if error.status != 404:
                raise
            raise ApiError(404, [Problem(path="$", text=f"the agenda has no operation named {name!r}")]) from None

    def wait(self, id: str, timeout_seconds: float | None = None) -> AgendaProgress:
        """Until it ends, however it ends. A TimeoutError leaves it running."""
        return self._wait(id, _deadline(timeout_seconds))

    def watch(self, id: str, *, top_level: bool = False) -> Iterator[AgendaProgress]:
        """Progress at each change, until it ends. Each holds only the operations that may have changed."""
        path, run, since = path_of("progress", "agenda", id, "operations"), None, 0
        while True:
            wait = None if run is None else _HOLD_SECONDS
            query = {"since": since, "wait": wait, "parent": -1 if top_level else None, "limit": LARGEST_PAGE}
            page = self._api.call("GET", path, query)
            if (progress := page.progress) is None:
                raise NotConnected(f"{self.url} does not answer as Shoal's API does")
            if run not in (None, progress.run):
                run, since = None, 0
                continue
            while True:
                yield msgspec.structs.replace(progress, operation_progress=page.of(OperationProgress))
                if not page.next:
                    break
                page = self._api.call("GET", path, query | {"cursor": page.next, "wait": None})
            if progress.has_ended or progress.state == "stored":
                return
            run, since = progress.run, progress.version

    def logs(
        self, id: str, *, operation: str | None = None, attempt: int | None = None, follow: bool = False
    ) -> Iterator[LogLine]:
        """Oldest first. `follow` goes on until the agenda ends."""
        path, cursor = path_of("progress", "agenda", id, "logs"), None
        query = {"operation": operation, "attempt": attempt, "wait": _HOLD_SECONDS if follow else None}
        while True:
            page = self._api.call("GET", path, {**query, "limit": LARGEST_PAGE, "cursor": cursor})
            yield from (lines := page.of(LogLine))
            if page.ended or not (lines or follow):
                return
            cursor = page.next

    def cancel(self, id: str) -> AgendaProgress:
        return self._steer(id, "cancel")

    def pause(self, id: str) -> AgendaProgress:
        return self._steer(id, "pause")

    def resume(self, id: str) -> AgendaProgress:
        return self._steer(id, "resume")

    def rerun(self, id: str, *, reset: Sequence[str] = (), reset_all: bool = False, run: bool = True) -> AgendaProgress:
        """What succeeded is reused, except the operations in `reset` and all that is downstream of them."""
        names = reset if isinstance(reset, str) else ",".join(reset)
        what = "resetAll" if reset_all else f"operationsToReset={names}" if names else "continue"
        return self._steer(id, "rerun", {"params": [what] if run else [what, "skipExecution"]})

    def approve(self, id: str, output: Any = None, *, operation: str | None = None) -> AgendaProgress:
        """`operation` is needed only if several approvals wait."""
        return self._steer(id, "approve", {} if output is None else output, operation)

    def reject(self, id: str, output: Any = None, *, operation: str | None = None) -> AgendaProgress:
        return self._steer(id, "reject", {} if output is None else output, operation)

    def delete(self, id: str) -> dict[str, Any]:
        """Stops its work, and removes its progress, logs and workspace."""
        return self._api.call("DELETE", path_of("agenda", id)).of(dict[str, Any])[0]

    def approvals(self) -> Iterator[OperationProgress]:
        """Those that wait for a decision."""
        return self._api.each(OperationProgress, "/approvals", {})

    def queues(self) -> list[Queue]:
        return list(self._api.each(Queue, "/queues", {}))

    def usage(
        self, *, customer_id: str | None = None, after_ms: int | None = None, before_ms: int | None = None
    ) -> list[Usage]:
        return list(
            self._api.each(Usage, "/usage", {"customerId": customer_id, "after": after_ms, "before": before_ms})
        )

    def status(self) -> list[Replica]:
        return list(self._api.each(Replica, "/status", {}))

    def _post(self, agenda: "Agenda | Mapping[str, Any]", wait_seconds: float | None = None) -> Envelope:
        document = dict(agenda) if isinstance(agenda, Mapping) else msgspec.json.decode(agenda.to_json())
        if document.get("id") in (None, ""):
            document["id"] = str(uuid.uuid4())  # so that sending it again cannot run it twice
        return self._api.call("POST", "/agenda", {"wait": wait_seconds}, document, repeatable=True)

    def _wait(self, id: str, deadline: float) -> AgendaProgress:
        while True:
            progress = self.progress(id, operations=False, wait_seconds=_hold_seconds(deadline))
            if progress.has_ended or progress.state == "stored":
                return self.progress(progress.id)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"agenda {progress.agenda_id} is still {progress.state}")

    def _steer(self, id: str, verb: str, body: Any = None, operation: str | None = None) -> AgendaProgress:
        return self._api.call("POST", path_of("agenda", id, verb), {"operation": operation}, body).of(AgendaProgress)[0]


def _submitted(reply: Envelope) -> Submitted:
    return msgspec.structs.replace(reply.of(Submitted)[0], warnings=reply.warnings)


def _only(found: list[T], id: str) -> T:
    if len(found) > 1:
        text = f"{len(found)} customers have an agenda {id!r}; use a progress id from `shoal list --json`"
        raise ApiError(409, [Problem(path="$", text=text)])
    return found[0]


def _joined(states: Sequence[str]) -> str | None:
    return ",".join(states) or None


def _deadline(timeout_seconds: float | None) -> float:
    return math.inf if timeout_seconds is None else time.monotonic() + timeout_seconds


def _hold_seconds(deadline: float) -> float:
    return round(max(0, min(_HOLD_SECONDS, deadline - time.monotonic())), 3)
