import json
import secrets
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from tests.support.workers import running_worker

TELL = """printf 'shoal:result {"traceparent": "%s"}\\n' "$TRACEPARENT"; [ "$SHOAL_ATTEMPT" = 2 ]"""
"""Fails the first time."""
COLD = {"name": "cold", "type": "cold", "params": {"retryDelaySeconds": 0}}


@pytest.fixture(scope="module")
def receiver():
    """Takes both the spans and the callbacks."""
    with Receiver() as listening:
        yield listening


@pytest.fixture(scope="module")
def traced(start_module_shoal, receiver):
    return start_module_shoal(
        {
            "telemetry": {"otlp_endpoint": receiver.url, "otlp_headers": {"x-key": "open"}},
            "handlers": {"cold": {"command": ["sh", "-c", TELL]}},
            "webhooks": {"allow": ["127.0.0.0/8"]},
        }
    )


def spans_of(receiver, trace_id):
    """By id, as (service, span)."""
    found = {}
    for call in receiver.calls_to("/v1/traces"):
        for batch in ExportTraceServiceRequest.FromString(call.body).resource_spans:
            (service,) = (each.value.string_value for each in batch.resource.attributes if each.key == "service.name")
            spans = (span for scope in batch.scope_spans for span in scope.spans if span.trace_id.hex() == trace_id)
            found |= {span.span_id.hex(): (service, span) for span in spans}
    return found


def run(system, receiver, operations, traceparent=None):
    """Gives the traceparent that each operation and the callback saw."""
    path = f"/{secrets.token_hex(4)}"
    agenda = {"customerId": "acme", "operations": operations, "params": {"callbackUrl": receiver.url + path}}
    reply = system.http.post(
        "/agenda?wait=90", json=agenda, headers={"traceparent": traceparent} if traceparent else {}
    )
    outputs = {it["operation"]: json.loads(it["resultPayload"]) for it in reply.json()["progress"]["operationProgress"]}
    seen = {name: output.get("traceparent") for name, output in outputs.items()}
    return seen | {"callback": receiver.wait_for(path)[0].headers["traceparent"]}


def test_the_post_each_attempt_and_the_webhook_are_one_trace(traced, receiver):
    trace_id, caller_id = secrets.token_hex(16), secrets.token_hex(8)
    with running_worker(traced, "tests.e2e.monitoring.traced_worker:worker"):
        seen = run(traced, receiver, [COLD, {"name": "warm", "type": "warm"}], f"00-{trace_id}-{caller_id}-01")
    eventually(lambda: len(spans_of(receiver, trace_id)) == 5)
    spans = spans_of(receiver, trace_id)

    names = {span_id: span.name for span_id, (_, span) in spans.items()} | {caller_id: "the caller"}
    shape = [
        (service, span.name, names[span.parent_span_id.hex()], span.status.code == Status.STATUS_CODE_ERROR)
        for service, span in spans.values()
    ]
    assert sorted(shape) == [
        ("agenda-api", "submit", "the caller", False),
        ("hatchery", "attempt warm", "submit", False),
        ("oarfish", "webhook", "submit", False),
        ("pod-launcher", "attempt cold", "submit", False),
        ("pod-launcher", "attempt cold", "submit", True),
    ]
    inside = {who: (parent.split("-")[1], names[parent.split("-")[2]]) for who, parent in seen.items()}
    assert inside == {
        "cold": (trace_id, "attempt cold"),
        "warm": (trace_id, "attempt warm"),
        "callback": (trace_id, "webhook"),
    }
    assert receiver.calls_to("/v1/traces")[0].headers["x-key"] == "open"


def test_a_trace_is_begun_for_a_post_without_one_and_an_unsampled_one_is_not_recorded(traced, receiver):
    unsampled = secrets.token_hex(16)
    assert run(traced, receiver, [COLD], f"00-{unsampled}-{secrets.token_hex(8)}-00")["cold"].split("-")[1] == unsampled
    trace_id = run(traced, receiver, [COLD])["cold"].split("-")[1]
    eventually(lambda: len(spans_of(receiver, trace_id)) == 4)
    assert spans_of(receiver, unsampled) == {}


def test_without_an_endpoint_the_header_is_passed_on_as_it_came(shoal, receiver):
    traceparent = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
    assert run(shoal, receiver, [{"name": "a", "type": "echo"}], traceparent)["callback"] == traceparent


def test_without_an_endpoint_the_sdk_is_not_loaded():
    program = """
import sys
import shoal_agenda_api.main, shoal_hatchery.main, shoal_oarfish.main, shoal_pod_launcher.main, shoal_scheduler.main
from shoal.config.telemetry import TelemetryConfig
from shoal.telemetry.tracing import tracer
tracer.start("test", TelemetryConfig())
print([name for name in sys.modules if name.startswith(("opentelemetry.sdk", "opentelemetry.exporter"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
