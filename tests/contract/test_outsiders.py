"""The topics are a public contract: anyone with a Kafka client can submit, follow and serve."""

import json

from tests.contract.outsider import Outsider, Runner
from tests.support import load

ITEMS = list(range(30))
AGENDA = {
    "customerId": "acme",
    "operations": [
        {"name": "double", "type": "double", "payload": {"n": "@<item>"}, "params": {"forEach": ITEMS}},
        {"name": "gather", "type": "step", "payload": {"all": "@<double.out>"}},
    ],
}


def test_an_outside_client_and_two_outside_runners_work_beside_the_launcher(start_shoal):
    shoal = start_shoal(load.CONFIG + "[kafka]\npartitions = 3", ["scheduler", "pod-launcher"], load.FILES)
    outsider = Outsider(shoal.connection["kafka"], shoal.connection["prefix"])
    runners = [Runner(outsider, "double", lambda payload: 2 * payload["n"]) for _ in range(2)]
    for runner in runners:
        runner.tell_all("RunnerAlive", service="external", types=[{"type": "double"}], window=2)
        runner.start()
    outsider.submit("from-outside", json.dumps(AGENDA), "request-1")
    answers, operations = [], {}
    for kind, event in filter(None, outsider.read("events", "Events", range(outsider.partitions))):
        if kind == "shoal.Answer":
            answers.append((event["request_id"], event["status"]))
        elif kind == "shoal.OperationChanged":
            operations[event["name"]] = event
        elif kind == "shoal.AgendaChanged" and event["completed_ms"]:
            break
    for runner in runners:
        runner.stopping.set()
        runner.join()
    assert (event["state"], answers) == ("succeeded", [("request-1", 201)])
    assert json.loads(operations["gather"]["output_json"])["given"] == {"all": [2 * item for item in ITEMS]}
    assert {operations[f"double[{item}]"]["runner"] for item in ITEMS} == {runner.id for runner in runners}
