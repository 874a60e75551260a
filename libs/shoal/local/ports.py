"""Ports on loopback."""

import random
import socket
from collections.abc import Mapping
from itertools import chain, count

from shoal.config import ConfigError
from shoal.local.services import SERVICES

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8700
PUBLIC = ("api", "oarfish", "hatchery")
ROLES = (*PUBLIC, "kafka", "controller", *(f"{service} health" for service in SERVICES))
_QUIET = range(15_000, 32_000)
"""Below the ports of outgoing connections, one of which could take a server's port while it restarts."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError):
        return False
    return True


def free_ports(amount: int) -> range:
    """That many in a row."""
    while True:
        first = random.SystemRandom().choice(_QUIET)
        if all(map(is_free, ports := range(first, first + amount))):
            return ports


def choose_ports(wanted: int | None, configured: Mapping[str, int], saved: Mapping[str, int]) -> dict[str, int]:
    """A port for each of ROLES. `wanted` is --port, and `saved` is the last run's choice.

    A public port that is busy is an error unless any will do. The others follow on from it, or move aside.
    """
    if wanted == 0:
        is_reusable = saved and all(is_free(saved[role]) for role in PUBLIC)
        public = saved if is_reusable else dict(zip(ROLES, free_ports(len(ROLES)), strict=True))
    elif wanted:
        public = dict(zip(PUBLIC, count(wanted)))
    else:
        public = {**dict(zip(PUBLIC, count(DEFAULT_PORT))), **saved, **configured}
    ports: dict[str, int] = {}
    for place, role in enumerate(ROLES):
        if role in PUBLIC:
            if public[role] in ports.values() or not is_free(public[role]):
                advice = "stop what uses it, or give another --port (0 picks free ones)"
                raise ConfigError(f"port {public[role]} is not free for {role}; {advice}")
            ports[role] = public[role]
        else:
            options = chain([saved.get(role), ports[PUBLIC[0]] + place], iter(lambda: free_ports(1)[0], None))
            ports[role] = next(port for port in options if port and port not in ports.values() and is_free(port))
    return ports
