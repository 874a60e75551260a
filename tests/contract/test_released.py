"""No change may break what is in released/. After a change that does not, run `python -m tests.contract.record`."""

import json

import pytest

from shoal.kafka.codec import codec_for
from tests.contract import avro, surfaces
from tests.contract.record import released_facts, releases

ADVICE = "run `python -m tests.contract.record`"


def holds(ours, theirs):
    """We may have more fields, or fewer."""
    if isinstance(theirs, dict):
        return all(holds(ours[key], theirs[key]) for key in theirs.keys() & ours.keys())
    return all(map(holds, ours, theirs)) if isinstance(theirs, list) else ours == theirs


@pytest.mark.parametrize("name", avro.SCHEMAS)
def test_a_schema_and_each_released_one_read_one_another(name):
    current = avro.release_of(topic := avro.SCHEMAS[name])
    assert [text for old in releases(name) for text in avro.breaks(old, current)] == []
    assert avro.header_of(current) in map(avro.header_of, releases(name)), ADVICE
    for old in releases(name):
        for message, record in old["records"].items():
            (decoded,) = codec_for(topic).decode(bytes.fromhex(record)).messages
            assert type(decoded).__name__ == message
            assert holds(avro.as_plain(decoded), avro.as_plain(avro.golden(old, message)))


@pytest.mark.parametrize("name", surfaces.SURFACES)
def test_a_surface_keeps_what_was_released(name):
    assert released_facts(name), ADVICE
    assert surfaces.breaks(released_facts(name), surfaces.SURFACES[name]()) == []


def with_one_more_field(release, **field):
    schema = json.loads(release["schema"])
    schema["fields"][1]["type"]["items"][0]["fields"].append({"name": "more", "type": "long", **field})
    # The last byte ends the list of messages, and a zero before it is the new field.
    return release | {"schema": json.dumps(schema), "records": {k: v + "00" for k, v in release["records"].items()}}


def test_the_checks_tell_a_safe_change_of_a_schema_from_a_breaking_one():
    logs, tasks = (avro.release_of(avro.SCHEMAS[name]) for name in ("Logs", "Commands"))
    assert avro.breaks(logs, with_one_more_field(logs, default=0)) == []
    assert "the new cannot read LogLines" in avro.breaks(logs, with_one_more_field(logs))[0]
    assert "the old cannot read LogLines" in avro.breaks(with_one_more_field(logs), logs)[0]
    assert avro.breaks(logs, logs | {"records": {}}) == ["LogLines is gone"]
    more = tasks | {"choices": {"AttemptFailed.retry": [*tasks["choices"]["AttemptFailed.retry"], "soon"]}}
    assert "gains 'soon'" in avro.breaks(tasks, more)[0]
    assert avro.breaks(more, tasks) == ["AttemptFailed.retry no longer takes 'soon'"]


def test_the_checks_tell_a_safe_change_of_the_api_from_a_breaking_one():
    old, document = set(surfaces.openapi_facts(surfaces.api_document())), surfaces.api_document()
    parameters = document["paths"]["/agenda"]["get"]["parameters"]
    parameters.append({"name": "more", "in": "query", "schema": {"type": "string"}})
    assert surfaces.breaks(old, set(surfaces.openapi_facts(document))) == []
    parameters[-1]["required"] = True
    document["components"]["schemas"]["Problem"]["properties"]["text"]["type"] = "integer"
    found = surfaces.breaks(old, set(surfaces.openapi_facts(document)))
    assert found == ["no longer: Problem.text string", "now: GET /agenda requires more"]
