"""A real Apache Kafka on loopback, with fsync on and a password."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shoal.config import ConfigError
from shoal.local.jars import cache_folder, class_path
from shoal.local.java import find_java
from shoal.local.ports import LOOPBACK

_JAVA_OPTIONS = (
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
)
_SETTINGS = {
    "process.roles": "broker,controller",
    "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "inter.broker.listener.name": "CLIENT",
    "controller.listener.names": "CONTROLLER",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.mechanism.controller.protocol": "PLAIN",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    # With no replica, only fsync keeps an acknowledged write through a power cut.
    "log.flush.interval.messages": 1,
    # After a crash the broker waits out its own old session.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 1200,
    "group.coordinator.threads": 1,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "metadata.max.idle.interval.ms": 0,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}


@dataclass(frozen=True)
class Broker:
    folder: Path
    port: int
    controller_port: int
    password: str
    heap_megabytes: int = 1024
    node_id: int = 1
    cluster_id: str = field(default_factory=lambda: _new_id())
    settings: Mapping[str, object] = field(default_factory=dict)
    """Over the defaults. Several brokers make a cluster by sharing `cluster_id` and controller.quorum.voters."""

    @property
    def client(self) -> dict[str, str]:
        """A librdkafka configuration."""
        return {
            "bootstrap.servers": f"{LOOPBACK}:{self.port}",
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "shoal",
            "sasl.password": self.password,
        }

    def prepare(self) -> list[str]:
        """Make its folder ready, and give the command that runs it."""
        if "," in str(self.folder):  # Kafka would take it for a list of folders
            raise ConfigError(f"Kafka cannot keep its data in {self.folder}; give a --data with no comma in it")
        java, archive = java_command(), class_archive()
        if archive.exists() and archive.stat().st_size:
            java.append(f"-XX:SharedArchiveFile={archive}")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        file = _write_properties(self.folder / "server.properties", self._properties())
        if not (logs := self.folder / "logs").exists():
            # Kafka's tool takes a second to format a folder, and only this file differs from one to the next.
            draft = shutil.copytree(self._blank_folder(), self.folder / "logs.new", dirs_exist_ok=True)
            meta = {"version": 1, "node.id": self.node_id, "cluster.id": self.cluster_id, "directory.id": _new_id()}
            _write_properties(draft / "meta.properties", meta)
            for path in draft.rglob("*"):
                _sync(path)
            draft.rename(logs)
        return [*java, f"-Xmx{self.heap_megabytes}m", "-Xms160m", "-Xmn96m", "kafka.Kafka", str(file)]

    def _blank_folder(self) -> Path:
        if not (blank := cache_folder() / "blank").exists():
            with tempfile.TemporaryDirectory(dir=cache_folder()) as name:
                logs = Path(name, "logs")
                file = _write_properties(Path(name, "server.properties"), self._properties() | {"log.dirs": logs})
                command = [*java_command(), "kafka.tools.StorageTool", "format", "-t", _new_id(), "-c", str(file)]
                if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                    said = (done.stderr or done.stdout).strip().partition("\n")[0]
                    raise ConfigError(f"{command[0]} cannot run Kafka ({said}); set JAVA_HOME to another Java")
                with suppress(OSError):  # another process was quicker
                    logs.rename(blank)
        return blank

    def _properties(self) -> dict[str, object]:
        login = (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'username="shoal" password="{self.password}" user_shoal="{self.password}";'
        )
        return {
            **_SETTINGS,
            "node.id": self.node_id,
            "log.dirs": self.folder / "logs",
            "listeners": f"CLIENT://{LOOPBACK}:{self.port},CONTROLLER://{LOOPBACK}:{self.controller_port}",
            "controller.quorum.voters": f"{self.node_id}@{LOOPBACK}:{self.controller_port}",
            "listener.name.client.plain.sasl.jaas.config": login,
            "listener.name.controller.plain.sasl.jaas.config": login,
            **self.settings,
        }


def java_command() -> list[str]:
    return [str(find_java().path), *_JAVA_OPTIONS, "-cp", class_path()]


def class_archive() -> Path:
    """Where the archive of loaded classes belongs. One is good only for the very Java and jars that made it."""
    java = find_java()
    files = [(file, os.stat(file).st_mtime_ns) for file in (str(java.path), *class_path().split(os.pathsep))]
    return cache_folder() / f"classes-{hashlib.sha256(repr((java.version, files)).encode()).hexdigest()[:16]}.jsa"


def _new_id() -> str:
    # The first byte keeps it from starting with a dash, which Kafka would take for an option.
    return base64.urlsafe_b64encode(b"S" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


def _write_properties(file: Path, properties: Mapping[str, object]) -> Path:
    file.touch(0o600)
    # Java reads the file as Latin-1, with the same escapes as JSON.
    file.write_text("".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in properties.items()))
    return file


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
