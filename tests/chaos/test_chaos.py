import subprocess
import sys

import pytest

from tests.support.tools import ROOT


@pytest.mark.timeout(1200)
def test_a_short_storm_loses_nothing():
    command = [sys.executable, "-m", "tests.chaos", "--minutes=1.25", "--rate=20", "--seed=1"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
