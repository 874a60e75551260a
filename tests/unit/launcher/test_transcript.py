import asyncio
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

from shoal.config import Config
from shoal.domain.settings import Limits
from shoal.kafka.runners import Runner
from shoal_pod_launcher.transcript import LINE_CHARACTERS, Lines, Transcript
from tests.support.waiting import eventually_async
from tests.unit.launcher.tasks import task


class Heard:
    def __init__(self):
        self.reports, self.lines = [], []

    def report(self, _, report):
        self.reports.append((report.percent, report.text))

    def log(self, _, lines):
        self.lines += lines


def hear(printed, config=None, named=(), **extras):
    transcript = Transcript(heard := Heard(), task(**extras), config or Config())
    transcript.hide(named)
    lines = transcript.splitter()
    transcript.read(lines.feed(printed) + lines.close())
    return transcript, heard


@pytest.mark.parametrize("seed", range(20))
def test_lines_are_the_same_however_the_stream_is_cut(seed):
    chance = random.Random(seed)
    stream = bytes(chance.choices(b"ab\n", k=200)) + b"end"
    cuts = [0, *sorted(chance.choices(range(200), k=30)), len(stream)]
    lines = Lines(1000)

    read = [line for start, end in pairwise(cuts) for line in lines.feed(stream[start:end])]
    assert read + lines.close() == stream.split(b"\n")


def test_an_endless_line_is_not_held():
    lines = Lines(100)
    for _ in range(1000):
        lines.feed(b"x" * 50)

    assert [len(line) for line in lines.feed(b"\nnext\n")] == [150, 4]


@pytest.mark.parametrize(
    ("printed", "output"),
    [
        (b"only logs\n", "{}"),
        (b'shoal:result {"a": 1}\r\n', '{"a": 1}'),
        (b"shoal:result 1\nshoal:result 2", "2"),
        (b"say shoal:result 1\n", "{}"),
    ],
)
async def test_results(printed, output):
    assert hear(printed)[0].succeeded().output_json == output


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        (b"shoal:result {oops", "the handler's result is not JSON"),
        (b"shoal:result", "the handler's result is not JSON"),
        (b"shoal:result NaN", "the handler's result is not JSON"),
        (b'shoal:result "\xff"', "the handler's result is not UTF-8"),
        (b"shoal:result " + b"[" * 200 + b"]" * 200, "the handler's result nests more than 100 deep"),
        (b'shoal:result "' + b"x" * 1000 + b'"', "the handler's result is over 1000 bytes (limits.payload_bytes)"),
    ],
)
async def test_a_result_that_cannot_be_used_fails_the_attempt(printed, cause):
    transcript, _ = hear(printed, Config(limits=Limits(payload_bytes=1000)))

    assert transcript.succeeded().error.startswith(cause)


async def test_progress_is_thinned_but_the_latest_always_arrives():
    transcript, heard = hear(b"shoal:progress 1 first\nshoal:progress soon\n")
    for percent in range(2, 200):
        transcript.read([b"shoal:progress %d.5" % percent])

    await eventually_async(lambda: len(heard.reports) > 1)
    assert (heard.reports, heard.lines) == ([(1, "first"), (100, "")], ["shoal:progress soon"])


async def test_nothing_comes_after_the_outcome():
    transcript, heard = hear(b"shoal:progress 1\n")
    transcript.read([b"shoal:progress 2"])
    transcript.succeeded()

    await asyncio.sleep(0.15)
    assert heard.reports == [(1, "")]


async def test_secrets_are_hidden_even_where_a_line_is_cut():
    long_line = b"x" * (LINE_CHARACTERS - 5) + b"open-sesame and more"
    printed = b'shoal:progress 1 open-sesame\n%s\nshoal:result ["open-sesame", "named-one"]' % long_line
    transcript, heard = hear(printed, named=("named-one",), secrets=("open-sesame",))

    assert heard.reports == [(1, "***")] and heard.lines[0].endswith("x*** a…")
    assert transcript.succeeded().output_json == '["open-sesame","***"]'
    assert transcript.failed("named-one is wrong").error == "*** is wrong"


def running(log_bytes):
    """A runner with one attempt, and the outbox that gathers its lines."""
    outbox = SimpleNamespace(congested=False, lines=[], send=lambda *_: None)
    outbox.confirmation = lambda _topic, _partition, entry: outbox.lines.extend(entry.lines)
    runner = Runner(SimpleNamespace(outbox=outbox, log_bytes=log_bytes), "runner", (), 1)
    runner.executor = SimpleNamespace(start=lambda _: None)
    runner.take(task())
    return runner, outbox


async def test_a_log_is_capped_but_its_end_is_kept_for_a_failure():
    runner, outbox = running(log_bytes=1000)
    transcript = Transcript(runner, task(), Config())
    for number in range(1000):
        transcript.log([b"line %d" % number])
    assert len(outbox.lines) < 100 and "limits.log_bytes" in outbox.lines[-1]
    failure = transcript.failed("no")
    assert failure.log_tail.endswith("line 998\nline 999")
    runner.finish(task(), failure)
    assert not runner._logs


def test_one_note_stands_for_each_run_of_lines_that_kafka_had_no_room_for():
    runner, outbox = running(log_bytes=1000)
    for line, outbox.congested in zip("abcde", (False, True, True, False, True), strict=True):
        runner.log(task(), [line])
    note = "[lines were dropped here: Kafka was not keeping up]"
    assert outbox.lines == ["a", note, "d", note]
