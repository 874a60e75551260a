"""Finding a running Shoal: from arguments, else the environment, else the file that `shoal up` wrote."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

Door = Literal["api", "oarfish", "hatchery"]

CONNECTION_FILE = "connection.json"
TOKEN_VARIABLE = "SHOAL_TOKEN"
# SHOAL_API and its like are taken: they set the sections of a service's config.
ADDRESS_VARIABLES: dict[Door, str] = {
    "api": "SHOAL_URL",
    "oarfish": "SHOAL_OARFISH_URL",
    "hatchery": "SHOAL_HATCHERY_ADDRESS",
}


class ShoalError(Exception):
    """Something that the user can put right. The `shoal` command prints its text, and no stack trace."""


class NotConnected(ShoalError):
    """There is no telling where Shoal is, or it does not answer there."""


class Connection(NamedTuple):
    address: str
    """A URL, or HOST:PORT for the hatchery."""
    token: str

    def __repr__(self) -> str:
        return f"Connection({self.address!r})"


def authorization(token: str) -> str:
    """The value of the header, for HTTP and gRPC alike."""
    token = token.strip()  # one read from a file ends in a newline
    if not (token.isascii() and token.isprintable()):
        raise NotConnected("the token has a character that no token has; copy it again")
    return f"Bearer {token}"


def data_folder() -> Path:
    if named := os.environ.get("SHOAL_DATA"):
        return Path(named)
    from platformdirs import user_data_path

    return user_data_path("shoal")


def find(
    door: Door = "api", address: str | None = None, token: str | None = None, data: str | Path | None = None
) -> Connection:
    """A `data` folder that is named here counts for more than the environment."""
    variable = ADDRESS_VARIABLES[door]
    if data is None:
        address, token = address or os.environ.get(variable), token or os.environ.get(TOKEN_VARIABLE)
    address = address and address.rstrip("/")
    if address and token:
        return Connection(address, token)
    file = Path(data or data_folder()) / CONNECTION_FILE
    try:
        local = json.loads(file.read_bytes())
        found = Connection(local[door], token or local["token"])
    except FileNotFoundError:
        found = None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise NotConnected(f"cannot read {file} ({error}); `shoal up` writes it anew") from None
    # The local operator's token must never be sent to another system.
    if address and (found is None or address != found.address):
        raise NotConnected(f"there is no token for {address}; set {TOKEN_VARIABLE}")
    if found is None:
        raise NotConnected(
            f"no Shoal has started in {file.parent}; run `shoal up`, "
            f"point SHOAL_DATA at its folder, or set {variable} and {TOKEN_VARIABLE}"
        )
    return found
