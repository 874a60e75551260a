"""How large an attempt's pod is: the handler's size, its profile over that, and what memory kills have taught."""

import msgspec
from kubernetes.utils.quantity import parse_quantity
from msgspec import Struct

from shoal.config.launcher import HandlerConfig, Manifest, Resources
from shoal.domain.problems import did_you_mean
from shoal.domain.settings import MIB

DEFAULT_GROWTH = 4


class Unlaunchable(Exception):
    """No pod can ever be made for this task. The text says why."""


class Carry(Struct, frozen=True, omit_defaults=True):
    """What one attempt leaves for the later ones."""

    memory: str = ""
    first_memory: str = ""
    last_progress: str = ""
    """A POP handler's own record of how far it came."""

    @classmethod
    def read(cls, text: str) -> "Carry":
        try:
            return msgspec.json.decode(text or "{}", type=cls)
        except msgspec.DecodeError:  # left by another kind of runner
            return cls()

    def write(self) -> str:
        return msgspec.json.encode(self).decode() if self != Carry() else ""


def choose_size(handler: HandlerConfig, profile: str) -> Resources:
    if not profile:
        return handler.resources
    if profile not in handler.profiles:
        advice = did_you_mean(profile, handler.profiles) or f"; it has: {', '.join(handler.profiles) or 'none'}"
        raise Unlaunchable(f"the handler has no profile {profile[:100]!r}{advice}")
    given = msgspec.structs.asdict(handler.profiles[profile])
    return msgspec.structs.replace(
        handler.resources, **{key: value for key, value in given.items() if value is not None}
    )


def requirements(size: Resources, carry: Carry) -> Manifest:
    """A container's `resources`."""
    memory = carry.memory or size.memory
    requests = {"cpu": size.cpu, "memory": memory}
    limits = {"cpu": size.cpu_limit, "memory": memory, size.gpu_resource or "nvidia.com/gpu": size.gpu or None}
    return {
        side: {name: str(amount) for name, amount in amounts.items() if amount is not None}
        for side, amounts in (("requests", requests), ("limits", limits))
    }


def grow(size: Resources, carry: Carry, killed_at: str) -> Carry | None:
    """Twice the memory, up to the cap; or nothing, at the cap."""
    first = carry.first_memory or killed_at
    cap = _bytes(str(size.maximum_memory)) if size.maximum_memory else DEFAULT_GROWTH * _bytes(first)
    larger = min(2 * _bytes(killed_at), cap)
    if larger <= _bytes(killed_at):
        return None
    memory = f"{larger // MIB}Mi" if larger % MIB == 0 else str(larger)
    return msgspec.structs.replace(carry, memory=memory, first_memory=first)


def _bytes(quantity: str) -> int:
    return int(parse_quantity(quantity))  # type: ignore[no-untyped-call]
