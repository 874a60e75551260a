"""Which IP addresses a user may make a service connect to."""

from collections.abc import Iterable
from ipaddress import IPv6Address, ip_address, ip_network

_NOT_PUBLIC = tuple(
    ip_network(network)
    for networks in (
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24",
        "192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3",
        "::/3 4000::/2 8000::/1",  # everything outside global unicast
        "2001::/32 2001:db8::/32 2002::/16 3fff::/20",  # tunnels to IPv4, and documentation
    )
    for network in networks.split()
)


class AddressGuard:
    def __init__(self, allow: Iterable[str]) -> None:
        self._allowed = [ip_network(network, strict=False) for network in allow]

    def objection(self, address_text: str) -> str:
        """Why an IP address may not be reached, or nothing if it may."""
        try:
            address = ip_address(address_text)
        except ValueError:
            return f"{address_text} is not an IP address in its usual form"
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        if any(address in network for network in _NOT_PUBLIC) and not any(address in each for each in self._allowed):
            return f"{address} is not a public address; to reach it, list its range in [webhooks] allow"
        return ""
