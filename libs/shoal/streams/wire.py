"""What the hatchery and its clients agree on beyond the protos."""

from typing import Any

import msgspec

CUSTOMER_METADATA = "shoal-customer"
"""Names the customer that a call acts for, percent-encoded."""
READER_METADATA = "shoal-reader"
"""Names a call's reader. Without it, each streaming call is a reader, and all other calls together are one."""


def as_bytes(data: Any) -> bytes:
    """Bytes stay as they are, text becomes UTF-8, and anything else JSON."""
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    return data.encode() if isinstance(data, str) else msgspec.json.encode(data)
