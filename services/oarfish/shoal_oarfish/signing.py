"""Standard Webhooks signatures.

Each customer has keys of its own, so that none can forge a call to another's receiver. They are derived from the
operator's, so nothing is stored, and every replica agrees.
"""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache

from shoal.config import ConfigError

PREFIX = "whsec_"
KEY_BYTES = range(24, 65)


class Signer:
    def __init__(self, secrets: Sequence[str], operator_token: str) -> None:
        if not secrets and not operator_token:
            raise ConfigError("oarfish has nothing to sign webhooks with; set `token`, or `secrets` in [webhooks]")
        self._operator_keys = [*map(_key_of, secrets)] or [_derive(operator_token.encode(), "webhooks")]
        self._macs = lru_cache(4096)(lambda customer: [hmac.new(key, None, "sha256") for key in self._keys(customer)])

    def secrets(self, customer_id: str) -> list[str]:
        """What a receiver verifies with. Any one will do."""
        return [PREFIX + b64encode(key).decode() for key in self._keys(customer_id)]

    def headers(self, customer_id: str, delivery_id: str, time_seconds: int, body: bytes) -> dict[str, str]:
        signed = f"{delivery_id}.{time_seconds}.".encode() + body
        signatures = []
        for prepared in self._macs(customer_id):
            (mac := prepared.copy()).update(signed)
            signatures.append(f"v1,{b64encode(mac.digest()).decode()}")
        return {
            "Content-Type": "application/json",
            "webhook-id": delivery_id,
            "webhook-timestamp": str(time_seconds),
            "webhook-signature": " ".join(signatures),
        }

    def _keys(self, customer_id: str) -> list[bytes]:
        if not customer_id:
            return self._operator_keys
        # What is signed always holds a dot. Hex holds none, so no signature can ever be a customer's key.
        return [_derive(key, f"customer {customer_id.encode().hex()}") for key in self._operator_keys]


def _derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


def _key_of(secret: str) -> bytes:
    try:
        key = b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        key = b""
    if len(key) not in KEY_BYTES:
        raise ConfigError(
            f"each of [webhooks] secrets must be {PREFIX} and 24 to 64 bytes in base64; "
            f'make one with: echo "{PREFIX}$(openssl rand -base64 32)"'
        )
    return key
