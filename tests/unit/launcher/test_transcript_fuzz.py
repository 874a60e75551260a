"""Whatever a handler prints, its attempt ends in a report that can be sent, and shows no secret."""

import json
from random import Random

import pytest

from shoal.config import Config
from shoal.domain.settings import Limits
from shoal.domain.values import load
from shoal.kafka.codec import codec_for
from shoal.messages.runners import AttemptProgressed, AttemptSucceeded, LogLines
from shoal.messages.topics import COMMANDS, LOGS
from shoal_pod_launcher.transcript import Transcript
from tests.unit.launcher.tasks import task
from tests.unit.launcher.test_transcript import Heard

SECRET = "hunter2-secret"
CONFIG = Config(limits=Limits(payload_bytes=300, nesting=8))
PIECES = [
    *(b"\nshoal:result ", b"\nshoal:result", b"\nshoal:progress ", b"shoal:", b"\n", b"\r\n", b" ", b"\t", b"%", b"."),
    *(b"{", b"}", b"[", b"]", b'"', b":", b",", b"\\", b'{"a":1}', b'"\\ud800"', b'"\\u0000"', b"[" * 20, b"null"),
    *(b"7", b"-1", b"1e999", b"9" * 30, b"NaN", b"\0", b"\xff", b"\xef\xbb\xbf", "é٣".encode(), b"x" * 400),
    SECRET.encode(),
]


def hear(chunks):
    transcript = Transcript(heard := Heard(), task(secrets=(SECRET,)), CONFIG)
    lines = transcript.splitter()
    for chunk in chunks:
        transcript.read(lines.feed(chunk))
    transcript.read(lines.close())
    return transcript.succeeded(), heard


@pytest.mark.parametrize("seed", range(5))
async def test_any_output(seed):
    chance, kinds = Random(seed), set()
    for _ in range(500):
        pieces = chance.choices(PIECES, [8, 2, 6, *[1] * (len(PIECES) - 3)], k=chance.randint(0, 12))
        outcome, heard = hear([printed := b"".join(pieces)])
        kinds.add(type(outcome))
        codec_for(COMMANDS).encode([outcome, *(AttemptProgressed("id", *report) for report in heard.reports)])
        codec_for(LOGS).encode([LogLines("id", 0, "id", 1, 0, tuple(heard.lines), "")])
        assert all(0 <= percent <= 100 for percent, _ in heard.reports)
        assert SECRET not in repr((heard.lines, heard.reports))
        cut, _ = hear(printed[start : start + 7] for start in range(0, len(printed), 7))
        assert type(cut) is type(outcome), printed
        if isinstance(outcome, AttemptSucceeded):
            assert cut == outcome
            assert load(outcome.output_json) == json.loads(outcome.output_json), printed
        else:
            assert SECRET not in repr((outcome, cut))
    assert len(kinds) == 2
