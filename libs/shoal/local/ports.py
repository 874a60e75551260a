"""Ports on loopback."""

import random
import socket

LOOPBACK = "127.0.0.1"
_QUIET = range(15_000, 32_000)
"""Below the ports of outgoing connections, one of which could take a server's port while it restarts."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_ports(count: int) -> range:
    """That many in a row."""
    while True:
        first = random.SystemRandom().choice(_QUIET)
        if all(map(is_free, ports := range(first, first + count))):
            return ports
