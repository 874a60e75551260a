"""A real PostgreSQL for tests, as SQLAlchemy URLs."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from shoal.local.ports import free_ports
from tests.support.kafka import docker_answers
from tests.support.tools import install_on_the_system


@contextmanager
def any_postgres():
    if docker_answers():
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer("postgres:17", driver="psycopg") as container:
            yield container.get_connection_url()
    else:
        with own_postgres() as url:
            yield url


@contextmanager
def own_postgres():
    if not _initdb():
        install_on_the_system("postgresql")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="shoal-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(_initdb()).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        (port,) = free_ports(1)
        run("initdb", "--username=shoal", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-p {port} -k {folder} -h 127.0.0.1")
        try:
            yield f"postgresql+psycopg://shoal@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _initdb():
    return next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb"))


def new_database(server_url):
    from sqlalchemy import NullPool, create_engine

    name = f"test_{secrets.token_hex(4)}"
    engine = create_engine(server_url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return engine.url.set(database=name).render_as_string(hide_password=False)
