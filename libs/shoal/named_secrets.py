"""`@<secret.NAME>`: a runner fills it in just before the handler runs, so its value never enters Kafka.

The store is a folder for each customer, with a file for each secret. A mounted Kubernetes Secret is such a folder.
"""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote_plus

from shoal.config import Config
from shoal.domain.secrets import scrub
from shoal.domain.values import Json, dump, load, size_bytes
from shoal.messages.runners import Task

_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)


class SecretUnavailable(Exception):
    """The attempt cannot start. The text says why, and is safe to show."""


class Filled(NamedTuple):
    payload_json: str
    secrets: tuple[str, ...] = ()
    """The values that went in: keep them out of logs and errors with `scrub`, and out of the output with `withhold`."""


class SecretStore:
    def __init__(self, config: Config) -> None:
        chosen = config.secrets.folder
        self._folder = (config.folder / chosen if chosen else config.data / "secrets").absolute()
        self._payload_bytes = config.limits.payload_bytes

    def fill(self, task: Task) -> Filled:
        """The task's payload with its customer's secrets in place. Raises SecretUnavailable."""
        if not task.extras or not task.extras.secret_slots:
            return Filled(task.payload_json)
        slots = task.extras.secret_slots
        names = dict.fromkeys(name for slot in slots for name in slot.parts[1::2])
        values = {name: self._read(task.customer_id, name) for name in names}
        added_bytes = sum(len(values[name]) for slot in slots for name in slot.parts[1::2])
        if size_bytes(task.payload_json) + added_bytes > self._payload_bytes:
            limit = self._payload_bytes
            raise SecretUnavailable(f"with its secrets the payload is over {limit} bytes (limits.payload_bytes)")
        root = [load(task.payload_json)]
        for slot in slots:
            steps: list[Json] = [0, *load(slot.path_json)]
            holder: Json = root
            for step in steps[:-1]:
                holder = holder[step]
            holder[steps[-1]] = "".join(values[part] if index % 2 else part for index, part in enumerate(slot.parts))
        return Filled(dump(root[0]), tuple(value for value in values.values() if value))

    def _read(self, customer_id: str, name: str) -> str:
        customer = quote_plus(customer_id)
        if customer.strip(".") and _NAME.fullmatch(name):
            try:
                return (self._folder / customer / name).read_text(encoding="utf-8-sig").removesuffix("\n")
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                raise SecretUnavailable(f"secret {name!r} cannot be read: {error.strerror}") from None
            except UnicodeDecodeError:
                raise SecretUnavailable(f"secret {name!r} is not UTF-8 text") from None
        raise SecretUnavailable(
            f"customer {customer_id!r} has no secret {name!r}; the operator adds it as {customer}/{name} in the store"
        )


def withhold(output_json: str, secrets: Collection[str]) -> str:
    """An output without the named secrets that its handler repeated."""

    def walk(value: Json) -> Json:
        if type(value) is dict:
            return {scrub(key, secrets): walk(inner) for key, inner in value.items()}
        if type(value) is list:
            return [walk(inner) for inner in value]
        return scrub(str(value), secrets) if type(value) is str or str(value) in secrets else value

    return dump(walk(load(output_json))) if secrets else output_json
