"""Limits on what a call or an operation may carry."""

from collections.abc import Sequence

from shoal.domain.problems import Refusal
from shoal.stubs.scynet_pb2 import Agent, PublishRequest

LONGEST_ID = 16_384
LONGEST_LIST = 1000
MOST_MESSAGES = 50_000
LARGEST_REQUEST_BYTES = 16 << 20
LONGEST_DEADLINE_SECONDS = 86_400


def check_id(text: str, field: str) -> str:
    if not text:
        raise Refusal.of(400, f"{field} is missing")
    if len(text) > LONGEST_ID:
        raise Refusal.of(400, f"{field} is longer than {LONGEST_ID} characters")
    return text


def check_ids(texts: Sequence[str], field: str) -> tuple[str, ...]:
    if len(texts) > LONGEST_LIST or sum(map(len, texts)) > 4 * LONGEST_ID:
        raise Refusal.of(400, f"{field} has more than {LONGEST_LIST} entries, or {4 * LONGEST_ID} characters")
    return tuple(check_id(text, f"{field}[{number}]") for number, text in enumerate(texts))


def check_seconds(seconds: float, field: str) -> float:
    if not 0 <= seconds <= LONGEST_DEADLINE_SECONDS:
        raise Refusal.of(400, f"{field} must be from 0 to {LONGEST_DEADLINE_SECONDS}")
    return seconds


def check_size(size: int) -> None:
    if size > LARGEST_REQUEST_BYTES:
        raise Refusal.of(400, f"the request has {size} bytes, over the limit of {LARGEST_REQUEST_BYTES}; split it")


def check_publish(request: PublishRequest, message_bytes: int) -> None:
    check_id(request.agentId, "agentId")
    if len(request.message) > MOST_MESSAGES:
        raise Refusal.of(
            400, f"message has {len(request.message)} entries, over the limit of {MOST_MESSAGES}; split it"
        )
    total = 0  # ByteSize would serialise the whole request
    for number, message in enumerate(request.message):
        size, name = len(message.data), message.partitionKey
        if size > message_bytes:
            raise _too_large(f"message[{number}].data", size, message_bytes)
        if len(name) > LONGEST_ID:
            check_id(name, f"message[{number}].partitionKey")
        total += size + len(name)
    check_size(total)


def checked_egg(agent: Agent, message_bytes: int) -> bytes:
    """The egg as the registry keeps it."""
    check_id(agent.uuid, "uuid")
    check_id(agent.componentType, "componentType")
    check_ids(agent.inputs, "inputs")
    agent.ClearField("componentId")
    if len(egg := agent.SerializeToString(deterministic=True)) > message_bytes:
        raise _too_large("the agent, with its eggData,", len(egg), message_bytes)
    return egg


def _too_large(what: str, size: int, limit: int) -> Refusal:
    return Refusal.of(400, f"{what} has {size} bytes, over the limit of {limit} (hatchery.message_bytes)")
