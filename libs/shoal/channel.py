"""A client's gRPC channel to the hatchery."""

import os
from pathlib import Path

import grpc

from shoal.connection import NotConnected, authorization

CA_FILE_VARIABLE = "SHOAL_HATCHERY_CA_FILE"
TLS_PREFIX = "tls://"
_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # A new channel makes a new connection, and does not wait out the back-off of an earlier one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.enable_retries", 0),
    # Without pings, a subscriber on a half-open connection would wait for ever.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def open_channel(address: str, ca_file: str | Path = "") -> grpc.aio.Channel:
    """It uses TLS if a CA file is named, here or in the environment, or if the address is tls://HOST:PORT."""
    if address.startswith(("http://", "https://")):
        raise NotConnected(f"the hatchery's address is HOST:PORT or {TLS_PREFIX}HOST:PORT, not {address}")
    ca_file = ca_file or os.environ.get(CA_FILE_VARIABLE, "")
    if ca_file or address.startswith(TLS_PREFIX):
        credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
        return grpc.aio.secure_channel(address.removeprefix(TLS_PREFIX), credentials, _OPTIONS)
    return grpc.aio.insecure_channel(address, _OPTIONS)


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    """A call's metadata."""
    return (("authorization", authorization(token)),)
