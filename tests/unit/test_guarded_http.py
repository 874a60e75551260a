"""The guard is tested with a stand-in resolver and connector, so no socket is opened. The rest talks to loopback."""

import asyncio
import errno
import gzip
import os
import re
import threading
import zlib
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from shoal.addresses import AddressGuard
from shoal.guarded_http import CallFailed, CallRefused, GuardedClient, Reply
from shoal.local.ports import free_ports

PUBLIC = "93.184.215.14"
NOT_PUBLIC = (
    "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.0.1 198.18.0.1 224.0.0.1 255.255.255.255 "
    ":: ::1 ::10.0.0.1 ::ffff:100.64.0.1 64:ff9b::a00:1 2001::1 2002:a00:1:: fc00::1 fe80::1 fec0::1 ff02::1 5f00::1"
)


class StandIn:
    """Resolves every name to the given addresses, and counts the sockets that the guard would have opened."""

    def __init__(self, *addresses):
        self.addresses, self.sockets = list(addresses), 0

    def open_socket(self, *_):
        self.sockets += 1
        raise OSError(errno.ENETUNREACH, "a stand-in")

    async def failure(self, url, allow=(), headers=None):
        client = GuardedClient(allow, lambda _: self.addresses, self.open_socket)
        with pytest.raises(CallFailed) as failed:
            await client.request("POST", url, headers=headers, timeout_seconds=30, maximum_reply_bytes=0)
        await client.close()
        return failed.value


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_a_private_address_is_refused_as_a_name_or_a_literal(address):
    for host in ("receiver.example", f"[{address}]" if ":" in address else address):
        stand_in = StandIn(address)
        failure = await stand_in.failure(f"http://{host}/")
        assert (type(failure), stand_in.sockets) == (CallRefused, 0)
        assert "[webhooks] allow" in str(failure)


@pytest.mark.parametrize("host", ["2130706433", "127.1", "0x7f.0.0.1", "0177.0.0.1"])
async def test_odd_spellings_gain_nothing(host):
    stand_in = StandIn("127.0.0.1")
    assert (type(await stand_in.failure(f"http://{host}/")), stand_in.sockets) == (CallRefused, 0)


@pytest.mark.parametrize(
    ("addresses", "allow", "sockets"),
    [
        ([PUBLIC], [], 1),
        (["10.0.0.1", PUBLIC], [], 1),
        (["10.0.0.1", "10.0.0.2"], [], 0),
        (["10.0.0.1"], ["10.0.0.0/24"], 1),
        (["10.0.1.1"], ["10.0.0.0/24"], 0),
    ],
)
async def test_only_vetted_addresses_are_tried(addresses, allow, sockets):
    stand_in = StandIn(*addresses)
    failure = await stand_in.failure("https://receiver.example/", allow)
    assert (stand_in.sockets, isinstance(failure, CallRefused)) == (sockets, not sockets)


def test_public_ipv6_and_mapped_allowed_addresses_pass():
    guard = AddressGuard(["10.0.0.0/8"])
    assert guard.objection("2606:2800:21f::1") == guard.objection("::ffff:10.0.0.1") == ""


@pytest.mark.parametrize(
    "url", ["", "ftp://host/", "//host", "http://", "http://host:99999", "http://[", "http://a b", "http://a\nb"]
)
async def test_only_http_urls(url):
    assert "http://" in str(await StandIn().failure(url))


async def test_a_silent_name_server_gets_one_question_and_holds_up_no_other_name():
    asked, may_answer = [], threading.Event()

    def look_up(host):
        asked.append(host)
        if host == "silent.example":
            may_answer.wait(60)
        return []

    client = GuardedClient([], look_up)

    async def failure(host, seconds):
        with pytest.raises(CallFailed) as failed:
            await client.request("GET", f"http://{host}/", timeout_seconds=seconds, maximum_reply_bytes=0)
        return str(failed.value)

    failures = await asyncio.gather(*(failure("silent.example", 0.1) for _ in range(200)))
    assert set(failures) == {"silent.example did not answer within 0.1 seconds"}
    assert await failure("other.example", 30) == "the name other.example cannot be resolved"
    assert sorted(asked) == ["other.example", "silent.example"]
    may_answer.set()
    await client.close()


@pytest.mark.parametrize(
    "headers",
    [
        {"a": "b\r\nHost: c"},
        {"a": "b\n"},
        {"a": "\0"},
        {"a": "\ud800"},
        {"a\nb": "c"},
        {"a: b": "c"},
        {"": "c"},
        {"é": "c"},
    ],
)
async def test_a_header_cannot_become_two(headers):
    stand_in = StandIn(PUBLIC)
    failure = await stand_in.failure("http://receiver.example/", headers=headers)
    assert (type(failure), stand_in.sockets) == (CallRefused, 0)


class Last(bytes):
    """The server closes the connection after it."""


@asynccontextmanager
async def calling(*raw_replies):
    """Gives a way to call a server, and the heads that it read. Each connection gets these replies, then silence."""
    requests, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(asyncio.IncompleteReadError):
            for raw in raw_replies:
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(raw)
                if isinstance(raw, Last):
                    writer.close()

    async def call(limit=100, seconds=30, method="GET", user="ann:hunter2@", **more):
        url = f"http://{user}receiver.example:{server.sockets[0].getsockname()[1]}/?token=hunter2"
        return await client.request(method, url, timeout_seconds=seconds, maximum_reply_bytes=limit, **more)

    client = GuardedClient(["127.0.0.0/8"], lambda _: ["127.0.0.1"])
    server = await asyncio.start_server(serve, "127.0.0.1")
    yield call, requests
    await client.close()
    for each in (*writers, server):
        each.close()


def reply(status, body=b"", *headers, length=None):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {length or len(body)}", "Connection: close", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


KEPT_ALIVE = b"HTTP/1.1 204 X\r\n\r\n"


async def test_a_post_is_not_sent_again_when_a_kept_connection_closes():
    async with calling(KEPT_ALIVE, Last()) as (call, requests):
        await call(method="POST")
        with pytest.raises(CallFailed, match="closed the connection"):
            await call(method="POST")
    assert len(requests) == 2


async def test_a_get_is_sent_again_when_a_kept_connection_closes():
    async with calling(KEPT_ALIVE, Last()) as (call, requests):
        assert [(await call()).status for _ in range(2)] == [204, 204]
    assert len(requests) == 3


async def test_a_handler_would_inherit_no_connection():
    async with calling(KEPT_ALIVE) as (call, requests):
        await call()
        server = "127.0.0.1", int(re.search(rb"Host: receiver.example:(\d+)", requests[0])[1])
        (kept,) = [each for each in psutil.Process().net_connections() if each.raddr == server]
        assert not os.get_inheritable(kept.fd)


async def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_ports(1)[0]}")
    async with calling(KEPT_ALIVE) as (call, _):
        assert (await call()).status == 204


async def test_headers_go_as_given_and_come_from_the_final_reply():
    early = b"HTTP/1.1 103 X\r\nLink: early\r\n\r\n"
    async with calling(early + reply(200, b"", "Name: Zoë")) as (call, requests):
        answer = await call(method="PUT", headers={"Empty": "", "Name": "Zoë", "Content-Type": "a/b"})
    assert (answer.headers["name"], "link" in answer.headers) == ("Zoë", False)
    sent = requests[0].decode().splitlines()
    assert {"PUT /?token=hunter2 HTTP/1.1", "Empty:", "Name: Zoë", "Content-Length: 0"} <= set(sent)
    assert [line for line in sent if line.startswith("Content-Type")] == ["Content-Type: a/b"]


async def test_nothing_of_one_request_is_left_in_the_next():
    async with calling(reply(200, b"ok")) as (call, requests):
        plain = await call(user="")
        for method in ("HEAD", "PUT"):
            await call(method=method, headers={"Host": "other", "Secret": "a"}, body=b"b")
            assert (await call(user=""), requests[-1]) == (plain, requests[0])


async def test_head_waits_for_no_body():
    async with calling(reply(200, length=5)) as (call, _):
        assert (await call(method="HEAD"))[::2] == (200, b"")


async def test_a_cancelled_call_leaves_the_client_working():
    async with calling(KEPT_ALIVE, b"") as (call, requests):
        await call()
        waiting = asyncio.create_task(call())
        while len(requests) < 2:
            await asyncio.sleep(0.01)
        waiting.cancel()
        assert (await call()).status == 204
    assert waiting.cancelled()


async def test_a_redirect_is_not_followed_and_a_cookie_is_not_kept():
    async with calling(reply(302, b"moved", "Location: /next", "Set-Cookie: a=b")) as (call, requests):
        assert [(await call())[::2] for _ in range(2)] == [(302, b"moved")] * 2
    assert len(requests) == 2
    assert b"Cookie" not in requests[1]
    assert b"Authorization: Basic" in requests[1]


@pytest.mark.parametrize(
    "raw",
    [reply(200, b"x" * 1000, length=1 << 40), reply(200, gzip.compress(b"x" * 5_000_000), "Content-Encoding: gzip")],
    ids=["endless", "compressed"],
)
async def test_a_long_reply_is_cut_short(raw):
    async with calling(raw) as (call, _):
        assert (await call())[2:] == (b"x" * 100, True)


@pytest.mark.parametrize("raw", [b"", reply(200, b"x", length=2)], ids=["silent", "stalled"])
async def test_a_slow_reply_is_cut_off(raw):
    async with calling(raw) as (call, _):
        with pytest.raises(CallFailed, match="did not answer within"):
            await call(seconds=0.1)


async def test_a_stalled_body_neither_undoes_a_status_nor_is_waited_out():
    async with calling(reply(200, b"x", length=2)) as (call, _):
        assert (await call(limit=0, seconds=86_400)).status == 200


@pytest.mark.parametrize("limit", [0, 100])
async def test_half_a_head_is_no_reply(limit):
    async with calling(Last(b"HTTP/1.1 200 OK\r\nContent-Ty")) as (call, _):
        with pytest.raises(CallFailed, match=r"incomplete|closed"):
            await call(limit)


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("aws-chunked", b"hello"),
        ("gzip", gzip.compress(b"hel") + gzip.compress(b"lo")),
        ("Deflate", zlib.compress(b"hello")),
    ],
    ids=["unknown", "gzip", "deflate"],
)
async def test_a_body_is_inflated_if_its_encoding_is_known(encoding, body):
    async with calling(reply(200, body, "Odd name : 1", f"Content-Encoding: {encoding} ")) as (call, _):
        assert (await call())[2:] == (b"hello", False)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_body_is_whole_or_cut_at_the_limit_or_no_reply(encoding, compress):
    whole, header = compress(b"hello" * 10), f"Content-Encoding: {encoding}"
    for body, most, expected in [
        (b"", 50, (b"", False)),
        (whole, 50, (b"hello" * 10, False)),
        (whole, 40, (b"hello" * 8, True)),
    ]:
        async with calling(reply(200, body, header)) as (call, _):
            assert (await call(most))[2:] == expected
    for broken in (b"hello", whole[:-6]):
        async with calling(reply(200, broken, header)) as (call, _):
            with pytest.raises(CallFailed, match="not valid HTTP"):
                await call()


async def test_a_failure_quotes_no_credentials():
    async with calling(b"220 mail ready\r\n\r\n") as (call, _):
        with pytest.raises(CallFailed, match="not valid HTTP") as failed:
            await call()
    assert "hunter2" not in str(failed.value)


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("Thu, 01 Jan 1970 00:02:00 GMT", 20), ("", 0), ("-5", 0), ("soon", 0)]
)
def test_reading_retry_after(header, seconds):
    assert Reply(429, {"Retry-After": header}, b"", False).retry_after_seconds(now_seconds=100) == seconds
