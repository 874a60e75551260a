"""What starts when, and with which input."""

import pytest

from shoal.domain.settings import Limits
from shoal.messages import commands, runners
from tests.unit.scheduler.stage import Stage, group, op

DIAMOND = [
    op("fetch"),
    op("clean", "@<fetch.out>"),
    op("score", dependsOn="fetch"),
    op("send", dependsOn=["clean", "score"]),
]
SCENARIOS = {
    "only the source starts": ([], {"fetch"}),
    "a fan-out releases both branches": (["fetch"], {"clean", "score"}),
    "a join waits for its last branch": (["fetch", "clean"], {"score"}),
    "a join then runs": (["fetch", "score", "clean"], {"send"}),
}


@pytest.mark.parametrize(("finished", "running"), SCENARIOS.values(), ids=list(SCENARIOS))
def test_diamond(finished, running):
    stage = Stage()
    stage.submit(*DIAMOND)
    for name in finished:
        stage.succeed(name)
    assert stage.running == running


A = {"s": "x", "n": 5, "t": True, "z": None, "l": [7], "a/b": 1, "live": "@<b.out>"}
RESOLVED = {
    "@<a.out>": A,
    "@<a.out::/>": A,
    "@<a.out::n>": 5,
    "@<a.out::/t>": True,
    "v@<a.out::/n>@<a.out::/t>@<a.out::/z>": "v5truenull",
    "@<a.out::/l/0>": 7,
    "@<a.out::/l[0]>": 7,
    "@<a.out::/a~1b>": 1,
    "@<a.out::/q?0?1>": "0?1",
    "@<a.out::/q?>": None,
    "v@<a.out::/q?>": "vnull",
    "@<a.out::/z?d>": None,
    "@<a.out::/s?d>-@<b.out::/s?d>": "x-y",
    "@<pop.agendaId>-@<pop.operationName>": "agenda-c",
    "@<a.out::/live> @<b.out::/s>": "@<b.out> y",
    "@@<a.out> and @< alone": "@<a.out> and @< alone",
    "@<a.error>": None,
}
UNRESOLVABLE = {
    "v@<a.out::/l>": "is a list, which cannot be part of a string",
    "@<a.out::/l/3>": "there is no '3' in [7]",
}


def after_two_outputs(payload, **params):
    stage = Stage(restores=False)
    stage.submit(op("a"), op("b"), op("c", payload, **params))
    stage.succeed("a", A)
    stage.succeed("b", {"s": "y"})
    return stage


@pytest.mark.parametrize(("written", "value"), RESOLVED.items())
def test_references(written, value):
    assert after_two_outputs({"@<key>": [written]}).payload("c") == {"@<key>": [value]}


@pytest.mark.parametrize(("written", "complaint"), UNRESOLVABLE.items())
def test_a_reference_that_cannot_be_met_fails_its_operation(written, complaint):
    stage = after_two_outputs(written)
    assert (stage.status().state, stage.operation("c").state) == ("failed", "failed")
    assert complaint in stage.text("c")


CONDITIONS = [
    (False, False),
    ("false", False),
    (None, False),
    (0, True),
    ("", True),
    ("@<a.out::/t>", True),
    ("@<a.out::/z>", False),
    ({"eq": ["@<a.out::/n>", "5"]}, True),
    ({"eq": ["5.0", "5"]}, False),
    ({"eq": [True, 1]}, False),
    ({"ne": ["true", True]}, False),
    ({"lt": ["9", "10"]}, True),
    ({"ge": ["b", "a"]}, True),
    ({"in": ["7", "@<a.out::/l>"]}, True),
    ({"in": ["n", "@<a.out>"]}, True),
    ({"not": {"gt": [1, 2]}}, True),
    ({"all": []}, True),
    ({"any": [True, "@<a.out::/nothing>"]}, True),
    ("@<a.out>", True),
]


@pytest.mark.parametrize(("condition", "runs"), CONDITIONS, ids=str)
def test_conditions(condition, runs):
    assert ("c" in after_two_outputs({}, when=condition).running) == runs


def test_an_impossible_comparison_shows_what_it_met():
    assert "cannot compare [7] with 1" in after_two_outputs({}, when={"lt": ["@<a.out::/l>", 1]}).text("c")


def test_skipping_spreads_only_through_references_without_defaults():
    stage = Stage()
    stage.submit(
        op("a", when=False), op("bare", "@<a.out>"), op("default", "@<a.out::/x?d>"), op("after", dependsOn="bare")
    )
    assert (stage.running, stage.payload("default"), stage.operation("bare").state) == (
        {"default", "after"},
        "d",
        "skipped",
    )


def test_items_keep_their_order_and_retry_alone():
    stage = Stage()
    stage.submit(
        op("each", "@<index>:@<item::/v>", forEach=[{"v": "a"}, {"v": "b"}], retryDelaySeconds=0),
        op("all", "@<each.out>"),
    )
    assert stage.payload("each[1]") == "1:b"
    stage.succeed("each[1]", "B")
    stage.fail("each[0]")
    assert (stage.running, stage.operation("each").details.items_done) == ({"each[0]"}, 1)
    stage.succeed("each[0]", "A")
    assert stage.payload("all") == ["A", "B"]


def test_a_for_each_tolerates_the_failures_it_is_told_to():
    stage = Stage()
    stage.submit(op("each", forEach=[1, 2], maximumFailures=1), op("none", forEach=[]), maximumAttempts=1)
    stage.fail("each[0]")
    stage.succeed("each[1]", 2)
    assert (stage.status().state, stage.output("each"), stage.output("none")) == ("succeeded", [None, 2], [])


def test_a_for_each_over_something_else_shows_it():
    assert "needs a list, but @<a.out::/n> is 5" in after_two_outputs({}, forEach="@<a.out::/n>").text("c")


def test_each_group_moves_on_by_itself():
    stage = Stage()
    chunks = op("chunk", "@<height>/@<item>", forEach=[0, 1])
    stage.submit(group("size", chunks, op("stitch", "@<chunk.out>"), forEach=[480, 720], **{"as": "height"}))
    assert stage.payload("size[1]/chunk[0]") == "720/0"
    stage.succeed("size[1]/chunk[0]", "a")
    stage.succeed("size[1]/chunk[1]", "b")
    assert stage.payload("size[1]/stitch") == ["a", "b"]


@pytest.mark.parametrize("where", ["agenda", "operation"])
def test_maximum_parallel(where):
    stage, cap = Stage(), {"maximumParallel": 2}
    stage.submit(
        op("each", forEach=[0] * 5, **(cap if where == "operation" else {})), **(cap if where == "agenda" else {})
    )
    stage.succeed("each[0]")
    assert stage.running == {"each[1]", "each[2]"}


def test_a_large_fan_out_holds_up_no_other_agenda():
    stage = Stage(window=1)
    stage.submit(op("each", forEach=[0] * 600))
    stage.submit(op("small"), id="other")
    stage.succeed("each[0]")
    stage.succeed("each[1]")
    assert stage.running == {"small"}


def test_a_long_chain_of_skips_needs_no_stack():
    stage = Stage(restores=False)
    stage.submit(op("n0", when=False), *(op(f"n{i + 1}", f"@<n{i}.out>") for i in range(3000)))
    assert stage.status().state == "succeeded"


def test_limits_name_themselves():
    stage = Stage(limits=Limits(payload_bytes=100, operations=5))
    stage.submit(op("big"), op("twice", ["@<big.out>"] * 2), id="payload")
    stage.succeed("big", "x" * 60)
    stage.submit(op("out"), id="output")
    stage.succeed("out", "x" * 100)
    stage.submit(op("list"), op("each", forEach="@<list.out>"), id="items")
    stage.succeed("list", [0] * 4)
    assert "limits.payload_bytes" in stage.text("twice", "payload")
    assert "limits.payload_bytes" in stage.text("out", "output")
    assert "limits.operations" in stage.text("each", "items")


GENERATES = {"agenda.operation.generator": {"operationsJsonPointer": "/add"}}


def test_generated_operations_run_before_the_clean_up():
    stage = Stage()
    stage.submit(op("plan", **GENERATES), op("tidy", runOn="always"))
    stage.succeed("plan", {"add": [op("second", "@<first.out>"), op("first", "@<plan.out::/n>")], "n": 1})
    assert (stage.running, stage.payload("first")) == ({"first"}, 1)
    stage.succeed("first")
    stage.succeed("second")
    assert stage.running == {"tidy"}


@pytest.mark.parametrize(
    ("added", "complaint"),
    [([op("x", "@<y.out>"), op("y", "@<x.out>")], "cycle"), ([op("PLAN")], "already in the agenda"), (3, '{"add":3}')],
)
def test_a_bad_generation_fails_the_generator_and_adds_nothing(added, complaint):
    stage = Stage()
    stage.submit(op("plan", **GENERATES))
    stage.succeed("plan", {"add": added})
    assert complaint in stage.text("plan")
    assert (stage.status().state, len(stage.observer.find("agenda").operations)) == ("failed", 1)


@pytest.mark.parametrize("added", [op("use", "@<slow.out>"), op("use", dependsOn="slow")])
def test_a_generator_in_a_group_is_told_why_it_cannot_use_a_running_outsider(added):
    stage = Stage()
    stage.submit(op("slow"), group("g", op("plan", **GENERATES)))
    stage.succeed("g/plan", {"add": [added]})
    assert "outside the group counts only once it has ended" in stage.text("g/plan")


@pytest.mark.parametrize("params", [{}, {"agenda.operation.generator": {"operationsJsonPointer": "/operations"}}])
def test_update_agenda_adds_once(params):
    stage = Stage()
    stage.submit(op("plan"), op("update", {"operations": "@<plan.out>"}, type="updateAgenda", **params))
    stage.succeed("plan", [op("new")])
    assert [task.operation for task in stage.tasks.values()] == ["new"]


def test_a_secret_reaches_only_the_handler():
    stage = Stage()
    stage.submit(
        op("login", {"credentials": {"pin": 4711, "word": "open sesame"}, "copy": "say open sesame"}),
        op("use", {"header": "Bearer @<login.out::/token>", "all": "@<item>"}, forEach="@<login.out::/echo>"),
        maximumAttempts=1,
    )
    assert stage.payload("login")["credentials"] == {"pin": 4711, "word": "open sesame"}
    stage.succeed("login", {"token": "t0ps3cret", "echo": ["was open sesame!"]})
    assert stage.payload("use[0]") == {"header": "Bearer t0ps3cret", "all": "was open sesame!"}
    assert set(stage.task("use[0]").extras.secrets) >= {"t0ps3cret", "open sesame"}
    stage.fail("use[0]", "t0ps3cret refused", log_tail="open sesame")
    shown = repr([stage.observer.find("agenda"), stage.observer.answers])
    assert not [secret for secret in ("t0ps3cret", "sesame", '"pin":4711') if secret in shown]


def test_a_secret_that_only_a_condition_reads_goes_no_further():
    stage = Stage()
    stage.submit(op("a"), op("b", when="@<a.out::/token>", profile="large"))
    stage.succeed("a", {"token": "sesame"})
    assert (stage.task("b").extras.profile, stage.task("b").extras.secrets) == ("large", ())


def test_a_long_whole_number_is_compared_exactly():
    stage = Stage()
    stage.submit(op("same", when={"eq": [str(2**53 + 1), 2**53 + 1]}), op("next", when={"eq": [str(2**53 + 1), 2**53]}))
    assert stage.running == {"same"}


def test_only_the_author_can_name_a_secret():
    stage = Stage()
    stage.submit(op("a"), op("b", {"auth": ["@<a.out> @<secret.KEY>!"], "data": "@<a.out>"}))
    stage.succeed("a", "@<secret.OTHER>")
    assert stage.task("b").extras.secret_slots == (runners.SecretSlot('["auth",0]', ("@<secret.OTHER> ", "KEY", "!")),)


def test_the_same_body_is_the_same_agenda_for_its_customer_alone():
    stage = Stage(partitions=3)
    first = stage.submit(op("a"))
    stage.succeed("a")
    again, other, stranger = stage.submit(op("a")), stage.submit(op("b")), stage.submit(op("b"), customer="rival")
    assert [each.status for each in (first, again, other, stranger)] == [201, 200, 409, 201]
    assert first.progress_id == again.progress_id != stranger.progress_id
    assert stage.command(commands.CancelAgenda, customer="third").status == 404
