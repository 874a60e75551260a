"""What the services share: whose call it is, and how a refusal ends it."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn, TypeVar
from urllib.parse import unquote

from grpc import StatusCode

from shoal.config import Config
from shoal.domain.access import Caller
from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.kafka.catalog import CatalogMirror
from shoal.kafka.outbox import KafkaUnavailable
from shoal.streams.wire import CUSTOMER_METADATA
from shoal_hatchery.checks import check_id
from shoal_hatchery.core.names import not_found
from shoal_hatchery.directory import Directory, Listing
from shoal_hatchery.gate import Call, Gate, metadata
from shoal_hatchery.peers import Peers
from shoal_hatchery.streams.router import Router

_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    409: StatusCode.ALREADY_EXISTS,
    412: StatusCode.FAILED_PRECONDITION,
    429: StatusCode.RESOURCE_EXHAUSTED,
    503: StatusCode.UNAVAILABLE,
}


@dataclass
class Backend:
    config: Config
    gate: Gate
    catalog: CatalogMirror
    directory: Directory
    router: Router
    peers: Peers


class Scope:
    """The customers that one call acts for. Scynet's messages name none, so an id may have to decide among them."""

    def __init__(self, backend: Backend, caller: Caller, call: Call) -> None:
        if caller.read_only or not caller.customer_ids:
            raise Refusal.of(403, "this token may not change any customer's agents or streams")
        self.caller, self.call, self._backend = caller, call, backend
        self.customer_ids = caller.customer_ids
        if named := unquote(metadata(call, CUSTOMER_METADATA)):
            if named == "*" or not caller.may_write(check_id(named, CUSTOMER_METADATA)):
                raise Refusal.of(403, f"this token does not stand for customer {preview(named)}")
            self.customer_ids = frozenset((named,))
        default, self._is_all = backend.config.hatchery.default_customer, "*" in self.customer_ids
        self.home = default if self._is_all or default in self.customer_ids else min(self.customer_ids)
        """Owns what the call creates."""

    async def owner_of(self, listing: Listing[Any], id: str, field: str) -> str:
        owner = await self.find(check_id(id, field), lambda: listing.named(id))
        if owner is None:
            raise not_found(listing.kind, id)
        return owner

    async def find(self, id: str, owners: Callable[[], Iterable[str]]) -> str | None:
        """Which of the customers that have something of this id is meant, if any."""
        if owner := self.choose(id, owners()):
            return owner
        await self._backend.directory.reader.caught_up()
        return self.choose(id, owners())

    def choose(self, id: str, owners: Iterable[str]) -> str | None:
        if self.home in owners:
            return self.home
        mine = {owner for owner in owners if self._is_all or owner in self.customer_ids}
        if len(mine) > 1:
            raise Refusal.of(400, f"several customers have {preview(id)}; name one in the metadata {CUSTOMER_METADATA}")
        return mine.pop() if mine else None

    async def owner_of_stream(self, id: str) -> str | None:
        """Also of one that is so far only expected, by an agent or a schedule."""
        directory, catalog = self._backend.directory, self._backend.catalog
        if self.home in directory.streams.named(id):
            return self.home
        if owner := await self.find(id, lambda: [*directory.streams.named(id), *directory.agents.named(id)]):
            return owner
        await catalog.reader.caught_up()
        readers = [agent.customer_id for agent in directory.agents.all() if id in agent.inputs]
        readers += [each.customer_id or "" for each in catalog.catalog.schedules.values() if each.stream == id]
        return self.choose(id, readers)


class Servicer:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.config = backend, backend.config.hatchery
        self.directory, self.router = backend.directory, backend.router


Self = TypeVar("Self", bound=Servicer)
Request = TypeVar("Request")
Response = TypeVar("Response")
Method = Callable[[Self, Request, Scope], Awaitable[Response]]
Handler = Callable[[Self, Request, Call], Coroutine[Any, Any, Response]]


def brief(method: Method[Self, Request, Response]) -> Handler[Self, Request, Response]:
    """Gives a method its caller's scope, and turns its refusals into statuses."""

    @wraps(method)
    async def handle(self: Self, request: Request, call: Call) -> Response:
        caller = await self.backend.gate.caller(call)
        try:
            return await method(self, request, Scope(self.backend, caller, call))
        except (Refusal, KafkaUnavailable) as error:
            await _abort(call, error)

    return handle


def lasting(method: Method[Self, Request, Response]) -> Handler[Self, Request, Response]:
    """As `brief`, for a call that can outlast its token."""

    @wraps(method)
    async def handle(self: Self, request: Request, call: Call) -> Response:
        async with self.backend.gate.watching(call) as caller:
            try:
                return await method(self, request, Scope(self.backend, caller, call))
            except (Refusal, KafkaUnavailable) as error:
                await _abort(call, error)

    return handle


async def _abort(call: Call, error: Refusal | KafkaUnavailable) -> NoReturn:
    if isinstance(error, KafkaUnavailable):
        await call.abort(
            StatusCode.UNAVAILABLE, "Kafka has not confirmed this, so it may or may not be done; try again"
        )
    await call.abort(_CODES.get(error.status, StatusCode.INTERNAL), error.problems[0].text)
