"""Names for things whose ids may be any string."""

import hashlib
import re

from shoal.domain.problems import Refusal
from shoal.domain.values import dump, preview
from shoal.messages.hatchery import Kind


def key_of(customer_id: str, id: str) -> str:
    return dump([customer_id, id])


def kafka_name(prefix: str, kind: Kind, customer_id: str, id: str, offset: int) -> str:
    """The start is for people. The hash tells it from every other, also from an earlier one of the same id."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", id[:60]).strip("-") or "x"
    digest = hashlib.sha256(dump([customer_id, id, offset]).encode()).hexdigest()
    return f"{prefix}.{kind}.{readable}.{digest[:24]}"


def not_found(kind: Kind, id: str) -> Refusal:
    return Refusal.of(404, f"there is no {kind} {preview(id)}")


def check_room(kind: Kind, count: int, maximum: int) -> None:
    if count >= maximum:
        raise Refusal.of(429, f"a customer may have {maximum} {kind}s (hatchery.{kind}s_per_customer); delete one")
