"""Nearly half of the broker's start is spent loading classes. One practice run lets Java archive them for all later."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from shoal.local.broker import Broker, class_archive, java_command
from shoal.local.children import Lifeline
from shoal.local.jars import cache_folder
from shoal.local.ports import free_ports

PATIENCE_SECONDS = 60


def train_once() -> None:
    """Where it fails, the archive is left empty: the broker is only slower without one, and tells its own faults."""
    if (archive := class_archive()).exists():
        return
    print("Preparing the broker for quick starts. This is done once.", file=sys.stderr, flush=True)
    with suppress(OSError), tempfile.TemporaryDirectory(dir=cache_folder()) as name, closing(Lifeline()) as lifeline:
        classes, draft = Path(name, "classes"), Path(name, "archive")
        port, controller_port = free_ports(2)
        broker = Broker(Path(name), port, controller_port, secrets.token_hex(16))
        java, *rest = broker.prepare()

        def start(*command: str, **variables: str) -> subprocess.Popen[bytes]:
            quiet = subprocess.DEVNULL
            return subprocess.Popen(
                command,
                env=os.environ | variables,
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                process_group=lifeline.group,
            )

        process = start(java, f"-XX:DumpLoadedClassList={classes}", *rest)
        # In a process of its own, so that it can be given up on, and its clients take none of our memory.
        practice = start(sys.executable, "-P", "-m", __name__, PRACTICE_BROKER=json.dumps(broker.client))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while practice.poll() is None and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        for each in (practice, process):
            each.kill()
            each.wait()
        options = ("-Xshare:dump", f"-XX:SharedClassListFile={classes}", f"-XX:SharedArchiveFile={draft}")
        if start(*java_command(), *options).wait() == 0:
            draft.replace(archive)
        else:
            archive.touch()


def _practise(client: dict[str, Any]) -> None:
    """Ask of the broker what the services do when they start."""
    from shoal.config.kafka import KafkaConfig
    from shoal.kafka.cluster import Cluster
    from shoal.messages.topics import STATUS

    cluster = Cluster.connect(KafkaConfig(client=client))
    producer, consumer = cluster.producer(transactional_id="practice"), cluster.consumer(group_protocol="classic")
    consumer.subscribe([cluster.name(STATUS)])
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(cluster.name(STATUS), b"practice")
    producer.commit_transaction()
    consumer.poll()


if __name__ == "__main__":
    _practise(json.loads(os.environ["PRACTICE_BROKER"]))
