import json

import pytest

from shoal.config import Config
from shoal.messages.runners import SecretSlot
from shoal.named_secrets import SecretStore, SecretUnavailable, withhold
from tests.unit.launcher.tasks import task


@pytest.fixture
def store(tmp_path):
    files = {
        "acme/KEY": b"\xef\xbb\xbfk-123\r\n",
        "acme/BINARY": b"\xff",
        "other/KEY": b"theirs",
        "http%3A%2F%2Fa%2F1/KEY": b"url",
        "LOOSE": b"x",
    }
    for name, content in files.items():
        (file := tmp_path / "secrets" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return SecretStore(Config(data=tmp_path))


def test_only_the_slots_are_filled(store):
    payload = json.dumps({"a": [0, "slot"], "b": "@<secret.KEY>"})
    filled = store.fill(task(payload, secret_slots=(SecretSlot('["a", 1]', ("Bearer ", "KEY", "/", "KEY", "")),)))

    assert json.loads(filled.payload_json) == {"a": [0, "Bearer k-123/k-123"], "b": "@<secret.KEY>"}
    assert filled.secrets == ("k-123",)


@pytest.mark.parametrize(("customer", "value"), [("other", "theirs"), ("http://a/1", "url")])
def test_each_customer_has_its_own(store, customer, value):
    whole = task('""', customer, secret_slots=(SecretSlot("[]", ("", "KEY", "")),))

    assert store.fill(whole).payload_json == f'"{value}"'


@pytest.mark.parametrize(
    ("customer", "name"),
    [
        ("acme", "NONE"),
        ("acme", "../other/KEY"),
        ("acme/../other", "KEY"),
        (".", "LOOSE"),
        ("", "LOOSE"),
        ("acme", "BINARY"),
        ("x" * 999, "KEY"),
    ],
)
def test_what_is_not_the_customers_own_is_unavailable(store, customer, name):
    with pytest.raises(SecretUnavailable, match="secret"):
        store.fill(task('""', customer, secret_slots=(SecretSlot("[]", ("", name, "")),)))


def test_an_output_keeps_its_shape_without_them():
    output = {"1234": ["pin 1234", 1234, 91234, None], "token": "kept"}

    assert json.loads(withhold(json.dumps(output), ["1234"])) == {
        "***": ["pin ***", "***", 91234, None],
        "token": "kept",
    }
