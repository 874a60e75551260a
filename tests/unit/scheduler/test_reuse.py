"""Reruns and the cache."""

import pytest

from shoal.messages import commands
from tests.unit.scheduler.stage import Stage, op


def after_a_failure():
    stage = Stage()
    stage.submit(
        op("a"), op("b", "@<a.out>"), op("c"), op("d", dependsOn="b,c"), op("tidy", runOn="always"), maximumAttempts=1
    )
    stage.keys = {name: stage.succeed(name).idempotency_key for name in "abc"} | {"d": stage.fail("d").idempotency_key}
    stage.succeed("tidy")
    return stage


RERUNS = {
    "continue": ("d", ""),
    "operationsToReset=b": ("bd", "bd"),
    "resetAll": ("abcd", "abcd"),
    "continue resetAll": ("abcd", "abcd"),
    "": ("abcd", "abcd"),
}


@pytest.mark.parametrize(("params", "expected"), RERUNS.items())
def test_what_a_rerun_repeats_and_which_keys_are_new(params, expected):
    stage, ran = after_a_failure(), {}
    stage.command(commands.RerunAgenda, params=tuple(params.split()))
    while stage.running != {"tidy"}:
        task = stage.succeed(min(stage.running))
        ran[task.operation] = task.idempotency_key
    stage.succeed("tidy")
    assert ("".join(ran), "".join(name for name in ran if ran[name] != stage.keys[name])) == expected
    assert (stage.status().state, stage.status().run) == ("succeeded", 2)
    assert [(each.run, each.end) for each in stage.operation("d").details.attempts] == [(1, "failed")]


def test_skip_execution_resets_without_running():
    stage = after_a_failure()
    stage.command(commands.RerunAgenda, params=("operationsToReset=c", "skipExecution"))
    assert (stage.running, stage.status().state, stage.operation("c").state) == (set(), "stored", "waiting")
    stage.command(commands.RerunAgenda, params=("continue",))
    assert stage.running == {"c"}
    assert stage.command(commands.RerunAgenda).status == 409


@pytest.mark.parametrize(
    ("param", "hint"), [("contnue", "'continue'"), ("operationsToReset=tidi", "'tidy'"), ("operationsToReset=", "a,b")]
)
def test_a_mistyped_rerun_changes_nothing(param, hint):
    stage = after_a_failure()
    answer = stage.command(commands.RerunAgenda, params=(param,))
    assert (answer.status, stage.status().run) == (422, 1)
    assert hint in answer.problems[0].text


def test_only_the_failed_item_runs_again():
    stage = Stage()
    stage.submit(op("each", forEach=[0, 1]), maximumAttempts=1)
    stage.succeed("each[0]", "kept")
    stage.fail("each[1]")
    stage.command(commands.RerunAgenda, params=("continue",))
    stage.succeed("each[1]", "new")
    assert stage.output("each") == ["kept", "new"]


def test_a_result_is_reused_only_while_everything_that_made_it_is_the_same():
    stage = Stage(partitions=3)

    def runs(id, payload, **fields):
        stage.submit(op("a", payload, cacheSeconds=10), id=id, **fields)
        return bool(stage.running and stage.succeed("a", "result"))

    assert runs("first", {"x": 1, "y": 2})
    assert not runs("same", {"y": 2, "x": 1})
    assert (stage.output("a", "same"), stage.operation("a", "same").details.cached) == ("result", True)
    assert runs("payload", {"x": 2})
    assert runs("customer", {"x": 1, "y": 2}, customer="rival")
    stage.command(commands.RerunAgenda, id="same")
    stage.succeed("same a")
    stage.add_runner("runner", version="2")
    assert runs("version", {"x": 1, "y": 2})
    stage.wait(11)
    assert runs("stale", {"x": 1, "y": 2})
