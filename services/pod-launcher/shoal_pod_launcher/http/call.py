"""An `http` operation's payload as a request, and the reply as its output."""

from base64 import b64decode
from contextlib import suppress
from email.message import Message
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct
from yarl import URL

from shoal.domain.problems import Refusal, from_validation, which_of
from shoal.domain.settings import Limits
from shoal.domain.values import Json, dump, load, load_untrusted, plain_text, size_bytes
from shoal.guarded_http import CallRefused, Reply, parse_url

Scalar = str | int | float | bool
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class _Payload(Struct, rename="camel"):
    url: str
    method: str = ""
    query: dict[str, Scalar | list[Scalar]] = {}
    headers: dict[str, Scalar] = {}
    body: Json = UNSET
    content_type: str = ""
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 60
    accept_statuses: frozenset[int] = frozenset()
    # POP's names
    request_method: str = ""
    post_data: Json = UNSET
    post_data_encoding: Literal["", "json", "base64"] = ""


class Call(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None
    timeout_seconds: float
    accept_statuses: frozenset[int]


def read_call(payload_json: str, idempotency_key: str) -> Call:
    """Raises CallRefused."""
    payload = _read_payload(load(payload_json))
    body, content_type = _body(payload)
    method = (payload.method or payload.request_method or ("GET" if body is None else "POST")).upper()
    if method not in _METHODS:
        raise CallRefused(f"payload.method: use one of {', '.join(_METHODS)}")
    query = [
        (name, plain_text(value))
        for name, values in payload.query.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    headers = {name: plain_text(value) for name, value in payload.headers.items()}
    given = {name.lower() for name in headers}
    if given & {"content-length", "transfer-encoding"}:
        raise CallRefused("payload.headers: Content-Length and Transfer-Encoding are set from the body; remove them")
    defaults = {"Content-Type": payload.content_type or content_type, "Idempotency-Key": idempotency_key}
    headers |= {name: value for name, value in defaults.items() if value and name.lower() not in given}
    url = parse_url(payload.url)
    url = url.extend_query(query) if query else url
    return Call(method, url, headers, body, payload.timeout_seconds, payload.accept_statuses)


def is_passing(status: int) -> bool:
    """Whether the same request may get a better status later."""
    return status in (408, 425, 429) or (status >= 500 and status not in (501, 505))


def reply_text(reply: Reply) -> str:
    header = Message()
    header["Content-Type"] = reply.headers.get("Content-Type", "")
    try:
        return reply.body.decode(header.get_content_charset("utf-8"), "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return reply.body.decode(errors="replace")


def output_json(reply: Reply, limits: Limits) -> str:
    """Raises CallRefused if it is too large."""
    text = reply_text(reply)
    headers = {name.lower(): value for name, value in reply.headers.items()}
    output: Json = {"responseCode": reply.status, "responseHeaders": headers, "responseBody": text}
    if "json" in headers.get("content-type", ""):
        with suppress(Refusal):
            output["responseJson"] = load_untrusted(
                text, msgspec.structs.replace(limits, nesting=limits.nesting - 1), "the reply"
            )
    if size_bytes(whole := dump(output)) > limits.payload_bytes or reply.is_cut_short:
        raise CallRefused(f"the reply makes an output of over {limits.payload_bytes} bytes (limits.payload_bytes)")
    return whole


def _read_payload(value: Json) -> _Payload:
    if isinstance(value, dict):
        known = _Payload.__struct_encode_fields__
        if unknown := next((key for key in value if key not in known), None):
            advice = which_of(unknown, known)
            raise CallRefused(f"payload: `http` has no field {unknown[:100]!r}{advice}")
        value = {key: inner for key, inner in value.items() if inner is not None}
    try:
        return msgspec.convert(value, _Payload, strict=False)
    except msgspec.ValidationError as error:
        problem = from_validation(error, "payload", _Payload)
        raise CallRefused(f"{problem.path}: {problem.text}") from None


def _body(payload: _Payload) -> tuple[bytes | None, str]:
    content = payload.post_data if payload.body is UNSET else payload.body
    if content is UNSET:
        return None, ""
    if not isinstance(content, str):
        return dump(content).encode(), "application/json"
    if payload.post_data_encoding == "base64":
        try:
            return b64decode("".join(content.split()), validate=True), "application/octet-stream"
        except ValueError:
            raise CallRefused("payload.postData is not base64, as postDataEncoding says") from None
    return content.encode(), "application/json" if payload.post_data_encoding else "text/plain; charset=utf-8"
