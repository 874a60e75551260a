"""Agendas whose results can be checked, for breaking things under."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.waiting import eventually

CONFIG = """
[handlers.step]
command = ["sh", "step.sh"]
[handlers.gated]
command = ["sh", "-c", "while [ -e closed ]; do sleep 0.1; done; . ./step.sh"]
"""
# The process id in the result shows if a step that was recorded is run again.
FILES = {
    "step.sh": """
read -r payload < "$SHOAL_PAYLOAD_FILE"
printf 'shoal:result {"given": %s, "process": %d}\\n' "$payload" $$
"""
}


def agenda(name, second="gated"):
    """Two steps. A gated one waits while the file `closed` is beside the config."""
    first = {"name": "first", "type": "step", "payload": {"name": name}}
    then = {"name": "second", "type": second, "payload": {"before": "@<first.out>"}}
    return {"id": name, "customerId": "acme", "operations": [first, then]}


def answered(call, *arguments, **options):
    """The first reply that is not an outage."""

    def attempt():
        reply = call(*arguments, **options)
        return reply.status_code != 503 and reply

    reply = eventually(attempt, 120, ignoring=httpx.TransportError)
    assert reply.is_success, reply.text
    return reply.json()


def submit(shoal, names, second="gated"):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: answered(shoal.http.post, "/agenda", json=agenda(name, second)), names))


def results(shoal, name, wait=0):
    """Its progress, and the outputs that it has so far."""
    (progress,) = answered(shoal.http.get, f"/progress/agenda/{name}?wait={wait}")["all"]
    done = [each for each in progress["operationProgress"] if each["state"] == "succeeded"]
    return progress, {each["operation"]: json.loads(each["resultPayload"]) for each in done}


def checked_outputs(shoal, name):
    """Waits for the agenda's end."""
    progress, outputs = results(shoal, name, wait=90)
    assert progress["state"] == "succeeded", progress
    assert outputs["first"]["given"] == {"name": name}
    assert outputs["second"]["given"] == {"before": outputs["first"]}
    return outputs
