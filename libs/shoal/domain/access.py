"""Who may do what."""

import base64
import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    customer_ids: frozenset[str] = frozenset()
    """'*' stands for every customer."""
    operation_types: frozenset[str] = frozenset()
    """What it may serve as a worker, for any customer. '*' stands for every type."""
    read_only: bool = False
    is_operator: bool = False

    @property
    def sees_all(self) -> bool:
        return "*" in self.customer_ids

    def may_read(self, customer_id: str) -> bool:
        return self.sees_all or customer_id in self.customer_ids

    def may_write(self, customer_id: str) -> bool:
        return not self.read_only and self.may_read(customer_id)

    def may_serve(self, operation_type: str) -> bool:
        return not self.read_only and not self.operation_types.isdisjoint({"*", operation_type})


OPERATOR = Caller(frozenset("*"), frozenset("*"), is_operator=True)


def hash_token(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def token_from(authorization: str) -> str:
    """The token in an Authorization header: Bearer, or the Basic password. Empty if there is none."""
    scheme, _, credentials = authorization.strip().partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""
