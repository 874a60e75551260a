from types import SimpleNamespace

import pytest

from shoal.kafka import gathering
from shoal.kafka.gathering import CROWD, GATHER_SECONDS, Gathering


@pytest.mark.parametrize(
    ("cpu_seconds", "callers", "waits"), [(0.9, CROWD, GATHER_SECONDS), (0.9, 1, 0), (0.1, 100 * CROWD, 0)]
)
def test_only_a_crowd_at_a_busy_process_is_made_to_wait(monkeypatch, cpu_seconds, callers, waits):
    clock = SimpleNamespace(monotonic=lambda: 0, process_time=lambda: 0)
    monkeypatch.setattr(gathering, "time", clock)
    pace = Gathering()
    clock.monotonic, clock.process_time = lambda: 1, lambda: cpu_seconds
    assert pace.seconds_after(callers) == waits
