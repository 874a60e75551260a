"""Giving an operation's references their values, and keeping track of the secrets that they carry."""

from collections.abc import Collection
from functools import reduce
from zlib import crc32

from msgspec import Raw

from shoal.domain.conditions import holds
from shoal.domain.operations import secret_name
from shoal.domain.references import (
    NothingThere,
    Part,
    Path,
    Reference,
    Unresolvable,
    as_text,
    follow,
    join,
    parts_of,
    rewrite,
)
from shoal.domain.secrets import hidden_in, may_hold_secrets, redact, secrets_in
from shoal.domain.settings import MIB, Limits
from shoal.domain.values import Json, dump, load, nests_deeper, opening, preview, size_bytes
from shoal.messages.runners import SecretSlot
from shoal_scheduler.core.model import DONE, ROOT, Agenda, Operation

Twins = tuple[Json, Json]
"""A value, and what is shown of it: the very same object if it holds no secret."""
WORTH_KEEPING_PARSED = 1000
MOST_READ_BYTES = 16 * MIB
"""By one operation's params. Not a setting: a forEach's list is resolved again after a restore, and must not change."""


class NoOutput(Exception):
    """A reference without a default names an operation that has no output, so its own operation is skipped."""


class Resolver:
    def __init__(self, operation: Operation, limits: Limits) -> None:
        self._operation, self._limits = operation, limits
        self._secrets: dict[str, None] = {}
        self._slots: list[SecretSlot] = []
        self._room = limits.payload_bytes
        self.read_bytes = 0
        """A measure of the work done."""

    def condition_holds(self) -> bool:
        answer = holds(self._operation.plan.params.when, self._resolve_param, self._show)
        self._secrets.clear()  # only the answer goes any further
        return answer

    def items(self) -> tuple[list[Json], list[Json]]:
        expression = self._operation.plan.params.for_each
        if type(expression) is str and isinstance(reference := parts_of(expression)[0], Reference):
            items, shown = self._twins(reference)
        else:
            items = self._resolve_param(expression)
            shown = self._redact(items) if self._secrets or self._written_secrets() else items
        if type(items) is not list:
            raise Unresolvable(f"forEach needs a list, but {expression[:300]} is {self._show(shown)}")
        return items, shown

    def prepare_input(self) -> None:
        """Set the operation's payload and profile, and what is shown of them."""
        operation, plan, limits = self._operation, self._operation.plan, self._limits
        if plan.params.profile:
            profile = self._resolve_param(plan.params.profile)
            if profile is not None and (type(profile) is not str or len(profile) > 256 or self._secrets):
                raise Unresolvable(f"a profile is a name, not {self._show(profile)}")
            operation.profile = profile or ""
        payload = plan.payload if plan.is_literal else rewrite(plan.payload, self._fill)
        text = dump(payload)
        self.read_bytes += len(text)
        if size_bytes(text) > limits.payload_bytes:
            raise self._too_large()
        check_room(operation.agenda, len(text), limits)
        if len(text) > 2 * limits.nesting and nests_deeper(payload, text, limits.nesting):
            raise Unresolvable(f"the payload nests more than {limits.nesting} deep (limits.nesting)")
        operation.input_json, operation.secret_slots = text, tuple(self._slots)
        operation.agenda.held_bytes += len(text)
        if self._secrets or self._written_secrets() or may_hold_secrets(text):
            self._secrets.update(dict.fromkeys(secrets_in(payload)))
            shown = self._redact(payload)
            if shown != payload:
                operation.shown_input_json = dump(shown)
                operation.secrets = tuple(self._secrets | dict.fromkeys(hidden_in(payload, shown)))
        operation.input_digest = crc32((operation.shown_input_json or text).encode())

    def _fill(self, parts: tuple[Part, ...], path: Path) -> Json:
        if not any(type(part) is Reference and part.name.startswith("secret.") for part in parts):
            return join(parts, self._look_up_for_payload)
        pieces = [""]
        for part in parts:
            if isinstance(part, str):
                pieces[-1] += part
            elif (name := secret_name(part)) and self._target(part) is None:
                pieces += name, ""
            else:
                pieces[-1] += as_text(self._look_up_for_payload(part), part)
        if len(pieces) > 1:
            self._slots.append(SecretSlot(dump(path), tuple(pieces)))
        return "".join(f"@<secret.{piece}>" if index % 2 else piece for index, piece in enumerate(pieces))

    def _resolve_param(self, value: Json) -> Json:
        self.read_bytes += len(dump(value))
        return rewrite(value, lambda parts, _: join(parts, self._look_up_for_param))

    def _look_up_for_param(self, reference: Reference) -> Json:
        value = self._look_up(reference)
        if self.read_bytes > MOST_READ_BYTES:
            raise Unresolvable(f"its params and what they refer to come to more than {MOST_READ_BYTES} bytes")
        return value

    def _look_up_for_payload(self, reference: Reference) -> Json:
        read_before, value = self.read_bytes, self._look_up(reference)
        self._room -= self.read_bytes - read_before
        if self._room < 0:
            raise self._too_large()
        return value

    def _look_up(self, reference: Reference) -> Json:
        value, shown = self._twins(reference)
        if type(value) in (str, dict, list):
            self.read_bytes += len(value if type(value) is str else dump(value))
        if shown is not value:
            self._secrets.update(dict.fromkeys(hidden_in(value, shown)))
        return value

    def _twins(self, reference: Reference) -> Twins:
        try:
            whole, shown = self._whole(reference)
            value = follow(whole, reference.pointer)
        except (NoOutput, NothingThere) as absence:
            if reference.has_default:
                return reference.default, reference.default
            if isinstance(absence, NoOutput):
                raise
            met = self._show(follow(shown, reference.pointer[: absence.steps]))
            step = reference.pointer[absence.steps][:100]
            raise Unresolvable(f"{reference.text[:300]} finds nothing: there is no {step!r} in {met}") from None
        return value, value if shown is whole else follow(shown, reference.pointer)

    def _whole(self, reference: Reference) -> Twins:
        operation, name = self._operation, reference.name
        if target := self._target(reference):
            if name.endswith(".error"):
                error = None if target.state in DONE else target.text or target.state
                return error, error
            if target.state != "succeeded":
                fate = "failed" if target.state == "failed" else f"was {target.state}"
                raise NoOutput(f"{target.name!r} has no output: it {fate}")
            return output_of(target)
        if name.startswith("pop."):
            own = operation.agenda.id if name == "pop.agendaId" else operation.name
            return own, own
        while not (operation.is_item and name in ("index", operation.plan.params.item_name)):
            operation = operation.scope
        index = int(operation.place)
        if name == "index":
            return index, index
        if not hasattr(for_each := operation.scope, "item_values"):  # as after a restore
            for_each.item_values = Resolver(for_each, self._limits).items()
        items, shown = for_each.item_values
        return items[index], shown[index]

    def _target(self, reference: Reference) -> Operation | None:
        name, _, part = reference.name.rpartition(".")
        scope = self._operation
        while part in ("out", "error") and scope.number != ROOT:
            scope = scope.scope
            if target := scope.members.get(name):
                return target
        return None

    def _written_secrets(self) -> list[Collection[str]]:
        """Those in the text of the agenda, and of whatever was generated around the operation."""
        operation = self._operation
        found: list[Collection[str]] = [operation.agenda.secrets] if operation.agenda.secrets else []
        while operation.number != ROOT:
            if operation.source_secrets:
                found.append(operation.source_secrets)
            operation = operation.scope
        return found

    def _redact(self, value: Json) -> Json:
        return reduce(redact, self._written_secrets(), redact(value, self._secrets))

    def _show(self, value: Json) -> str:
        return preview(self._redact(opening(value)))

    def _too_large(self) -> Unresolvable:
        return Unresolvable(f"the payload is larger than {self._limits.payload_bytes} bytes (limits.payload_bytes)")


def check_room(agenda: Agenda, more_bytes: int, limits: Limits) -> None:
    if agenda.held_bytes + more_bytes > limits.agenda_bytes:
        raise Unresolvable(f"the agenda's payloads and outputs pass {limits.agenda_bytes} bytes (limits.agenda_bytes)")


def output_of(operation: Operation) -> Twins:
    if hasattr(operation, "values"):
        return operation.values
    if not hasattr(operation, "members"):
        value = load(operation.output_json)
        twins = value, value if operation.shown_output_json is None else load(operation.shown_output_json)
        if len(operation.output_json) < WORTH_KEEPING_PARSED:
            return twins
    else:
        parts = {each.place: output_of(each) for each in operation.members.values() if each.state == "succeeded"}
        value = _gathered(operation, {place: real for place, (real, _) in parts.items()})
        is_clean = all(real is shown for real, shown in parts.values())
        shown = value if is_clean else _gathered(operation, {place: shown for place, (_, shown) in parts.items()})
        twins = value, shown
    operation.values = twins
    return twins


def shown_output_of(scope: Operation, at_most: int) -> str:
    """A group's or forEach's output as text, without parsing its members'. Empty if it is too long."""
    members = scope.members.values()
    texts = {each.place: each.shown_output_json or each.output_json for each in members if each.state == "succeeded"}
    if not all(texts.values()) or sum(map(len, texts.values())) > at_most:
        return ""
    if scope.is_for_each:
        text = f"[{','.join([texts.get(index, 'null') for index in range(scope.items)])}]"
    else:
        text = dump({place: Raw(text) for place, text in texts.items()})
    return text if size_bytes(text) <= at_most else ""


def _gathered(scope: Operation, outputs: dict[str | int, Json]) -> Json:
    return [outputs.get(index) for index in range(scope.items)] if scope.is_for_each else outputs
