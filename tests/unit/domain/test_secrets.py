import json

import pytest

from shoal.domain.secrets import hidden_in, may_hold_secrets, scrub, shown

CASES = [
    ({"credentials": {"user": "root1", "pins": [12345]}}, {"credentials": {"user": "***", "pins": ["***"]}}),
    ({"DB_PASSWORD": "sesame", "dsn": "db:sesame/x"}, {"DB_PASSWORD": "***", "dsn": "db:***/x"}),
    ({"Authorization": "Bearer abcdef", "copy": "abcdef"}, {"Authorization": "***", "copy": "***"}),
    ({"url": "ftp://me:sesame@host/"}, {"url": "ftp://me:***@host/"}),
    ({"token": "a", "text": "a banana"}, {"token": "***", "text": "*** banana"}),
]


@pytest.mark.parametrize(("value", "redacted"), CASES)
def test_what_is_hidden(value, redacted):
    assert may_hold_secrets(json.dumps(value))
    assert shown(value) == redacted


def test_what_is_not():
    value = {"maxTokens": 5, "key": "video.mp4", "password": "@<secret.DB>", "secret": False}
    assert shown(value) == value


def test_a_secret_is_found_again_from_its_gap():
    assert list(hidden_in({"u": "a-one1-b-two2"}, {"u": "a-***-b-***"})) == ["one1", "two2"]


def test_logs_hide_a_secret_as_json_prints_it():
    assert scrub(json.dumps({"p": 'naïve"quote'}), ['naïve"quote']) == '{"p": "***"}'
