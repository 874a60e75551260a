"""SQLite or PostgreSQL, from asyncio."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, Insert, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError
from tenacity import RetryCallState, retry, retry_if_exception, wait_exponential

from shoal.config import Config, ConfigError
from shoal.kafka.store import PRAGMAS
from shoal_agenda_api.model import tables

logger = logging.getLogger(__name__)

T = TypeVar("T")

READERS = 4
ROWS_AT_ONCE = 200
BUILD_LOCK = 0x53484F414C
READ_SECONDS = 30
"""With its time in the queue. Under overload, reads that nobody waits for would otherwise crowd out the rest."""
_GIVE_UP_ON_SILENCE = {
    "connect_timeout": 5,
    "tcp_user_timeout": 20_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}


class DatabaseUnavailable(Exception):
    """The read model cannot be read just now."""


def _is_passing(error: BaseException) -> bool:
    """SQLite's errors of that kind also include a missing table, which only a restart rebuilds."""
    if isinstance(error, DatabaseError) and error.connection_invalidated:
        return True
    return isinstance(error, OperationalError) and getattr(error.orig, "sqlite_errorname", "") != "SQLITE_ERROR"


def _warn(attempt: RetryCallState) -> None:
    error: Any = attempt.outcome and attempt.outcome.exception()
    logger.warning("waiting for the database: %s", str(error.orig).splitlines()[0])


_until_it_answers = retry(
    retry=retry_if_exception(_is_passing), wait=wait_exponential(multiplier=0.05, max=2), before_sleep=_warn
)


def url_of(config: Config) -> URL:
    if not config.api.database:
        config.data.mkdir(parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(config.data / "api.sqlite"))
    try:
        url = make_url(config.api.database)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    except (ArgumentError, ValueError):
        pass
    raise ConfigError("[api] database must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")


class Database:
    def __init__(self, url: URL) -> None:
        self._is_sqlite = url.drivername == "sqlite"
        self._engine = create_engine(
            url,
            hide_parameters=True,
            pool_size=READERS + 2,
            pool_pre_ping=not self._is_sqlite,
            connect_args={"timeout": 30} if self._is_sqlite else _GIVE_UP_ON_SILENCE,
        )
        event.listen(self._engine, "connect", _tune if self._is_sqlite else _limit_idleness)
        self._readers, self._writer = ThreadPoolExecutor(READERS, "read sql"), ThreadPoolExecutor(1, "write sql")

    async def read(self, query: Callable[..., T], *arguments: Any) -> T:
        """Calls `query(connection, *arguments)`."""

        def run() -> T:
            with self._engine.connect() as connection:
                return query(connection, *arguments)

        try:
            async with asyncio.timeout(READ_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._readers, run)
        except (TimeoutError, DatabaseError) as error:
            if isinstance(error, TimeoutError | OperationalError) or _is_passing(error):
                raise DatabaseUnavailable from None
            raise

    async def write(self, change: Callable[..., T], *arguments: Any) -> T:
        """Calls `change(connection, *arguments)` in a transaction, and again for as long as the database is away."""

        @_until_it_answers
        def run() -> T:
            with self._engine.begin() as connection:
                if self._is_sqlite:  # the driver would begin only at the first change, after what it depends on is read
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                return change(connection, *arguments)

        return await asyncio.get_running_loop().run_in_executor(self._writer, run)

    @asynccontextmanager
    async def building(self, layout_id: str) -> AsyncIterator[None]:
        """Make sure of the tables. Inside the block, no other replica on the same PostgreSQL is building."""
        try:
            lock = await asyncio.to_thread(self._lock)
            await self.write(_create_tables, f"{layout_id}/{tables.FORMAT}")
        except DatabaseError as error:
            cause = str(error.orig).splitlines()[0]
            raise ConfigError(f"cannot use {self._engine.url} ({cause}); if it is damaged, delete it") from None
        with lock:
            yield

    @_until_it_answers
    def _lock(self) -> Connection:
        connection = self._engine.connect()
        if not self._is_sqlite:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute(select(func.pg_advisory_xact_lock(BUILD_LOCK)))
        return connection


def _tune(connection: Any, _: object) -> None:
    connection.executescript(PRAGMAS)


def _limit_idleness(connection: Any, _: object) -> None:
    """A replica that freezes in a transaction holds locks that every other replica's writes wait for."""
    connection.execute("SET idle_in_transaction_session_timeout = '10s'")
    connection.commit()


def _create_tables(connection: Connection, origin: str) -> None:
    tables.origin.create(connection, checkfirst=True)
    is_whole = all(connection.dialect.has_table(connection, name) for name in tables.metadata.tables)
    if not is_whole or connection.scalar(select(tables.origin)) != origin:
        tables.metadata.drop_all(connection)
        tables.metadata.create_all(connection)
        connection.execute(tables.origin.insert(), {"id": origin})


def upsert(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """All rows give the same columns. An existing row keeps its others."""
    if not rows:
        return
    if connection.dialect.name != "sqlite":
        connection.execute(_upsert(postgresql.insert, table, tuple(rows[0])), rows)
        return
    # SQLite's driver gives up the GIL for each row of an executemany, and a busy loop is slow to give it back.
    sql, values_of = _sqlite_upsert(table, tuple(rows[0]))
    one = f"({', '.join('?' * len(rows[0]))})"
    for some in chunks(rows, ROWS_AT_ONCE):
        values = tuple(chain.from_iterable(map(values_of, some)))
        connection.exec_driver_sql(sql.replace(one, ", ".join([one] * len(some))), values)


@cache
def _upsert(insert: Callable[[Table], Any], table: Table, names: tuple[str, ...]) -> Insert:
    statement = insert(table).inline()
    changed = {name: statement.excluded[name] for name in names if not table.c[name].primary_key}
    return cast(Insert, statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changed))


@cache
def _sqlite_upsert(table: Table, names: tuple[str, ...]) -> tuple[str, Callable[[dict[str, Any]], tuple[Any, ...]]]:
    compiled = _upsert(sqlite.insert, table, names).compile(dialect=sqlite.dialect(), column_keys=names)
    return str(compiled), itemgetter(*compiled.positiontup or ())


def chunks(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Runs that are short enough for an IN."""
    return (values[start : start + size] for start in range(0, len(values), size))
