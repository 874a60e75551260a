"""Checks of an installation. Each says what it found and, if that is wrong, how to fix it. None changes anything."""

import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from confluent_kafka import KafkaException
from msgspec import DecodeError, Struct
from msgspec.json import decode
from msgspec.structs import replace

from shoal.client.client import Client
from shoal.client.replies import Replica
from shoal.config import ConfigError, load_config
from shoal.connection import CONNECTION_FILE, ShoalError
from shoal.kafka.cluster import Cluster
from shoal.local.java import find_java
from shoal.local.services import SERVICES

REACH_SECONDS = 3
LOW_DISK_BYTES = 1 << 30
LOOKED_AT = 200
"""How many of the newest live agendas, and of the waiting operations in each."""


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "problem", "skipped"]
    text: str
    fix: str = ""


class _Running(Struct):
    kafka: dict[str, Any] = {}
    prefix: str = ""
    config: str | None = None
    pids: dict[str, int] = {}


class Skipped(Exception):
    """The check does not apply, or needs something that another check found wanting."""


class Doctor:
    """A check gives what it found, or raises an error that reads "cause; fix"."""

    def __init__(self, file: Path | None, data: Path | None) -> None:
        """What is not given is taken from the `shoal up` that runs in the data folder, if one does."""
        self._data, folder = data, data or load_config(file).data
        try:
            running = decode((folder / CONNECTION_FILE).read_bytes(), type=_Running)
        except (OSError, DecodeError):  # the check of the services tells of it
            running = _Running()
        config = load_config(file or (Path(running.config) if running.config else None))
        client = running.kafka or config.kafka.client
        self._has_own_broker = "kafka" in running.pids or "bootstrap.servers" not in client
        kafka = replace(config.kafka, client=client, prefix=running.prefix or config.kafka.prefix)
        self._config = replace(config, data=folder, kafka=kafka)
        self._cluster: Cluster | None = None
        self._replicas: list[Replica] | None = None

    def examine(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], str]] = {
            "java": self._java,
            "disk": self._disk,
            "kafka": self._kafka,
            "topics": self._topics,
            "database": self._database,
            "handlers": self._handlers,
            "kubernetes": self._kubernetes,
            "services": self._services,
            "operation types": self._operation_types,
            "dead letters": self._dead_letters,
        }
        for name, check in checks.items():
            try:
                yield Finding(name, "ok", check())
            except Skipped as reason:
                yield Finding(name, "skipped", str(reason))
            except (ConfigError, ShoalError) as error:
                cause, _, fix = str(error).rpartition("; ")
                yield Finding(name, "problem", cause or fix, fix if cause else "")

    def _java(self) -> str:
        if not self._has_own_broker:
            raise Skipped("only the local broker needs it")
        java = find_java()
        return f"{java.version} at {java.path}"

    def _disk(self) -> str:
        data = self._config.data.resolve()
        free = shutil.disk_usage(next(path for path in (data, *data.parents) if path.exists())).free
        if free < LOW_DISK_BYTES:
            raise ConfigError(f"{free >> 20} MiB are free for {data}; free some space, or delete old agendas")
        return f"{free >> 30} GiB are free for {data}"

    def _kafka(self) -> str:
        if "bootstrap.servers" not in self._config.kafka.client:
            raise ConfigError("no broker is running or set; run `shoal up`, or give --data or --config")
        cluster = Cluster(self._config.kafka)
        brokers = len(cluster.reach(REACH_SECONDS)[1].brokers)
        self._cluster = cluster
        return f"{brokers} broker{'s' * (brokers != 1)} at {cluster.address}"

    def _topics(self) -> str:
        if self._cluster is None:
            raise Skipped("Kafka does not answer")
        try:
            self._cluster.inspect()
        except KafkaException as error:
            raise ConfigError(f"{error.args[0].str()}; let this user read and describe Shoal's topics") from None
        return f"{self._config.kafka.prefix}.* are as they should be, with partitions = {self._cluster.partitions}"

    def _database(self) -> str:
        scheme, _, rest = self._config.api.database.partition("://")
        if scheme.startswith("postgres"):
            import psycopg

            try:
                with psycopg.connect(f"postgresql://{rest}", connect_timeout=REACH_SECONDS) as connection:
                    return f"PostgreSQL {connection.info.parameter_status('server_version')}"
            except psycopg.Error as error:
                # Any other error may quote the URL, password and all.
                cause = str(error).splitlines()[0] if isinstance(error, psycopg.OperationalError) else "a bad URL"
                raise ConfigError(f"PostgreSQL: {cause}; check that it runs, and [api] database") from None
        file = (Path(rest[1:]) if rest else self._config.data / "api.sqlite").resolve()
        if not file.exists():
            raise Skipped(f"the API has not made {file} yet")
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            verdict = str(error)
        if verdict != "ok":
            raise ConfigError(f"{file} is damaged ({verdict}); stop the API and delete it, to rebuild it from Kafka")
        return f"SQLite in {file}"

    def _handlers(self) -> str:
        local = {name: handler for name, handler in self._config.handlers.items() if not handler.image}
        if not local:
            raise Skipped("none runs as a local process")
        missing = []
        for name, handler in local.items():
            program = handler.command[0]
            place = str(self._config.folder / program) if "/" in program else program
            if not shutil.which(place, path=handler.environment.get("PATH")):
                missing.append(f"{program!r} of [handlers.{name}]")
        if missing:
            raise ConfigError(f"cannot run {', '.join(missing)}; install it, make it executable, or mend `command`")
        return f"found the programs of {', '.join(local)}"

    def _kubernetes(self) -> str:
        if not any(handler.image for handler in self._config.handlers.values()):
            raise Skipped("no handler has an image")
        from shoal.local.kubernetes_check import check_cluster

        return check_cluster(self._config, REACH_SECONDS)

    @cached_property
    def _api(self) -> Client:
        return Client(data=self._data, patience_seconds=0)

    def _services(self) -> str:
        self._replicas = [replica for replica in self._api.status() if replica.alive]
        ready = Counter(replica.service for replica in self._replicas if replica.ready)
        if missing := [service for service in SERVICES if not ready[service]]:
            raise ConfigError(f"no replica of {', '.join(missing)} is ready; start one, or read its log")
        return ", ".join(f"{ready[service]} {service}" for service in SERVICES)

    def _operation_types(self) -> str:
        if self._replicas is None:
            raise Skipped("the API does not answer")
        unserved = Counter(
            operation.type
            for agenda in self._api.agendas(states=["waiting", "running"], limit=LOOKED_AT)
            for operation in self._api.operations(agenda.id, states=["waiting"], limit=LOOKED_AT)
            if re.search(r"^waiting for a runner.*: nothing serves", operation.reason)
        )
        if unserved:
            types = ", ".join(f"{name!r} ({count} waiting)" for name, count in unserved.most_common())
            fix = f"add [handlers.{unserved.most_common()[0][0]}] to the config and restart, or start a worker for it"
            raise ConfigError(f"nothing serves {types}; {fix}")
        return "no operation waits for a type that nothing serves"

    def _dead_letters(self) -> str:
        if self._replicas is None:
            raise Skipped("the API does not answer")
        if parked := sum(1 for _ in self._api.dead_letters.find(limit=LOOKED_AT)):
            return f"{parked}{' or more' * (parked == LOOKED_AT)} parked: `shoal dead-letters` says why"
        return "none"
