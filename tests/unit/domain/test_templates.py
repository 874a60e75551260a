import pytest

from shoal.domain.catalog import Template
from shoal.domain.problems import Refusal
from shoal.domain.secrets import shown
from shoal.domain.settings import Limits
from shoal.domain.templates import expand


def expanded(written, payload=None, **static):
    template = Template(agenda={"linkId": written, "operations": [{"payload": written}]}, static_parameters=static)
    agenda = expand(template, payload, Limits())
    return agenda["operations"][0]["payload"], agenda["linkId"]


@pytest.mark.parametrize(
    ("written", "in_payload", "elsewhere"),
    [
        ("@<pop.payload::/n>", 5, 5),
        ("@<pop.transformRequest::/n>p", "5p", "5p"),
        ("@<pop.payload::/q?none>", "none", "none"),
        ("@<a.out>-@<pop.payload::/n>", "@<a.out>-5", "@<a.out>-5"),
        ("@<pop.payload::/sly>", ["@@<secret.KEY>"], ["@<secret.KEY>"]),
        ("@<pop.payload::/at><a.out>", "@@<a.out>", "@<a.out>"),
        ("@<live>", "@<a.out>", "@<a.out>"),
        ("x@<live>", "x@<a.out>", "x@<a.out>"),
        ("@@<pop.payload>", "@@<pop.payload>", "@<pop.payload>"),
    ],
)
def test_input_is_data_and_static_parameters_are_live(written, in_payload, elsewhere):
    payload = {"n": 5, "sly": ["@<secret.KEY>"], "at": "@"}
    assert expanded(written, payload, live="@<a.out>") == (in_payload, elsewhere)


def test_a_missing_input_is_named():
    with pytest.raises(Refusal, match=r"\$\.agenda\.linkId: @<pop.payload::/file> finds nothing"):
        expanded("@<pop.payload::/file>", {})


def test_a_secret_stays_hidden_under_its_new_key():
    template = Template(agenda={"operations": [{"payload": {"url": "x?k=@<pop.payload::/password>"}}]})
    assert "sesame" not in str(shown(expand(template, {"password": "sesame"}, Limits())))


def test_a_static_parameter_can_be_secret_by_its_own_name():
    static = {"password": "sesame", "credentials": {"user": "ali-baba"}}
    agenda = {"operations": [{"payload": ["@<password>", "@<credentials::/user>"]}]}
    expansion = expand(Template(agenda=agenda, static_parameters=static), {}, Limits())
    assert shown(expansion)["operations"] == [{"payload": ["***", "***"]}]
