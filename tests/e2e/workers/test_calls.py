"""Who may be a worker, and what a worker in another language meets."""

import grpc
import pytest

from shoal import ShoalError, Worker
from shoal.channel import bearer, open_channel
from shoal.stubs.workers_pb2 import Hello, Progress, Reports, Result, ServedType
from shoal.stubs.workers_pb2_grpc import WorkersStub
from tests.e2e.workers import functions


def hello(*types, **fields):
    return Reports(hello=Hello(types=[ServedType(type=each) for each in types]), **fields)


@pytest.fixture
async def stub(system):
    async with open_channel(system.connection["hatchery"]) as channel:
        yield WorkersStub(channel)


@pytest.mark.parametrize(
    ("grant", "complaint"),
    [
        (None, "token is unknown"),
        ({"customer_ids": ["acme"]}, "may not serve 'resize'"),
        ({"operation_types": ["encode"]}, "may not serve 'resize'"),
    ],
)
async def test_a_token_must_name_every_type(system, client, grant, complaint):
    token = client.tokens.create(**grant).token if grant else "made-up"
    worker = Worker(address=system.connection["hatchery"], token=token)
    worker.operation("resize")(lambda payload: None)
    worker.operation("encode")(lambda payload: None)
    with pytest.raises(ShoalError, match=complaint):
        await worker.serve()


@pytest.mark.parametrize(
    ("scheme", "token", "complaint"), [("", "“token”", "copy it again"), ("http://", "token", "is HOST:PORT")]
)
async def test_settings_that_can_never_work_are_not_retried(system, scheme, token, complaint):
    worker = Worker(address=scheme + system.connection["hatchery"], token=token)
    worker.operation("resize")(lambda payload: None)
    with pytest.raises(ShoalError, match=complaint):
        await worker.serve()


def test_revoking_a_token_ends_its_worker_and_moves_its_work(scene, client):
    token = client.tokens.create(operation_types=[scene.prefix + name for name in functions.worker._handlers])
    revoked = scene.worker(token=token.token + "\n")
    agenda = scene.hold()
    scene.until("began", revoked)
    client.tokens.revoke(token.id)
    assert revoked.popen.wait(60) == 1
    assert "turned this worker away: the token was revoked" in revoked.logs()
    assert "Traceback" not in revoked.logs()
    assert scene.pids("ended") == [revoked.pid]
    successor = scene.worker()
    assert scene.finish(agenda)[0].output == successor.pid


@pytest.mark.parametrize("opening", [Reports(window=1), hello("awaitJob"), hello(" "), hello("x" * 10_000)])
async def test_a_bad_hello_is_refused(system, stub, opening):
    call = stub.Work(iter([opening]), metadata=bearer(system.token))
    assert await call.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_bad_reports_harm_only_their_own_attempt(system, stub, scene, client):
    call = stub.Work(metadata=bearer(system.token))
    await call.write(hello(scene.prefix + "raw", window=2**32 - 1))
    bad, good = scene.submit("raw", "bad", maximumAttempts=1), scene.submit("raw", "good")
    ids = {}
    while len(ids) < 2:
        ids |= {task.payload_json: task.attempt_id for task in (await call.read()).tasks}
    answers = [("unknown", "1"), (ids['"bad"'], "{not json"), (ids['"good"'], "2"), (ids['"good"'], "3")]
    progress = [Progress(attempt_id=ids['"good"'], percent=percent) for percent in (float("nan"), float("inf"), -5)]
    results = [Result(attempt_id=attempt_id, output_json=text) for attempt_id, text in answers]
    await call.write(Reports(progress=progress, results=results, leaving=True))
    while await call.read() is not grpc.aio.EOF:
        pass
    assert await call.code() == grpc.StatusCode.OK
    assert client.wait(good, 90).outputs == {"job0": 2}
    assert "not JSON" in client.wait(bad, 90).operation_progress[0].reason
