"""Turning a template and a run's input into an agenda."""

from collections.abc import Callable, Mapping
from itertools import groupby

from shoal.domain.catalog import Catalog, Schedule, Template
from shoal.domain.params import SCANNED_PARAMS
from shoal.domain.problems import Refusal, json_path
from shoal.domain.references import (
    NothingThere,
    Part,
    Path,
    Reference,
    Unresolvable,
    as_text,
    escape,
    follow,
    parts_of,
    rewrite,
)
from shoal.domain.secrets import hidden_in, shown
from shoal.domain.settings import Limits
from shoal.domain.values import Json, dump

PAYLOAD_NAMES = ("pop.payload", "pop.transformRequest")
CARRIED_SECRETS = "credentials"
"""An agenda's field for secrets that a template's references put under other keys, so that they stay hidden."""


def expand(
    template: Template, payload: Json, limits: Limits, more: Mapping[str, Json] | None = None
) -> dict[str, Json]:
    """`payload` and `more` are data. A static parameter is part of the template, so references in it stay live."""
    expansion = _Expansion(template.static_parameters, dict.fromkeys(PAYLOAD_NAMES, payload) | {**(more or {})}, limits)
    agenda: dict[str, Json] = _settle(rewrite(template.agenda, expansion.replace))
    if not agenda.get("title") and template.title:
        agenda["title"] = template.title
    if expansion.secrets:
        agenda[CARRIED_SECRETS] = [agenda.get(CARRIED_SECRETS), *expansion.secrets]
    return agenda


def expand_for(
    schedule: Schedule, catalog: Catalog, payload: Json, limits: Limits, more: Mapping[str, Json] | None = None
) -> dict[str, Json]:
    """The agenda for one firing. Checked each time, since the template can change after the schedule was made."""
    template = catalog.templates.get(schedule.agenda_template_id)
    if template is None or not template.is_visible_to(schedule.customer_id or ""):
        raise Refusal.of(404, f"there is no template {schedule.agenda_template_id!r}")
    agenda = expand(template, payload, limits, more)
    if agenda.get("customerId") not in (None, schedule.customer_id):
        raise Refusal.of(403, "the template's agenda belongs to another customer than the schedule")
    return agenda | {"customerId": schedule.customer_id}


class _Expansion:
    """Writes every string in the form that execution reads: data is escaped, and unknown references are kept."""

    def __init__(self, static: Mapping[str, Json], data: Mapping[str, Json], limits: Limits) -> None:
        self._values, self._data, self._limits = {**static, **data}, data, limits
        self._shown: dict[str, Json] = {}
        self._size = 0
        self.secrets: dict[str, None] = {}

    def replace(self, parts: tuple[Part, ...], path: Path) -> Json:
        try:
            if len(parts) == 1 and isinstance(only := parts[0], Reference) and only.name in self._values:
                value = self._look_up(only)
                return _map_strings(value, escape) if only.name in self._data else value
            return _written([inner for part in parts for inner in self._inside_text(part)])
        except Unresolvable as error:
            raise Refusal.of(422, str(error), json_path("$.agenda", path)) from None

    def _inside_text(self, part: Part) -> tuple[Part, ...]:
        if isinstance(part, str) or part.name not in self._values:
            return (part,)
        text = as_text(self._look_up(part), part)
        return (text,) if part.name in self._data else parts_of(text)

    def _look_up(self, reference: Reference) -> Json:
        whole = self._values[reference.name]
        try:
            value = follow(whole, reference.pointer)
        except NothingThere:
            if reference.has_default:
                return reference.default
            raise Unresolvable(f"{reference.text} finds nothing; supply that value, or add a ?default") from None
        self._size += len(dump(value))
        if self._size > self._limits.request_bytes:
            raise Unresolvable(f"the agenda grows past {self._limits.request_bytes} bytes (limits.request_bytes)")
        if reference.name not in self._shown:
            self._shown[reference.name] = shown({reference.name: whole})[reference.name]  # its name may say so too
        self.secrets |= dict.fromkeys(hidden_in(value, follow(self._shown[reference.name], reference.pointer)))
        return value


def _written(parts: list[Part]) -> str:
    pieces: list[str] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        text = "".join(part if isinstance(part, str) else part.text for part in run)
        if not is_text and pieces and pieces[-1].endswith("@"):
            raise Unresolvable(f"text that ends in '@' would turn the {text[:100]} after it into an escape")
        pieces.append(escape(text) if is_text else text)
    return "".join(pieces)


def _settle(owner: Json, is_operation: bool = False) -> Json:
    """Undo the escapes wherever execution does not look for references."""
    if type(owner) is not dict:
        return owner
    settled: dict[str, Json] = {}
    for key, value in owner.items():
        if key == "operations" and type(value) is list:
            settled[key] = [_settle(operation, True) for operation in value]
        elif is_operation and key == "params" and type(value) is dict:
            settled[key] = {name: inner if name in SCANNED_PARAMS else _plain(inner) for name, inner in value.items()}
        else:
            settled[key] = value if is_operation and key == "payload" else _plain(value)
    return settled


def _plain(value: Json) -> Json:
    return _map_strings(value, lambda text: text.replace("@@<", "@<"))


def _map_strings(value: Json, change: Callable[[str], str]) -> Json:
    if type(value) is dict:
        return {key: _map_strings(inner, change) for key, inner in value.items()}
    if type(value) is list:
        return [_map_strings(inner, change) for inner in value]
    return change(value) if type(value) is str else value
