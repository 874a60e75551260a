import json
from random import Random

import pytest

from shoal.domain.agenda import parse_agenda
from shoal.domain.problems import Refusal
from shoal.domain.references import Reference, escape, parts_of
from shoal.domain.settings import Limits
from tests.simulation.authoring import random_agenda
from tests.unit.scheduler.stage import group, op


def parse(*operations, limits=Limits(), **fields):  # noqa: B008
    return parse_agenda(json.dumps({"customerId": "acme", "operations": operations} | fields), limits)


def problems(*operations, **fields):
    with pytest.raises(Refusal) as refusal:
        parse(*operations, **fields)
    return {problem.path: problem.text for problem in refusal.value.problems}


BAD = {
    "a cycle": ([op("a", "@<b.out>"), op("b", dependsOn="a")], "", "cycle"),
    "itself": ([op("a", "@<a.out>")], "[0]", "a → a"),
    "a duplicate": ([op("a"), op("A")], "[1].name", "already the name"),
    "a near miss": ([op("probe"), op("b", {"in": ["@<prob.out>"]})], "[1].payload.in[0]", "did you mean 'probe.out'"),
    "no .out": ([op("probe"), op("b", "@<probe>")], "[1].payload", "did you mean 'probe.out'"),
    "dots for a pointer": ([op("a"), op("b", "@<a.out.x.y>")], "[1].payload", "write @<a.out::/x/y>"),
    "a default without a pointer": ([op("a"), op("b", "@<a.out?d>")], "[1].payload", "names nothing"),
    "an empty pointer": ([op("a"), op("b", "@<a.out::>")], "[1].payload", "names nothing"),
    "a template's name": ([op("a", "@<pop.payload>")], "[0].payload", "names nothing"),
    "an item outside a forEach": ([op("a", "@<item>")], "[0].payload", "names nothing"),
    "a member from outside": ([group("g", op("in")), op("b", "@<in.out>")], "[1].payload", "names nothing"),
    "dependsOn": ([op("probe"), op("b", dependsOn="porbe")], "[1].params.dependsOn", "did you mean 'probe'"),
    "a param outside params": ([op("a") | {"dependsOn": "b"}], "[0].dependsOn", "belongs in"),
    "attempts": ([op("a", maximumAttempts="many")], "[0].params.maximumAttempts", "whole number"),
    "an operator": ([op("a", when={"gte": [1, 2]})], "[0].params.when.gte", "gt, ge"),
    "a request to nowhere": ([op("a", {"method": "GET"}, type="http")], "[0].payload.url", "required"),
    "a wait for no job": ([op("a", {"job": "7"}, type="awaitJob")], "[0].payload.jobId", "required"),
    "too many items": ([op("a", forEach=[0] * 250_000)], "[0].params.forEach", "limits.operations"),
    "a number for a name": ([op(5)], "[0].name", "not 5"),
    "forEach": ([op("a", forEach={})], "[0].params.forEach", "a list"),
    "a secret in a condition": ([op("a", when="@<secret.KEY>")], "[0].params.when", "runner"),
    "a sleep": ([op("a", {"second": 1}, type="sleep")], "[0].payload", "seconds"),
    "waiting for what runs last": ([op("tidy", runOn="always"), op("b", dependsOn="tidy")], "", "cycle"),
    "no type": ([{"name": "a"}], "[0].type", "required"),
    "nothing": ([], "", "at least one"),
}


@pytest.mark.parametrize(("operations", "where", "what"), BAD.values(), ids=list(BAD))
def test_refusals(operations, where, what):
    ((path, text),) = problems(*operations).items()
    assert path.startswith(f"$.operations{where}")
    assert what in text


def test_every_problem_is_listed():
    found = problems(op("a", "@<x.out>"), 7, customerId=" ", params={"callbackUrl": "ftp://x"})
    assert set(found) == {"$.customerId", "$.params.callbackUrl", "$.operations[0].payload", "$.operations[1]"}


def test_only_a_likely_misspelling_is_warned_of():
    (warning,) = parse(op("a", maximumAtempts=1, bitrate=5)).warnings
    assert (warning.path, "maximumAttempts" in warning.text) == ("$.operations[0].params.maximumAtempts", True)


@pytest.mark.parametrize(
    ("text", "status", "named"),
    [
        ("{", 400, "not JSON"),
        (" ", 400, "is empty"),
        ("[" * 101 + "]" * 101, 422, "nesting"),
        ("[" * 10**6, 422, "nesting"),
        (" " * (9 << 20), 413, "request_bytes"),
    ],
    ids=["broken", "empty", "deep", "far too deep", "large"],
)
def test_limits_on_the_text(text, status, named):
    with pytest.raises(Refusal, match=named) as refusal:
        parse_agenda(text, Limits())
    assert refusal.value.status == status


def test_members_count_against_the_limit():
    assert parse(group("g", op("a"), op("b")), limits=Limits(operations=3))
    assert "limits.operations" in str(problems(group("g", op("a"), op("b")), limits=Limits(operations=2)))


def test_any_text_can_be_escaped():
    chance = Random(1)
    for _ in range(3000):
        text = "".join(chance.choices(["@", "<", ">", "@<", "::", "?", "a.out", "/"], k=chance.randint(1, 8)))
        assert parts_of(escape(text)) == (text,)
        assert "".join(part.text if isinstance(part, Reference) else escape(part) for part in parts_of(text)).replace(
            "@@<", "@<"
        ) == text.replace("@@<", "@<")


def test_a_mangled_agenda_is_accepted_or_refused_and_nothing_else():
    chance, verdicts = Random(2), set()
    junk = [
        None,
        True,
        -1,
        1e308,
        10**400,
        "",
        "nan",
        "@<",
        "@<op1.out::~>",
        "\0",
        [],
        [[]],
        [None],
        {},
        {"not": []},
        {"name": {}},
    ]

    def mangle(value):
        if chance.random() < 0.02:
            return chance.choice(junk)
        if isinstance(value, dict):
            return {key: mangle(inner) for key, inner in value.items()}
        return [mangle(inner) for inner in value] if isinstance(value, list) else value

    for _ in range(1500):
        try:
            verdicts.add(bool(parse_agenda(json.dumps(mangle(random_agenda(chance, "acme", True))), Limits())))
        except Refusal:
            verdicts.add(False)
    assert verdicts == {True, False}
