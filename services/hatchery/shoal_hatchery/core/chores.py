"""Clearing up outside the registry. A chore is a row until it is reported done, so it survives a crash."""

from typing import Literal, cast

from msgspec.structs import replace

from shoal.core import Context
from shoal.messages.topics import DAY_MS
from shoal_hatchery.core.jobs import Discard, Evict, Job
from shoal_hatchery.core.names import key_of

Chore = Evict | Discard


class Chores:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rows = context.table("chores", cast(type[Chore], Chore))
        self._evicted = context.archive("evicted", bool)
        for key, chore in self._rows.items():
            self._time(key, chore)

    def jobs(self) -> list[Job]:
        return [Job("chore", key, chore) for key, chore in self._rows.items()]

    def evict(self, component_key: str, target: str, agent_id: str, patience_ms: int) -> None:
        until_ms = self._context.now_ms + patience_ms
        self._add(key_of(component_key, agent_id), Evict(component_key, target, agent_id, until_ms))
        self._evicted.put(key_of(component_key, agent_id), True, self._context.now_ms + DAY_MS)

    def evict_again(self, component_key: str, target: str, agent_id: str) -> None:
        """A replica that had not yet learnt that it was replaced may have started it after its eviction.

        Other strays are left alone: a component may run agents of its own.
        """
        if self._evicted.get(key_of(component_key, agent_id)) and not self.is_evicting(component_key, agent_id):
            self.evict(component_key, target, agent_id, DAY_MS)

    def readmit(self, component_key: str, agent_id: str) -> None:
        if self._evicted.get(key := key_of(component_key, agent_id)):
            self._evicted.delete(key)

    def discard(self, kind: Literal["topic", "group"], name: str) -> None:
        self._add(name, Discard(kind, name))

    def is_evicting(self, component_key: str, agent_id: str) -> bool:
        return key_of(component_key, agent_id) in self._rows

    def is_evicting_anywhere(self, agent_id: str) -> bool:
        return any(isinstance(chore, Evict) and chore.agent_id == agent_id for chore in self._rows.values())

    def redirect(self, component_key: str, target: str) -> None:
        """The component has registered again, perhaps at another address."""
        for key, chore in self._rows.items():
            if isinstance(chore, Evict) and chore.component_key == component_key:
                self._add(key, replace(chore, target=target))

    def end(self, key: str) -> Chore | None:
        if chore := self._rows.get(key):
            self._rows.delete(key)
            self._context.timers.cancel(("chore", key))
            self._context.effects.append(Job("chore", key, None))
        return chore

    def _add(self, key: str, chore: Chore) -> None:
        self._rows.put(key, chore)
        self._time(key, chore)
        self._context.effects.append(Job("chore", key, chore))

    def _time(self, key: str, chore: Chore) -> None:
        if isinstance(chore, Evict):
            self._context.timers.set(("chore", key), chore.until_ms)
