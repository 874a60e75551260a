"""A pod is the only record of its result until Kafka has one."""

import signal

from tests.kubernetes.containers import BUSYBOX
from tests.kubernetes.installation import Namespace, shoal_in
from tests.kubernetes.relay import Relay
from tests.support.kafka import own_broker
from tests.support.submitted import PATIENCE, submit
from tests.support.waiting import eventually

HELD = {"spec": {"schedulerName": "the-test"}}
CONFIG = {
    "handlers": {"held": {"image": BUSYBOX, "command": ["sh", "-c", "echo shoal:result $SHOAL_ATTEMPT"], "pod": HELD}}
}


def test_a_pod_that_ends_while_kafka_is_away_keeps_its_result_for_the_next_launcher(kube):
    with (
        own_broker() as broker,
        Namespace(kube) as namespace,
        Relay(kube) as relay,
        shoal_in(namespace, broker.client, CONFIG, relay) as shoal,
    ):
        agenda = submit(shoal, "held")
        agenda.says("waiting for a node")
        name = namespace.pods()[0]["metadata"]["name"]
        node = kube.call("GET", "/api/v1/nodes")["items"][-1]["metadata"]["name"]

        broker.signal(signal.SIGSTOP)
        try:
            namespace.call("POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})
            eventually(
                lambda: any(b"shoal:result 1" in call.text for call in relay.calls if call.path.endswith("/log")),
                PATIENCE,
            )
            eventually(lambda: namespace.pods()[0]["status"]["phase"] == "Succeeded", PATIENCE)
            shoal.stop("pod-launcher")  # it takes seconds, in which it would remove the pod if it were going to
            assert len(namespace.pods()) == 1
        finally:
            broker.kill()  # with whatever it had been sent and had not read
        broker.start().wait_until_ready()
        shoal.start("pod-launcher")

        assert agenda.output() == 1
        eventually(lambda: not namespace.pods(), PATIENCE)
