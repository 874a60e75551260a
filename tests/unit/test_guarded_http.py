"""The guard is tested with a stand-in resolver and connector, so no socket is opened. The rest talks to loopback."""

import asyncio
import errno
import gzip
import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp.abc import AbstractResolver

from shoal.addresses import AddressGuard
from shoal.guarded_http import CallFailed, CallRefused, GuardedClient, Reply

PUBLIC = "93.184.215.14"
NOT_PUBLIC = (
    "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.0.1 198.18.0.1 224.0.0.1 255.255.255.255 "
    ":: ::1 ::10.0.0.1 ::ffff:100.64.0.1 64:ff9b::a00:1 2001::1 2002:a00:1:: fc00::1 fe80::1 fec0::1 ff02::1 5f00::1"
)


class StandIn(AbstractResolver):
    """Resolves every name to the given addresses, and counts the sockets that the guard would have opened."""

    def __init__(self, *addresses):
        self.addresses, self.sockets = addresses, 0

    async def resolve(self, host, port=0, family=socket.AF_INET):
        common = {"hostname": host, "port": port, "family": family, "proto": 0, "flags": 0}
        return [common | {"host": address} for address in self.addresses]

    async def close(self):
        pass

    def open_socket(self, *_):
        self.sockets += 1
        raise OSError(errno.ENETUNREACH, "a stand-in")

    async def failure(self, url, allow=()):
        client = GuardedClient(allow, self, self.open_socket)
        with pytest.raises(CallFailed) as failed:
            await client.request("POST", url, timeout_seconds=30, maximum_reply_bytes=0)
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


@asynccontextmanager
async def calling(raw_reply):
    """Gives a way to call a server that sends these bytes and then hangs, and the requests that it read."""
    requests, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(raw_reply)

    async def call(limit=100, seconds=30):
        url = f"http://ann:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}/?token=hunter2"
        return await client.request("GET", url, timeout_seconds=seconds, maximum_reply_bytes=limit)

    client, server = GuardedClient(["127.0.0.0/8"]), await asyncio.start_server(serve, "127.0.0.1")
    yield call, requests
    await client.close()
    for each in (*writers, server):
        each.close()


def reply(status, body=b"", *headers, length=None):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {length or len(body)}", "Connection: close", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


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


async def test_a_stalled_body_does_not_undo_a_status():
    async with calling(reply(200, b"x", length=2)) as (call, _):
        assert (await call(limit=0)).status == 200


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
