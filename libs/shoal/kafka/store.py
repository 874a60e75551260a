"""A local copy of one partition of a compacted topic."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

StoredRow = tuple[str, str, bytes | None, int]
"""A table, a key, a value (None deletes) and when it expires (0 for a live row)."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS rows (name TEXT, key TEXT, expires_ms INTEGER, value BLOB, PRIMARY KEY (name, key));
CREATE INDEX IF NOT EXISTS by_expiry ON rows (name, expires_ms, key);
CREATE TABLE IF NOT EXISTS position (only INTEGER PRIMARY KEY, next_offset INTEGER, synced_ms INTEGER);
"""


class Store:
    """Holds only what was committed, and knows up to where. It can always be deleted."""

    def __init__(self, path: Path | str) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)

    def position(self) -> tuple[int, int]:
        """The next offset to read, and when the store was last up to date."""
        return self._db.execute("SELECT next_offset, synced_ms FROM position").fetchone() or (0, 0)

    def apply(self, rows: Iterable[StoredRow], next_offset: int, synced_ms: int) -> None:
        latest = {(table, key): (expires_ms, value) for table, key, value, expires_ms in rows}
        with self._db:
            self._db.executemany(
                "DELETE FROM rows WHERE name = ? AND key = ?", (key for key, row in latest.items() if row[1] is None)
            )
            self._db.executemany(
                "REPLACE INTO rows VALUES (?, ?, ?, ?)",
                (key + row for key, row in latest.items() if row[1] is not None),
            )
            self._db.execute("REPLACE INTO position VALUES (0, ?, ?)", (next_offset, synced_ms))

    def clear(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM rows")
            self._db.execute("DELETE FROM position")

    def close(self) -> None:
        self._db.close()

    def live(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._db.execute("SELECT key, value FROM rows WHERE name = ? AND expires_ms = 0", (table,))

    def get(self, table: str, key: str) -> bytes | None:
        found = self._db.execute("SELECT value FROM rows WHERE name = ? AND key = ?", (table, key)).fetchone()
        return found[0] if found else None

    def starting_with(self, table: str, prefix: str) -> Iterable[tuple[str, bytes]]:
        query = "SELECT key, value FROM rows WHERE name = ?1 AND key >= ?2 AND key < ?2 || x'ff'"
        return self._db.execute(query, (table, prefix))

    def after(self, table: str, key: str, at_most: int) -> Iterable[tuple[str, bytes]]:
        query = "SELECT key, value FROM rows WHERE name = ? AND key > ? ORDER BY key LIMIT ?"
        return self._db.execute(query, (table, key, at_most))

    def by_expiry(self, table: str) -> Iterator[tuple[int, str]]:
        return self._db.execute("SELECT expires_ms, key FROM rows WHERE name = ? ORDER BY expires_ms, key", (table,))
