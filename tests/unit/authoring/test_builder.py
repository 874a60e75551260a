import json

import pytest

from shoal import Agenda, index, item, secret
from shoal.authoring.builder import AgendaOptions, OperationOptions
from shoal.domain.agenda import parse_agenda
from shoal.domain.params import AGENDA_PARAMS, OPERATION_PARAMS
from shoal.domain.settings import Limits


def operations_of(agenda):
    return parse_agenda(agenda.to_json(), Limits()).document["operations"]


PAYLOADS = {
    "a whole output": (lambda out: out, "@<probe.out>"),
    "a part": (lambda out: out["sizes"][0], "@<probe.out::/sizes/0>"),
    "an awkward key": (lambda out: out["a/b~c"], "@<probe.out::/a~1b~0c>"),
    "a default": (lambda out: out["codec"].or_else("h264"), "@<probe.out::/codec?h264>"),
    "null if skipped": (lambda out: out.or_else(None), "@<probe.out::/?>"),
    "in an f-string": (lambda out: f"{out['w']}x{out['h']}", "@<probe.out::/w>x@<probe.out::/h>"),
    "deep inside": (lambda out: {"a": (1, [out])}, {"a": [1, ["@<probe.out>"]]}),
    "data that looks like a reference": (lambda out: "@<probe.out>", "@@<probe.out>"),
    "a secret": (lambda out: f"Bearer {secret('key')}", "Bearer @<secret.key>"),
}


@pytest.mark.parametrize(("payload", "expected"), PAYLOADS.values(), ids=list(PAYLOADS))
def test_passing_an_output_writes_the_reference(payload, expected):
    agenda = Agenda("acme")
    agenda.add("encode", payload(agenda.add("probe").out))
    assert operations_of(agenda)[1]["payload"] == expected


def test_comparisons_become_conditions():
    agenda = Agenda("acme")
    out = agenda.add("probe").out
    agenda.add("encode", when=(out["height"] >= 720) & ~(out["still"] | out["codec"].is_in(["gif"])))
    still_or_gif = {"any": ["@<probe.out::/still>", {"in": ["@<probe.out::/codec>", ["gif"]]}]}
    assert operations_of(agenda)[1]["params"] == {
        "when": {"all": [{"ge": ["@<probe.out::/height>", 720]}, {"not": still_or_gif}]}
    }


def test_a_groups_item_is_not_hidden_by_its_members():
    agenda = Agenda("acme")
    rendition = agenda.group("rendition", for_each=[360, 720])
    rendition.add("encode", [rendition.item, item, index], for_each=range(2))
    (group,) = operations_of(agenda)
    assert group["operations"][0]["payload"] == [f"@<{group['params']['as']}>", "@<item>", "@<index>"]
    assert group["params"]["as"] != "item"


def test_names_come_from_types_and_never_repeat():
    agenda = Agenda("acme")
    agenda.add("other", name="encode-2")
    names = [agenda.add("encode").name, agenda.group().add("encode").name, agenda.add("Encode").name]
    assert names == ["encode", "encode-3", "Encode-4"]
    with pytest.raises(ValueError, match="already has an operation named 'ENCODE'"):
        agenda.add("x", name="ENCODE")


def test_a_child_agenda_keeps_its_own_references_and_can_use_its_parents():
    parent, child = Agenda("acme"), Agenda("acme")
    probe = parent.add("probe")
    child.add("publish", [probe.out, child.add("probe").out, "@<"])
    parent.add("agendaPost", {"postData": child})
    publish = operations_of(parent)[1]["payload"]["postData"]["operations"][1]
    assert publish["payload"] == ["@<probe.out>", "@@<probe.out>", "@@@<"]
    with pytest.raises(ValueError, match=r"@<probe\.out> is from another agenda"):
        child.to_json()


def test_options_are_the_languages_params():
    fields = {field for field, _ in OPERATION_PARAMS.values()} - {"item_name", "generator"}
    assert OperationOptions.__optional_keys__ == fields | {"params"}
    assert AgendaOptions.__optional_keys__ == {field for field, _ in AGENDA_PARAMS.values()} | {"params"}
    agenda = Agenda("acme", title="Clip", priority=2, params={"mine": 1})
    agenda.add("tidy", depends_on=[agenda.add("work")], run_on="always")
    assert json.loads(agenda.to_json()) == {
        "customerId": "acme",
        "title": "Clip",
        "params": {"mine": 1, "priority": 2},
        "operations": [
            {"name": "work", "type": "work"},
            {"name": "tidy", "type": "tidy", "params": {"dependsOn": ["work"], "runOn": "always"}},
        ],
    }


MISTAKES = {
    "an `if` on an output": (lambda agenda, probe: bool(probe.out == 1), "pass it as `when`"),
    "a loop over an output": (lambda agenda, probe: list(probe.out), "pass it as `for_each`"),
    "a forgotten .out": (lambda agenda, probe: agenda.add("x", probe), r"its output is `\.out`"),
    "a misspelt option": (lambda agenda, probe: agenda.add("x", foreach=[1]), "did you mean 'for_each'"),
    "a reference as a key": (lambda agenda, probe: agenda.add("x", {f"{probe.out}": 1}), "a key cannot"),
    "a negative index": (lambda agenda, probe: probe.out[-1], "an index from 0"),
    "a default that is a number": (lambda agenda, probe: probe.out.or_else(0), "a default is None, or text"),
}


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_explained_where_it_is_made(mistake, advice):
    agenda = Agenda("acme")
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake(agenda, agenda.add("probe"))
