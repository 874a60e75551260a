"""An agenda as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from msgspec import UNSET

from shoal.domain.operations import OperationPlan
from shoal.domain.references import references_in


def flowchart(operations: Sequence[OperationPlan]) -> str:
    return "\n".join(["flowchart LR", *_lines(operations, count(1), "  ")])


def _lines(operations: Sequence[OperationPlan], numbers: Iterator[int], indent: str) -> Iterator[str]:
    nodes = {operation.name: f"n{next(numbers)}" for operation in operations}
    for operation in operations:
        node, label = nodes[operation.name], _label(operation)
        if operation.members:
            yield f'{indent}subgraph {node} ["{label}"]'
            yield from _lines(operation.members, numbers, indent + "  ")
            yield f"{indent}end"
        else:
            yield f'{indent}{node}["{label}"]' if operation.params.for_each is None else f'{indent}{node}[["{label}"]]'
    ordinary = [operation for operation in operations if operation.params.run_on == "success"]
    needed = {name for operation in ordinary for name in operation.needs}
    last = [operation.name for operation in ordinary if operation.name not in needed]
    for operation in operations:
        run_on = operation.params.run_on
        arrow = "-->" if run_on == "success" else f"-. {run_on} .->"
        for name in last if operation.runs_last else operation.needs:
            yield f"{indent}{nodes[name]} {arrow} {nodes[operation.name]}"


def _label(operation: OperationPlan) -> str:
    params, lines = operation.params, [operation.name]
    if operation.type not in (operation.name, "group"):
        lines[0] += f" ({operation.type})"
    if type(params.for_each) is list:
        lines.append(f"for each of {len(params.for_each)}")
    elif params.for_each is not None:
        lines.append(f"for each of {_sources(params.for_each)}")
    if params.when is not UNSET:
        lines.append(f"depending on {_sources(params.when) or 'a condition'}")
    return "<br>".join(_escape(line) for line in lines)


def _sources(value: object) -> str:
    """Only names: the values that they are compared with may be secrets."""
    return ", ".join(dict.fromkeys("/".join((each.name, *each.pointer)) for _, each in references_in(value)))


def _escape(text: str) -> str:
    return re.sub(r"[^\w ,./()-]", lambda found: f"#{ord(found[0])};", text)
