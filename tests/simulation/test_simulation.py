import hashlib
import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from shoal.core.tables import Table
from shoal.kafka.marks import advance
from shoal_hatchery.core.chores import Chores
from shoal_oarfish.core import Oarfish
from shoal_oarfish.core.statuses import Statuses
from shoal_scheduler.core import reruns, resolving
from shoal_scheduler.core.attempts import Attempts
from shoal_scheduler.core.flow import Flow
from shoal_scheduler.core.leases import Leases
from tests.simulation.agents import Agents
from tests.simulation.log import MemoryLog
from tests.simulation.pipelines import Pipelines
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.webhooks import Webhooks

SEEDS = 40


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", SCENARIOS)
def test_seed(name, seed):
    SCENARIOS[name](seed).run()


def digest():
    written = hashlib.sha256()
    for scenario in SCENARIOS.values():
        for seed in range(3):
            (world := scenario(seed)).run()
            for (topic, partition), records in sorted(
                world.broker.records.items(), key=lambda each: (each[0][0].name, each[0][1])
            ):
                if "compact" not in topic.settings.values():  # a checkpoint's rows have no order
                    written.update(repr((topic.name, partition, records)).encode())
    return written.hexdigest()


def test_the_bytes_do_not_depend_on_hashing():
    code = f"from {__name__} import digest; print(digest())"
    theirs = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert theirs.strip() == digest()


def forget_updates(table, key, row):
    if key not in table._saved:
        table._changed.add(key)
    table._rows[key] = row


def start_with_one_input(flow, scope, members, count=Flow._count):
    count(flow, scope, members := list(members))
    for member in members:
        if member.state == "pending":
            member.blockers = min(member.blockers, 1)


def keep_downstream(agenda, named, changes_for=reruns.changes_for):
    changes = changes_for(agenda, named)
    stale = {each for each in changes.reset if each.state == "succeeded" and each.plan.needs and each not in named}
    return changes._replace(
        repeated=[each for each in changes.repeated if each not in stale or each.run_on != "success"]
    )


def release_at_once(leases, holder, release=Leases.release):
    holder.unsafe_until_ms = 0
    release(leases, holder)


def record_any_status(statuses, ended, record=Statuses.record):
    with patch.object(statuses, "of", return_value=None):
        return record(statuses, ended)


PLANTED = {
    "a checkpoint does not wait for outputs": (MemoryLog, "flush", lambda log: True),
    "an old owner is not fenced": (MemoryLog, "is_fenced", False),
    "a changed row is not saved": (Table, "put", forget_updates),
    "timers are not restored": (Attempts, "revive", lambda attempts, agenda: None),
    "an operation starts before all its inputs": (Flow, "_count", start_with_one_input),
    "a silent runner's slot is handed on at once": (Leases, "release", release_at_once),
    "a late release never comes": (Leases, "on_timer", lambda leases, lease_id: None),
    "a secret is not followed": (resolving, "hidden_in", lambda value, shown: ()),
    "a rerun keeps stale results": ("shoal_scheduler.core.agendas.changes_for", keep_downstream),
}
PLANTED_ELSEWHERE = {
    "repeats are not dropped": (Agents, advance, "__code__", (lambda marks, stamp: True).__code__),
    "a later status replaces the first": (Webhooks, Statuses, "record", record_any_status),
    "a POST under way is forgotten": (Webhooks, Oarfish, "unfinished_effects", lambda core: []),
    "an agent that moves is not stopped": (Agents, Chores, "evict", lambda *_: None),
    "chores are forgotten": (Agents, Chores, "jobs", lambda chores: []),
}
FAULTS = {name: (Pipelines, *fault) for name, fault in PLANTED.items()} | PLANTED_ELSEWHERE


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, monkeypatch):
    scenario, *fault = FAULTS[name]
    monkeypatch.setattr(*fault)
    with pytest.raises(Exception):  # noqa: B017 - the same seeds pass without the fault, so any failure is its
        for seed in range(SEEDS):
            scenario(seed).run()
