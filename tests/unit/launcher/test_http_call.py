import json

import pytest
from multidict import CIMultiDict

from shoal.domain.settings import Limits
from shoal.guarded_http import CallRefused, Reply
from shoal_pod_launcher.http.call import is_passing, output_json, read_call

URL = "https://example.test/a?b=1"


def call(**payload):
    return read_call(json.dumps({"url": URL} | payload), "key")


@pytest.mark.parametrize(
    ("payload", "method", "body", "content_type"),
    [
        ({}, "GET", None, None),
        ({"body": {"a": 1}}, "POST", b'{"a":1}', "application/json"),
        ({"body": "é", "method": "put"}, "PUT", "é".encode(), "text/plain; charset=utf-8"),
        ({"postData": '{"a": 1}', "postDataEncoding": "json"}, "POST", b'{"a": 1}', "application/json"),
        ({"postData": "AP8=", "postDataEncoding": "base64", "contentType": "a/b"}, "POST", b"\0\xff", "a/b"),
        ({"requestMethod": "DELETE", "postData": None, "headers": None}, "DELETE", None, None),
    ],
)
def test_requests(payload, method, body, content_type):
    made = call(**payload)

    assert (made.method, made.body, made.headers.get("Content-Type")) == (method, body, content_type)


def test_query_values_stay_text_and_the_users_headers_win():
    made = call(query={"q": "a&b=#", "n": [1, True]}, headers={"idempotency-key": "mine"})

    assert list(made.url.query.items()) == [("b", "1"), ("q", "a&b=#"), ("n", "1"), ("n", "true")]
    assert (made.headers, call().headers) == ({"idempotency-key": "mine"}, {"Idempotency-Key": "key"})


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"heders": {}}, "did you mean 'headers'"),
        ({"url": "file:///a"}, "http://"),
        ({"url": None}, "`url`"),
        ({"method": "CONNECT"}, "payload.method"),
        ({"timeoutSeconds": "soon"}, "payload.timeoutSeconds"),
        ({"headers": {"Content-Length": 1}}, "set from the body"),
        ({"postDataEncoding": "hex"}, "use one of: json, base64"),
        ({"postData": "!", "postDataEncoding": "base64"}, "not base64"),
    ],
)
def test_refusals(payload, cause):
    with pytest.raises(CallRefused, match=cause):
        call(**payload)


def test_which_statuses_retry():
    assert [status for status in range(300, 506) if is_passing(status)] == [408, 425, 429, 500, 502, 503, 504]


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("application/json", b'{"a": 1}', {"responseBody": '{"a": 1}', "responseJson": {"a": 1}}),
        ("application/json", b"1, 2", {"responseBody": "1, 2"}),
        ("text/plain; charset=latin-1", b"\xe9", {"responseBody": "é"}),
        ("text/plain; charset=nonsense", b"a", {"responseBody": "a"}),
    ],
)
def test_outputs(content_type, body, expected):
    reply = Reply(200, CIMultiDict({"Content-Type": content_type}), body, False)

    assert (
        json.loads(output_json(reply, Limits()))
        == {"responseCode": 200, "responseHeaders": {"content-type": content_type}} | expected
    )
