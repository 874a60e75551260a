"""Three brokers that make one cluster. Clients reach them through the network's relays."""

import os
import socket
from dataclasses import replace

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from shoal.local.broker import Broker
from shoal.local.ports import LOOPBACK, free_ports
from shoal.local.training import train_once
from tests.support.kafka import BrokerProcess
from tests.support.waiting import eventually

NODES = range(3)
REPLICATED = {
    "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,BROKER:PLAINTEXT",
    "inter.broker.listener.name": "BROKER",
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "log.flush.interval.messages": 2**63 - 1,  # as in production, copies take the place of fsync
    "broker.session.timeout.ms": 6000,
    "replica.lag.time.max.ms": 10_000,
    "leader.imbalance.check.interval.seconds": 20,
}


class Brokers:
    def __init__(self, folder, network, password):
        train_once()
        ports = iter(free_ports(4 * len(NODES)))
        relayed, client, controller, internal = ([next(ports) for _ in NODES] for _ in range(4))
        self._ports = client
        first, self.processes = Broker(folder, 0, 0, password, heap_megabytes=512), []
        for n in NODES:
            own = f"CONTROLLER://{LOOPBACK}:{controller[n]},BROKER://{LOOPBACK}:{internal[n]}"
            settings = REPLICATED | {
                "controller.quorum.voters": ",".join(f"{each}@{LOOPBACK}:{controller[each]}" for each in NODES),
                "listeners": f"CLIENT://{LOOPBACK}:{client[n]},{own}",
                "advertised.listeners": f"CLIENT://{LOOPBACK}:{relayed[n]},{own}",
            }
            process = BrokerProcess(replace(first, folder=folder / f"kafka-{n}", node_id=n, settings=settings))
            # A broker that is killed every minute never earns back what the optimising compiler costs.
            process.environment = os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
            self.processes.append(process)
            network.relay(relayed[n], client[n])
        self.client = first.client | {"bootstrap.servers": ",".join(f"{LOOPBACK}:{port}" for port in relayed)}

    def __enter__(self):
        for process in self.processes:
            process.start()
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    def wait_until_whole(self):
        """Every broker has every record, so the cluster can lose one again."""
        admin = AdminClient(self.client | {"log_level": 0, "reconnect.backoff.max.ms": 250})

        def is_whole():
            for port in self._ports:  # the others take seconds to notice that one has died
                socket.create_connection((LOOPBACK, port), 3).close()
            found = admin.list_topics(timeout=3)
            copies = [len(each.isrs) for topic in found.topics.values() for each in topic.partitions.values()]
            return {len(found.brokers), *copies} == {len(NODES)}

        eventually(is_whole, 300, every=0.5, ignoring=(KafkaException, OSError))
