import os
import time
from contextlib import closing

import pytest

from shoal.local.children import LONGEST_DELAY_SECONDS, Child, Lifeline, restart_delay_seconds, stop_together
from shoal.local.services import environment_for
from tests.support.waiting import eventually


@pytest.fixture
def start(tmp_path):
    with closing(Lifeline()) as lifeline:
        yield lambda script, on_warning=print: Child(
            "child", ["sh", "-c", script], os.environ, tmp_path, lifeline, on_warning
        )


def test_a_child_that_keeps_dying_waits_ever_longer_up_to_a_bound():
    delays = [restart_delay_seconds(deaths) for deaths in (0, 1, 2, 3, 100_000)]
    assert delays == sorted(set(delays)) and (delays[0], delays[-1]) == (0, LONGEST_DELAY_SECONDS)


def test_its_output_is_logged_and_its_warnings_passed_on(start):
    warnings = []
    child = start(
        """printf '100%%s \\377\\n[]\\n{"level": "error", "message": "bad key"}\\n'; exit 2""", warnings.append
    )
    eventually(child.has_just_died)
    eventually(lambda: warnings == ["child: bad key"])
    assert (child.last_words, child.how_it_ended, child.has_just_died()) == ("bad key", "exited with 2", False)
    assert child.log_file.read_text().startswith("100%s \ufffd\n[]\n")
    assert child.restart_at <= time.monotonic() + LONGEST_DELAY_SECONDS


def test_one_that_ignores_sigterm_is_killed(start):
    child = start("trap '' TERM; echo deaf; exec sleep 100")
    eventually(lambda: child.last_words)
    stop_together([child], 0.1, lambda: False)
    assert child.how_it_ended == "was killed by signal 9"


def test_settings_in_the_environment_do_not_override_the_supervisors(monkeypatch):
    for name in ("SHOAL_DATA", "SHOAL_API__PORT", "SHOAL_CONFIG", "SHOAL_OTHER"):
        monkeypatch.setenv(name, "1")
    environment = environment_for({"token": "t"})
    assert not {"SHOAL_DATA", "SHOAL_API__PORT", "SHOAL_CONFIG"} & environment.keys()
    assert (environment["SHOAL_OTHER"], environment["SHOAL_SETTINGS"]) == ("1", '{"token":"t"}')
