"""Making a subscription: its terms, whose it is, and whether its stream is here or at a peer."""

from msgspec.structs import replace

from shoal.config.hatchery import LARGEST_BUFFER, HatcheryConfig
from shoal.domain.problems import Refusal
from shoal.domain.values import preview
from shoal.messages.hatchery import OpenStream, Subscribe, SubscriptionChanged, Terms
from shoal.streams.wire import CUSTOMER_METADATA
from shoal.stubs.scynet_pb2 import SeekRequest
from shoal.stubs.streams_pb2 import Settlement, SubscribeRequest
from shoal_hatchery.calls.backend import Backend, Scope
from shoal_hatchery.checks import check_id, check_seconds
from shoal_hatchery.gate import metadata
from shoal_hatchery.peers import RELAY_METADATA

DEFAULT_DELIVERIES = 5
LONGEST_TIMEOUT_SECONDS = 100 * 365 * 86_400


async def subscribe(backend: Backend, request: SubscribeRequest, scope: Scope) -> SubscriptionChanged:
    directory, wanted = backend.directory, request.subscription
    id, terms = check_id(wanted.id, "id"), _terms(request, backend.config.hatchery)
    check_id(wanted.agetnId or wanted.agentType, "agetnId or agentType")
    await directory.reader.caught_up()
    old_owner = scope.choose(id, directory.subscriptions.named(id))
    if wanted.agetnId:
        owner = await scope.owner_of_stream(wanted.agetnId) or scope.home
    else:
        fitting = [agent.customer_id for agent in directory.agents.all() if agent.component_type == wanted.agentType]
        owner = old_owner or scope.choose(wanted.agentType, fitting) or scope.home
    if old_owner not in (None, owner):
        advice = f"use another id, or name the customer in the metadata {CUSTOMER_METADATA}"
        raise Refusal.of(409, f"subscription {preview(id)} reads another customer's stream; {advice}")
    # Peers that list each other would pass a question round for ever.
    asks_peers = backend.peers.serve(owner) and not metadata(scope.call, RELAY_METADATA)
    command = Subscribe("", owner, id, wanted.agetnId, terms, wanted.agentType, inputs_count=not asks_peers)
    try:
        await directory.ask(command)
    except Refusal as refusal:
        if refusal.status != 404 or not asks_peers:
            raise
        if found := await backend.peers.find(owner, wanted):
            await directory.ask(OpenStream("", owner, found.agent_id, found.peer))
        await directory.ask(replace(command, stream=found.agent_id if found else command.stream, inputs_count=True))
    skips = request.from_now and old_owner is None
    await backend.router.call(owner, id, SeekRequest() if skips else Settlement())
    return await directory.find(directory.subscriptions, owner, id)


def _terms(request: SubscribeRequest, config: HatcheryConfig) -> Terms:
    wanted, dead_letters = request.subscription, request.dead_letter_stream
    if dead_letters or request.maximum_deliveries:
        check_id(dead_letters, "dead_letter_stream")
    return Terms(
        wanted.strongOrdering,
        min(wanted.bufferSize or config.buffer_size, LARGEST_BUFFER),
        min(wanted.timeout or config.subscription_timeout_seconds, LONGEST_TIMEOUT_SECONDS),
        check_seconds(request.acknowledge_seconds, "acknowledge_seconds") or config.acknowledge_seconds,
        request.maximum_deliveries or (DEFAULT_DELIVERIES if dead_letters else 0),
        dead_letters,
    )
