"""Writing an agenda in Python. Passing one operation's output to another writes the reference."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Literal, TypedDict, Unpack

from shoal.authoring.values import Condition, Nested, Reference, unwritten, written
from shoal.domain.params import AGENDA_PARAMS, OPERATION_PARAMS, Readers
from shoal.domain.problems import did_you_mean
from shoal.domain.values import Json

_agenda_numbers = count(1)


class AgendaOptions(TypedDict, total=False):
    maximum_attempts: int
    maximum_parallel: int
    timeout_seconds: float
    priority: int
    callback_url: str
    default_insight: str
    do_not_run: bool
    params: Mapping[str, Any]
    """Your own, passed through as they are."""


class OperationOptions(TypedDict, total=False):
    depends_on: "Sequence[Operation]"
    maximum_attempts: int
    retry_delay_seconds: float
    timeout_seconds: float
    queue_timeout_seconds: float
    when: Condition | bool
    for_each: Reference | Sequence[Any]
    maximum_failures: int
    maximum_parallel: int
    run_on: Literal["success", "failure", "always"]
    profile: Reference | str
    cache_seconds: float
    params: Mapping[str, Any]
    """Your own, passed through as they are."""


class Operation:
    def __init__(self, agenda: int, fields: dict[str, Json]) -> None:
        self.name: str = fields["name"]
        self._agenda, self._fields = agenda, fields

    @property
    def out(self) -> Reference:
        return Reference(f"{self.name}.out", self._agenda)

    @property
    def error(self) -> Reference:
        """Why it failed, for an operation that has `run_on`."""
        return Reference(f"{self.name}.error", self._agenda)

    def __repr__(self) -> str:
        return f"the operation {self.name!r} (its output is `.out`)"


class Operations:
    """A list of operations that can be added to."""

    def __init__(self, agenda: int, names: dict[str, int], operations: list[Json]) -> None:
        self._agenda, self._operations = agenda, operations
        # The whole agenda shares these, so that a name inside a group can never hide one outside it.
        self._names = names

    def add(self, type: str, payload: Any = None, *, name: str = "", **options: Unpack[OperationOptions]) -> Operation:
        """Without a `name`, operations are called by their type: encode, encode-2, and so on."""
        fields = {} if payload is None else {"payload": written(payload, self._agenda)}
        return Operation(self._agenda, self._append(type, name, fields, options))

    def group(self, name: str = "", **options: Unpack[OperationOptions]) -> "Group":
        return Group(self._agenda, self._names, self._append("group", name, {"operations": []}, options))

    def _append(self, kind: str, name: str, fields: dict[str, Json], options: OperationOptions) -> dict[str, Json]:
        settings: dict[str, Any] = {**options}
        if "depends_on" in options:
            settings["depends_on"] = [operation.name for operation in options["depends_on"]]
        for option in settings.keys() & {"when", "for_each", "profile"}:
            settings[option] = written(settings[option], self._agenda)
        params = _params(settings, OPERATION_PARAMS)
        operation = {"name": self._claim(name, kind), "type": kind, **({"params": params} if params else {}), **fields}
        self._operations.append(operation)
        return operation

    def _claim(self, name: str, kind: str) -> str:
        if name.lower() in self._names:
            raise ValueError(f"this agenda already has an operation named {name!r} (case is ignored)")
        name = name or kind
        while name.lower() in self._names:
            self._names[kind.lower()] += 1
            name = f"{kind}-{self._names[kind.lower()]}"
        self._names[name.lower()] = 1
        return name


class Group(Operation, Operations):
    """Its output maps its members' names to their outputs."""

    def __init__(self, agenda: int, names: dict[str, int], fields: dict[str, Json]) -> None:
        Operation.__init__(self, agenda, fields)
        Operations.__init__(self, agenda, names, fields["operations"])
        if "forEach" in fields.get("params", ()):
            fields["params"]["as"] = f"item-{len(names)}"

    @property
    def item(self) -> Reference:
        """The group's own item, even inside a member that has `for_each` too."""
        if "forEach" not in self._fields.get("params", ()):
            raise ValueError(f"the group {self.name!r} has no `for_each`, so it has no item")
        return Reference(self._fields["params"]["as"], self._agenda)


class Agenda(Operations, Nested):
    def __init__(
        self, customer_id: str, *, id: str = "", title: str = "", link_id: str = "", **options: Unpack[AgendaOptions]
    ) -> None:
        super().__init__(next(_agenda_numbers), {}, [])
        params = _params(options, AGENDA_PARAMS)
        fields = {"id": id, "customerId": customer_id, "title": title, "linkId": link_id, "params": params}
        self._fields: dict[str, Json] = {key: value for key, value in fields.items() if value}

    def draft(self) -> dict[str, Json]:
        return self._fields | {"operations": self._operations}

    def to_json(self, indent: int | None = None) -> str:
        """The agenda as it would be POSTed."""
        text = json.dumps(self.draft(), indent=indent, ensure_ascii=False, allow_nan=False)
        if stray := unwritten(text):
            raise ValueError(f"{stray} is from another agenda, or is outside a payload, when, for_each and profile")
        return text


def _params(options: Mapping[str, Any], readers: Readers) -> dict[str, Json]:
    keys = {field: key for key, (field, _) in readers.items()}
    params = dict(options.get("params", {}))
    for option, value in options.items():
        if option in keys:
            params[keys[option]] = value
        elif option != "params":
            raise TypeError(f"there is no option {option!r}{did_you_mean(option, keys)}")
    return params
