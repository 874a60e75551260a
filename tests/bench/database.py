"""PostgreSQL as the read model of a system under test."""

import psutil
from sqlalchemy import NullPool, create_engine, func, select

from shoal_agenda_api.model import tables


def server_pid(url: str) -> int:
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return psutil.Process(connection.scalar(select(func.pg_backend_pid()))).ppid()


def table_sizes(url: str) -> dict[str, tuple[int, int]]:
    """Each table's rows, and its bytes on disk with its indexes."""
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return {
            name: connection.execute(select(func.count(), func.pg_total_relation_size(name)).select_from(table)).one()
            for name, table in tables.metadata.tables.items()
        }
