"""A local copy of one partition of a compacted topic."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from shoal.core.tables import StoredRow

ROWS_AT_ONCE = 250
SMALL_BYTES = 4096
FOLD_AFTER_ROWS = 1000
_NAMED = "(VALUES {}) CROSS JOIN rows ON name = column1 AND key = column2"
PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 8000;
PRAGMA journal_size_limit = 67108864;
"""
"""For any SQLite file that can be rebuilt from Kafka."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS rows (name TEXT, key TEXT, expires_ms INTEGER, value BLOB, PRIMARY KEY (name, key));
CREATE INDEX IF NOT EXISTS by_expiry ON rows (name, expires_ms, key);
CREATE TABLE IF NOT EXISTS position (only INTEGER PRIMARY KEY, next_offset INTEGER, synced_ms INTEGER);
"""


class Store:
    """Holds only what was committed, and knows up to where. It can always be deleted."""

    def __init__(self, path: Path | str) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(PRAGMAS + _SCHEMA)
        self._path, self._unfolded_rows, self._folder = path, 0, ThreadPoolExecutor(1, "fold")
        self._folding: Future[None] | None = None

    def position(self) -> tuple[int, int]:
        """The next offset to read, and when the store was last up to date."""
        return self._db.execute("SELECT next_offset, synced_ms FROM position").fetchone() or (0, 0)

    def apply(self, rows: Iterable[StoredRow], next_offset: int, synced_ms: int) -> None:
        latest = {row[:2]: row for row in rows}
        gone = [name for name, row in latest.items() if row[2] is None]
        kept = [row for row in latest.values() if row[2] is not None]
        self._unfolded_rows += len(latest)
        with self._writing():
            self._for_many("DELETE FROM rows WHERE rowid IN (SELECT rows.rowid FROM " + _NAMED + ")", gone)
            self._for_many("REPLACE INTO rows (name, key, value, expires_ms) VALUES {}", kept)
            self._db.execute("REPLACE INTO position VALUES (0, ?, ?)", (next_offset, synced_ms))

    def fold(self) -> None:
        """Call it between bursts of writes. Another thread then moves SQLite's log into its file, which takes a tenth
        of a second if it is left to a write."""
        if self._unfolded_rows >= FOLD_AFTER_ROWS:
            self._unfolded_rows, self._folding = 0, self._folder.submit(_fold, self._path)

    def clear(self) -> None:
        with self._writing():
            self._db.execute("DELETE FROM rows")
            self._db.execute("DELETE FROM position")

    def close(self) -> None:
        self._folder.shutdown()
        self._db.close()

    def live(self, table: str) -> Iterable[tuple[str, bytes]]:
        return self._db.execute("SELECT key, value FROM rows WHERE name = ? AND expires_ms = 0", (table,))

    def get(self, table: str, key: str) -> bytes | None:
        found = self._db.execute("SELECT value FROM rows WHERE name = ? AND key = ?", (table, key)).fetchone()
        return found[0] if found else None

    def get_small(self, table: str, keys: Sequence[str]) -> dict[str, bytes | None]:
        """As `get` for each key, but leaves out the rows that are large."""
        found: dict[str, bytes | None] = dict.fromkeys(keys)
        query = f"SELECT group_concat(hex(key) || ':' || hex(substr(value, 1, {SMALL_BYTES}))) FROM {_NAMED}"
        for (pairs,) in self._for_many(query, [(table, key) for key in keys]):
            for pair in pairs.split(",") if pairs else ():
                key, value = map(bytes.fromhex, pair.split(":"))
                found[key.decode()] = value
        return {key: value for key, value in found.items() if value is None or len(value) < SMALL_BYTES}

    def starting_with(self, table: str, prefix: str) -> Iterable[tuple[str, bytes]]:
        query = "SELECT key, value FROM rows WHERE name = ?1 AND key >= ?2 AND key < ?2 || x'ff'"
        return self._db.execute(query, (table, prefix))

    def after(self, table: str, key: str, at_most: int) -> Iterable[tuple[str, bytes]]:
        query = "SELECT key, value FROM rows WHERE name = ? AND key > ? ORDER BY key LIMIT ?"
        return self._db.execute(query, (table, key, at_most))

    def by_expiry(self, table: str) -> Iterator[tuple[int, str]]:
        return self._db.execute("SELECT expires_ms, key FROM rows WHERE name = ? ORDER BY expires_ms, key", (table,))

    def _writing(self) -> sqlite3.Connection:
        """A write during a fold would keep the log from starting afresh."""
        if self._folding:
            self._folding.result()
        return self._db

    def _for_many(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The driver lets go of the interpreter several times for each row of an `executemany` or of a result, and
        each time costs a thread switch beside a busy event loop. So rows go in, and come out, many at once."""
        results = []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            some = rows[start : start + ROWS_AT_ONCE]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            results += self._db.execute(statement.format(places), [*chain.from_iterable(some)]).fetchall()
        return results


def _fold(path: Path | str) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")
