import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shoal.messages.topics import COMMANDS
from tests.support import load
from tests.support.kafka import read_messages
from tests.support.tools import ROOT
from tests.support.waiting import eventually


@pytest.mark.timeout(1200)
def test_a_short_storm_loses_nothing():
    command = [sys.executable, "-m", "tests.chaos", "--minutes=1", "--rate=20", "--seed=1"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_a_request_that_outlasts_a_shutdown_gets_no_500(start_shoal):
    shoal = start_shoal(services=["agenda-api"])  # with no scheduler, no verdict comes
    with ThreadPoolExecutor(1) as pool:
        posted = pool.submit(shoal.http.post, "/agenda", json=load.agenda("late"))
        eventually(lambda: read_messages(shoal.cluster, COMMANDS))
        assert shoal.stop("agenda-api") == 0
    assert isinstance(posted.exception(), httpx.TransportError) or posted.result().status_code == 503
    assert "Traceback" not in shoal.logs()
