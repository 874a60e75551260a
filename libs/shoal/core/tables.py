"""A core's rows: live ones in memory, archived ones on disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from msgspec import Struct, msgpack

from shoal.messages.base import Message
from shoal.messages.topics import Feed, Topic

Row = TypeVar("Row")
StoredRow = tuple[str, str, bytes | None, int]
"""A table, a key, a value (None deletes) and when it expires (0 for a live row)."""
NEVER_MS = 1 << 62
_encode = msgpack.Encoder().encode


class Stored(Protocol):
    """The last committed checkpoint."""

    def live(self, table: str) -> Iterable[tuple[str, bytes]]: ...
    def get(self, table: str, key: str) -> bytes | None: ...
    def get_small(self, table: str, keys: Sequence[str]) -> dict[str, bytes | None]: ...
    def starting_with(self, table: str, prefix: str) -> Iterable[tuple[str, bytes]]: ...
    def after(self, table: str, key: str, at_most: int) -> Iterable[tuple[str, bytes]]: ...
    def by_expiry(self, table: str) -> Iterator[tuple[int, str]]: ...


class Change(Struct, gc=False):
    """One row's part in a checkpoint."""

    row: StoredRow
    view_topic: Topic | None = None
    view: Callable[[], Sequence[Message]] = tuple
    """Another thread may call it."""


@dataclass(frozen=True)
class View(Generic[Row]):
    """How a table's rows appear to a reader of a feed who missed their events."""

    feed: Feed
    events_of: Callable[[Row], Sequence[Message]]
    is_of_final_rows: bool = False
    """They never change in place, so their events can be made later, off the core's thread."""

    def promise(self, row: Row) -> Callable[[], Sequence[Message]]:
        return partial(self.events_of, row) if self.is_of_final_rows else partial(tuple, self.events_of(row))


def _change(table: str, key: str, row: Row | None, expires_ms: int, view: View[Row] | None) -> Change:
    topic = view.feed.view if view else None
    if row is None:
        return Change((table, key, None, 0), topic)
    return Change((table, key, _encode(row), expires_ms), topic, view.promise(row) if view else tuple)


class Table(Generic[Row]):
    """Rows that are all in memory. A row may be changed in place, but must then be `put` again."""

    def __init__(self, name: str, row_type: type[Row], stored: Stored, view: View[Row] | None) -> None:
        decode = msgpack.Decoder(row_type).decode
        self._name, self._view = name, view
        self._rows: dict[str, Row] = {key: decode(value) for key, value in stored.live(name)}
        self._saved = set(self._rows)
        self._changed: set[str] = set()

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def __getitem__(self, key: str) -> Row:
        return self._rows[key]

    def get(self, key: str) -> Row | None:
        return self._rows.get(key)

    def items(self) -> list[tuple[str, Row]]:
        """Sorted, because the order of insertion does not survive a restore."""
        return [(key, self._rows[key]) for key in sorted(self._rows)]

    def values(self) -> list[Row]:
        return [row for _, row in self.items()]

    def put(self, key: str, row: Row) -> None:
        self._rows[key] = row
        self._changed.add(key)

    def delete(self, key: str) -> None:
        self._rows.pop(key, None)
        if key in self._saved:
            self._changed.add(key)
        else:
            self._changed.discard(key)

    def take_changes(self) -> list[Change]:
        changed, self._changed = self._changed, set()
        self._saved -= changed
        self._saved |= changed & self._rows.keys()
        return [_change(self._name, key, self._rows.get(key), 0, self._view) for key in changed]


class Archive(Generic[Row]):
    """Rows that leave memory at the next checkpoint, and are deleted at their time.

    `get` may return a copy, so a changed row must be `put` again.
    """

    def __init__(
        self,
        name: str,
        row_type: type[Row],
        stored: Stored,
        view: View[Row] | None,
        on_expiry: Callable[[str, Row], None] | None,
    ) -> None:
        self._name, self._stored, self._view, self._on_expiry = name, stored, view, on_expiry
        self._decode = msgpack.Decoder(row_type).decode
        self._uncommitted: dict[str, tuple[int, Row | None]] = {}
        self._changed: set[str] = set()
        self._expected: dict[str, bytes | None] = {}
        self.next_expiry_ms = next(stored.by_expiry(name), (NEVER_MS, ""))[0]
        """No row expires before this."""

    def get(self, key: str) -> Row | None:
        if key in self._uncommitted:
            return self._uncommitted[key][1]
        value = self._expected[key] if key in self._expected else self._stored.get(self._name, key)
        return None if value is None else self._decode(value)

    def expect(self, keys: Iterable[str]) -> None:
        """These are about to be asked for, and are cheaper to read together."""
        self._expected = self._stored.get_small(self._name, [key for key in keys if key not in self._uncommitted])

    def put(self, key: str, row: Row, expires_ms: int = NEVER_MS) -> None:
        self._uncommitted[key] = (expires_ms, row)
        self._changed.add(key)
        if expires_ms < self.next_expiry_ms:
            self.next_expiry_ms = expires_ms

    def delete(self, key: str) -> None:
        self._uncommitted[key] = (NEVER_MS, None)
        self._changed.add(key)

    def starting_with(self, prefix: str) -> list[tuple[str, Row]]:
        """In key order. It passes over every change since the last checkpoint, so keep it off hot paths."""
        rows: dict[str, Row | None] = {
            key: self._decode(value) for key, value in self._stored.starting_with(self._name, prefix)
        }
        rows |= {key: row for key, (_, row) in self._uncommitted.items() if key.startswith(prefix)}
        return [(key, row) for key in sorted(rows) if (row := rows[key]) is not None]

    def after(self, key: str, at_most: int) -> list[tuple[str, Row]]:
        """The next rows in key order. Like `starting_with`, it is not for hot paths."""
        changed = {name: row for name, (_, row) in self._uncommitted.items() if name > key}
        deleted = sum(row is None for row in changed.values())
        stored = dict(self._stored.after(self._name, key, at_most + deleted))
        names = sorted(name for name in stored.keys() | changed.keys() if changed.get(name, True) is not None)
        return [(name, changed.get(name) or self._decode(stored[name])) for name in names[:at_most]]

    def expire(self, now_ms: int, at_most: int) -> None:
        if now_ms < self.next_expiry_ms:
            return
        soonest = []
        for expires_ms, key in self._stored.by_expiry(self._name):
            if key not in self._uncommitted:
                soonest.append((expires_ms, key))
                if expires_ms > now_ms or len(soonest) > at_most:
                    break
        soonest += [(expires_ms, key) for key, (expires_ms, _) in self._uncommitted.items()]
        soonest.sort()
        due = [key for expires_ms, key in soonest[:at_most] if expires_ms <= now_ms]
        self.next_expiry_ms = soonest[len(due)][0] if len(due) < len(soonest) else NEVER_MS
        for key in due:
            row = self.get(key) if self._on_expiry else None
            self.delete(key)
            if self._on_expiry and row is not None:
                self._on_expiry(key, row)

    def take_changes(self) -> list[Change]:
        changed, self._changed = self._changed, set()
        rows = ((key, *self._uncommitted[key]) for key in sorted(changed))  # neighbours share the store's pages
        return [_change(self._name, key, row, expires_ms, self._view) for key, expires_ms, row in rows]

    def committed(self) -> None:
        """The changes last taken are now in the store."""
        self._uncommitted = {key: self._uncommitted[key] for key in self._changed}
        self._expected = {}
