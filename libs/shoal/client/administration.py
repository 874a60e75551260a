"""The catalog, tokens, webhook deliveries and dead letters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from shoal.client.replies import DeadLetter, Delivery, DeliveryState, Token
from shoal.client.transport import Transport, path_of

Kind = Literal["customer", "resourcepool", "insight", "limit", "agendatemplate", "schedule"]
Entry = dict[str, Any]


class Routes:
    def __init__(self, api: Transport) -> None:
        self._api = api


class Catalog(Routes):
    """Entries have the API's own fields."""

    def entries(self, kind: Kind) -> Iterator[Entry]:
        return self._api.each(Entry, path_of(kind), {})

    def get(self, kind: Kind, id: str) -> Entry:
        return self._api.call("GET", path_of(kind, id)).of(Entry)[0]

    def put(self, kind: Kind, entry: Mapping[str, Any]) -> Entry:
        """Create it, or replace it whole."""
        return self._api.call("POST", path_of(kind), body=dict(entry), repeatable="id" in entry).of(Entry)[0]

    def update(self, kind: Kind, id: str, fields: Mapping[str, Any]) -> Entry:
        """Replace only these fields."""
        return self._api.call("PUT", path_of(kind, id), body=dict(fields)).of(Entry)[0]

    def delete(self, kind: Kind, id: str) -> Entry:
        return self._api.call("DELETE", path_of(kind, id)).of(Entry)[0]

    def set_limit(self, operation_type: str, maximum_running: int) -> Entry:
        return self.update("limit", operation_type, {"maximumRunning": maximum_running})

    def backfill(self, schedule_id: str, from_ms: int, to_ms: int) -> list[str]:
        """Run the firings up to, but not at, `to_ms`, and give their agendas' ids. None is run twice."""
        path = path_of("schedule", schedule_id, "backfill")
        return self._api.call("POST", path, body={"from": from_ms, "to": to_ms}, repeatable=True).agenda_ids


class Tokens(Routes):
    def __iter__(self) -> Iterator[Token]:
        return self._api.each(Token, "/token", {})

    def create(
        self,
        *,
        customer_ids: Sequence[str] = (),
        operation_types: Sequence[str] = (),
        read_only: bool = False,
        expires_ms: int | None = None,
        title: str | None = None,
    ) -> Token:
        scope = {"customerIds": customer_ids, "operationTypes": operation_types, "readOnly": read_only}
        return self._api.call("POST", "/token", body={**scope, "expiresTime": expires_ms, "title": title}).of(Token)[0]

    def revoke(self, id: str) -> Token:
        return self._api.call("DELETE", path_of("token", id)).of(Token)[0]


class Deliveries(Routes):
    def find(
        self,
        *,
        state: DeliveryState | None = None,
        customer_id: str | None = None,
        after_ms: int | None = None,
        limit: int | None = None,
    ) -> Iterator[Delivery]:
        """Newest first."""
        query = {"state": state, "customerId": customer_id, "after": after_ms}
        return self._api.each(Delivery, "/deliveries", query, limit)

    def get(self, id: str) -> Delivery:
        return self._api.call("GET", path_of("deliveries", id)).of(Delivery)[0]

    def replay(self, id: str) -> Delivery:
        return self._api.call("POST", path_of("deliveries", id, "replay")).of(Delivery)[0]

    def replay_failed(self, since_ms: int) -> int:
        """Says how many there were."""
        return self._api.call("POST", "/deliveries/replay", body={"since": since_ms}).of(dict[str, int])[0]["replayed"]


class DeadLetters(Routes):
    def find(self, *, limit: int | None = None) -> Iterator[DeadLetter]:
        return self._api.each(DeadLetter, "/deadletters", {}, limit)

    def replay(self, id: str) -> DeadLetter:
        return self._api.call("POST", path_of("deadletters", id, "replay")).of(DeadLetter)[0]
