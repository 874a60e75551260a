"""The published JSON Schema says what the parser does."""

import json
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from shoal.domain.agenda import read_agenda
from shoal.domain.built_ins import BUILT_IN_TYPES
from shoal.domain.conditions import OPERATORS
from shoal.domain.params import AGENDA_PARAMS, OPERATION_PARAMS
from shoal.domain.problems import Refusal
from shoal.domain.settings import Limits

SCHEMA = json.loads(files("shoal_schemas").joinpath("agenda.schema.json").read_text())
OPERATION = SCHEMA["$defs"]["operation"]
VALUES = [
    *(None, True, False, 0, 1, -1, 1.5, 2e9, "2", "true", "always", "first", "https://example.com/done"),
    *([], ["first"], {}, {"ge": [1, 2]}, {"ge": [1]}, {"not": {"any": [True]}}, {"operationsJsonPointer": "/a"}),
]


def agenda(**fields):
    return {"customerId": "acme", "operations": [{"name": "first", "type": "t"}, {"name": "2", "type": "t"}]} | fields


def with_operation(**fields):
    others = [{"name": name, "type": "t"} for name in ("first", "2", "true", "always", "https://example.com/done")]
    return agenda(operations=[*others, {"name": "tried", "type": "t"} | fields])


def assert_same_verdict(document):
    try:
        accepted = bool(read_agenda(document, Limits()))
    except Refusal:
        accepted = False
    assert Draft202012Validator(SCHEMA).is_valid(document) == accepted, document


def test_it_names_every_param_operator_and_built_in():
    Draft202012Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]["params"]["properties"]) == set(AGENDA_PARAMS)
    assert set(OPERATION["properties"]["params"]["properties"]) == set(OPERATION_PARAMS)
    assert set(SCHEMA["$defs"]["condition"]["properties"]) == set(OPERATORS)
    assert set(OPERATION["properties"]["type"]["examples"]) == BUILT_IN_TYPES - {"agendaUpdate"}


@pytest.mark.parametrize("param", AGENDA_PARAMS)
def test_it_judges_an_agendas_params_as_the_parser_does(param):
    for value in VALUES:
        assert_same_verdict(agenda(params={param: value}))
    assert_same_verdict(agenda(**{param: 1}))


@pytest.mark.parametrize("param", OPERATION_PARAMS)
def test_it_judges_an_operations_params_as_the_parser_does(param):
    for value in VALUES:
        assert_same_verdict(with_operation(params={param: value}))
    assert_same_verdict(with_operation(**{param: 1}))


@pytest.mark.parametrize("field", ["customerId", "id", "title", "linkId", "cid", "operations", "params"])
def test_it_judges_fields_as_the_parser_does(field):
    for value in (None, "", "text", 7, 1.5, [], {}):
        assert_same_verdict(agenda(**{field: value}))
