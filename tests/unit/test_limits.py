"""The limits of docs/limits.md that need no running system, each tried at its value, just past it and far above it."""

import asyncio
import base64
import json
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from shoal import ShoalError, Worker
from shoal.authoring.documents import read_document
from shoal.config.api import ApiConfig
from shoal.config.hatchery import HatcheryConfig
from shoal.config.launcher import PopConfig
from shoal.config.oarfish import WebhooksConfig
from shoal.domain.access import OPERATOR
from shoal.domain.problems import Refusal
from shoal.domain.secrets import redact
from shoal.domain.settings import MIB, Limits
from shoal.guarded_http import CallRefused
from shoal.stubs import scynet_pb2
from shoal.stubs.streams_pb2 import SubscribeRequest
from shoal.web import requests
from shoal_agenda_api.caps import Account, TooMuch
from shoal_agenda_api.http import call
from shoal_hatchery.calls.subscribing import _terms
from shoal_hatchery.checks import checked_egg
from shoal_oarfish.lanes import Lanes
from shoal_pod_launcher.http.call import read_call
from shoal_pod_launcher.pods.pop import secret_variables
from shoal_pod_launcher.pods.sizes import Unlaunchable
from tests.unit.hatchery.test_deliveries import Log
from tests.unit.oarfish.test_intake import Rig, signed
from tests.unit.scheduler.stage import Stage, group, op


def reason(*operations, output=None, limits=None):
    """Why the agenda was refused or failed. Empty if it succeeded."""
    stage = Stage(limits=limits, restores=False)
    if problems := stage.submit(*operations).problems:
        return problems[0].text
    while stage.running:
        stage.succeed(min(stage.running), output)
    assert stage.status().state in ("succeeded", "failed")
    return stage.status().reason


def children(depth):
    operation = op("last")
    for _ in range(depth):
        operation = op("post", {"postData": {"operations": [operation]}, "wait": True}, type="agendaPost")
    stage = Stage(limits=Limits(nesting=200), restores=False)
    stage.submit(operation)
    for name in stage.running:
        stage.succeed(name)
    return stage.status().reason


def generator_within(depth):
    """The agenda's own list is the first level."""
    operation = op("add", {"operations": [op("added")]}, type="updateAgenda")
    for _ in range(depth - 1):
        operation = group("g", operation)
    return reason(operation, limits=Limits(nesting=200))


def added_params(size):
    return reason(op("add", {"operations": [], "params": {"p": "x" * (size - len('{"p":""}'))}}, type="updateAgenda"))


def read_by_params(mebibytes):
    return reason(op("big"), op("a", when={"all": ["@<big.out>"] * mebibytes}), output="x" * (MIB - 100))


def held(size):
    """Of two payloads and two outputs."""
    return reason(op("a"), op("b"), output="x" * (size // 2 - len('{}""')), limits=Limits(agenda_bytes=10_000))


def count_in_catalog(count):
    return "".join(each.text for each in Stage(restores=False).put("limit", "work", maximumRunning=count).problems)


# What happens at a size; the limit, the next size, one far above, and what is said of those two.
SCHEDULED = {
    "child agendas": (children, 20, 21, 35, "at most 20 deep"),
    "a generator's depth": (generator_within, 50, 51, 90, "at most 50 groups"),
    "added params": (added_params, 65_536, 65_537, 2 * MIB, "65536 bytes"),
    "what params read": (read_by_params, 16, 17, 10_000, "16777216 bytes"),
    "what an agenda holds": (held, 10_000, 10_002, 4 * MIB, "limits.agenda_bytes"),
    "a count in params": (lambda n: reason(op("a", maximumAttempts=n)), 10**9, 10**9 + 1, 10**18, "1000000000"),
    "a count in the catalog": (count_in_catalog, 10**9, 10**9 + 1, 10**18, "1000000000"),
    "a profile": (lambda n: reason(op("a", profile="x" * n)), 256, 257, MIB, "a profile is a name"),
    "an item's name": (lambda n: reason(op("a", forEach=[0], **{"as": "x" * n})), 100, 101, MIB, "a name of letters"),
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_in_the_scheduler(name):
    outcome, limit, just_past, far_above, saying = SCHEDULED[name]
    assert outcome(limit) == ""
    assert saying in outcome(just_past)
    assert saying in outcome(far_above)


def http_call(seconds):
    read_call(json.dumps({"url": "https://receiver.example", "timeoutSeconds": seconds}), "key")


def pop_payload(kilobytes):
    """Noise, which is as long again once it is compressed and in base64, and 1% more."""
    secret_variables(PopConfig(), base64.b64encode(random.Random(0).randbytes(kilobytes * 750)).decode(), "")


def egg(inputs, length=1):
    checked_egg(scynet_pb2.Agent(uuid="a", componentType="b", inputs=["x" * length] * inputs), 4_000_000)


def terms(buffer_size=0, acknowledge_seconds=0):
    request = SubscribeRequest(subscription={"bufferSize": buffer_size}, acknowledge_seconds=acknowledge_seconds)
    return _terms(request, HatcheryConfig())


CHECKED = {
    "an http time-out": (http_call, 86_400, 86_401, 10**18, CallRefused, "86400"),
    "a POP payload": (pop_payload, 1770, 1800, 8000, Unlaunchable, "1800000"),
    "a worker": (lambda n: Worker(concurrency=n)._concurrency(), 100_000, 100_001, 10**18, ShoalError, "100,000"),
    "inputs": (egg, 1000, 1001, 500_000, Refusal, "1000 entries"),
    "the text of inputs": (lambda n: egg(8, n // 8), 65_536, 65_544, 8 * MIB, Refusal, "65536 characters"),
    "a deadline": (lambda n: terms(acknowledge_seconds=n), 86_400, 86_401, 10**18, Refusal, "86400"),
}


@pytest.mark.parametrize("name", CHECKED)
def test_at_the_edge_of_a_service(name):
    attempt, limit, just_past, far_above, error, saying = CHECKED[name]
    attempt(limit)
    for size in (just_past, far_above):
        with pytest.raises(error, match=saying):
            attempt(size)


def test_a_file(tmp_path):
    (file := tmp_path / "a.json").write_text("[1]".ljust(32 * MIB))
    assert read_document(file) == [1]
    for size in (32 * MIB + 1, 1 << 36):
        with file.open("r+") as stream:
            stream.truncate(size)  # sparse
        with pytest.raises(ShoalError, match="33554432 bytes"):
            read_document(file)


def test_the_tenth_lost_attempt_fails_its_operation():
    stage = Stage(restores=False)
    stage.submit(op("a"), maximumAttempts=1)
    for _ in range(10):
        stage.wait(40)
        stage.fail("a", retry="lost")
    stage.wait(40)
    assert (stage.running, "10 attempts were lost (scheduler.maximum_lost_attempts)" in stage.status().reason) == (
        set(),
        True,
    )


def test_the_last_hundred_attempts_are_kept():
    stage = Stage(restores=False)
    stage.submit(op("a", retryDelaySeconds=0), maximumAttempts=250)
    for last in range(1, 251):
        stage.fail("a")
        kept = [each.attempt for each in stage.operation("a").details.attempts]
        assert kept == list(range(1, last + 1))[-100:]


@pytest.mark.parametrize(("size", "is_shown"), [(65_536, True), (65_537, False), (4 * MIB, False)])
def test_a_long_payload_is_run_but_not_shown(size, is_shown):
    stage = Stage(restores=False)
    stage.submit(op("source"), op("a", "@<source.out>"))
    stage.succeed("source", "x" * (size - 2))
    assert len(stage.succeed("a").payload_json) == size
    assert len(stage.operation("a").input_json) == (size if is_shown else 0)


@pytest.mark.parametrize(("wait", "seconds"), [(3599, 3599), (3601, 3600), (10**18, 3600), ("inf", 3600)])
def test_a_wait_ends_within_an_hour(wait, seconds, monkeypatch):
    monkeypatch.setattr(call, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    request = Request({"type": "http", "shoal.is_pop": False, "query_string": f"wait={wait}".encode()})
    waiting = call.Call(request, SimpleNamespace(stopping=asyncio.Event()), OPERATOR, None)
    clock.monotonic = lambda: seconds - 0.1
    assert waiting.may_wait
    clock.monotonic = lambda: seconds
    assert not waiting.may_wait


async def test_a_body_that_trickles_without_end_is_given_up(monkeypatch):
    monkeypatch.setattr(requests, "BODY_SECONDS", 0.05)

    async def trickle():
        return await asyncio.sleep(0.01, {"type": "http.request", "body": b" ", "more_body": True})

    with pytest.raises(Refusal) as refusal:
        await requests.read_body(Request({"type": "http", "headers": []}, trickle), MIB)
    assert refusal.value.status == 408


@pytest.mark.parametrize(("offered", "least", "most"), [(9_999, 9_999, 9_999), (100_000, 19_990, 20_000)])
def test_submissions_in_one_second(offered, least, most):
    """A customer who has been idle has one second's worth in hand, besides what the second brings."""
    account, taken = Account(0), 0
    for number in range(offered):
        with suppress(TooMuch):
            account.check_rate(ApiConfig().maximum_submissions_per_second, number / offered)
            account.spend()
            taken += 1
    assert least <= taken <= most


@pytest.mark.parametrize(
    ("receivers", "each", "at_once"),
    [(1, 64, 64), (1, 65, 64), (1, 20_000, 64), (512, 1, 512), (513, 1, 512), (20_000, 1, 512)],
)
def test_webhooks_past_a_cap_queue_and_all_go_out(receivers, each, at_once):
    config, started = WebhooksConfig(), []
    lanes = Lanes(config.maximum_per_receiver, config.maximum_at_once, lambda receiver, _: started.append(receiver))
    for receiver in [*range(receivers)] * each:
        lanes.add(receiver, None)
    assert len(started) == at_once
    for finished, receiver in enumerate(started):  # which grows meanwhile
        assert len(started) - finished <= at_once
        lanes.finished(receiver)
    assert len(started) == receivers * each


async def test_the_age_of_a_signed_message():
    await (rig := Rig()).take(signed(Timestamp="2026-12-18T00:00:00Z"))
    assert len(rig.stored) == 1
    for sent in ("2026-12-17T23:59:59Z", "1970-01-01T00:00:00Z"):
        assert "14 days" in str(await Rig().refusal(signed(Timestamp=sent)))


@pytest.mark.parametrize("count", [200, 201, 20_000])
def test_every_secret_is_hidden_whole_and_200_inside_text(count):
    secrets = dict.fromkeys(f"sesame-{number:05}" for number in range(count))
    assert set(redact([*secrets], secrets)) == {"***"}
    assert redact(" ".join(secrets), secrets).split()[:200] == ["***"] * 200


def test_a_subscriptions_buffer():
    assert [terms(size).buffer_size for size in (100_000, 100_001, 2**31 - 1)] == [100_000] * 3
    log = Log([0] * 1000, size=MIB)
    out = [order for _ in range(1000) for order in log.take()]
    assert 128 <= len(out) <= 131
    log.ack(*out)
    assert log.take()
