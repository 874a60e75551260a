"""A real Apache Kafka on loopback, with fsync on and a password."""

import base64
import subprocess
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shoal.config import ConfigError
from shoal.local.jars import class_path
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
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 500,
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
        java = [str(find_java().path), *_JAVA_OPTIONS, f"-Xmx{self.heap_megabytes}m", "-Xms64m", "-cp", class_path()]
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        file = self.folder / "server.properties"
        file.touch(0o600)
        file.write_text("".join(f"{key}={_escaped(value)}\n" for key, value in self._properties().items()))
        if not (self.folder / "logs" / "meta.properties").exists():
            command = [*java, "kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(file)]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise ConfigError(f"cannot format {self.folder}: {done.stderr.strip().splitlines()[0]}")
        return [*java, "kafka.Kafka", str(file)]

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


def _new_id() -> str:
    # The first byte keeps it from starting with a dash, which Kafka would take for an option.
    return base64.urlsafe_b64encode(b"S" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


def _escaped(value: object) -> str:
    return str(value)
