"""A kubelet's streams break in ways that a test cannot ask a real one for."""

import asyncio

import pytest

from shoal_pod_launcher.pods.api import ApiError
from shoal_pod_launcher.pods.logs import LogReader
from shoal_pod_launcher.transcript import Lines
from tests.support.waiting import eventually_async

ONE, TWO = b"2027-01-31T10:00:00.100000001+01:00 one\n", b"2027-01-31T10:00:00.100000002+01:00 two\n"
RESULT = b"2027-01-31T09:00:01.000000000Z shoal:result [1, 2]\n"


async def read(followed, final):
    """The lines that were taken, and the time that each call asked to start from."""
    taken, asked, ended = [], [], []

    class Api:
        async def log(self, _, follow, since):
            asked.append(since)
            yield followed if follow else final
            ended.append(True)

    reader = LogReader(Api(), "pod", lambda: Lines(1000), taken.extend)
    reader.follow(asyncio.Semaphore())
    await eventually_async(lambda: ended)
    await reader.finish()
    return taken, asked


async def test_a_stream_that_breaks_inside_the_result_is_read_again_without_repeats():
    taken, asked = await read(ONE + TWO + RESULT[:-4], ONE + TWO + RESULT)

    assert (taken, asked) == ([b"one", b"two", b"shoal:result [1, 2]"], ["", "2027-01-31T10:00:00+01:00"])


async def test_a_stream_that_ends_on_its_result_is_not_read_again():
    assert await read(ONE + RESULT, b"") == ([b"one", b"shoal:result [1, 2]"], [""])


async def test_a_kubelets_excuse_is_not_taken_for_a_log_without_a_result():
    with pytest.raises(ApiError, match="unable to retrieve"):
        await read(b"", b"unable to retrieve container logs for containerd://1")


@pytest.mark.parametrize(("places", "is_read", "is_behind"), [(1, False, False), (0, False, True), (0, True, False)])
async def test_it_is_behind_unless_it_streams_or_reads_the_log_at_the_end(places, is_read, is_behind):
    class Api:
        async def log(self, *_):
            yield ONE

    reader = LogReader(Api(), "pod", lambda: Lines(1000), list)
    reader.follow(asyncio.Semaphore(places))
    await asyncio.sleep(0)
    await (reader.finish() if is_read else reader.close())
    assert reader.is_behind == is_behind
