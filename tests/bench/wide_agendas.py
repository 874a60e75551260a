"""The agendas of the `wide` benchmark, each with what it must give."""

import base64
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from tests.bench.shoal_engine import CUSTOMER
from tests.bench.workloads import CHAIN_IN_A_CROWD

GRAPH_SIZES, MOST_INPUTS = range(10, 100), 4
POP_SIZE, POP_ROOTS = 65, 40


class Sample(NamedTuple):
    agenda: bytes
    outputs: dict[str, str]
    logs: dict[str, list[str]]
    width: float
    """Operations over the longest path: how many are ready at once, on average."""


class Step(NamedTuple):
    payload: dict[str, Any]
    output: dict[str, Any]
    needs: Sequence[int] = ()
    lines: Sequence[str] = ()


def chain(type: str, lines: Sequence[str] = ()) -> Sample:
    steps = [Step({"n": 0}, {"n": 1}, (), lines)]
    for number in range(1, CHAIN_IN_A_CROWD):
        steps.append(Step({"n": _reference(number - 1, "/n")}, {"n": number + 1}, [number - 1], lines))
    return _sample(type, steps)


def heavy_chain(seed: int, size_bytes: int) -> Sample:
    """Each operation takes and gives a text that no other does, and that compresses badly."""
    text = base64.b64encode(random.Random(seed).randbytes(size_bytes * 3 // 4)).decode()
    outputs = [{"n": number, "text": text[number:] + text[:number]} for number in range(CHAIN_IN_A_CROWD + 1)]
    steps = [Step(outputs[0], outputs[1])]
    for number, output in enumerate(outputs[2:]):
        steps.append(Step({key: _reference(number, f"/{key}") for key in output}, output, [number]))
    return _sample("inc-and-rotate", steps)


def random_graph(seed: int) -> Sample:
    chance, steps = random.Random(seed), list[Step]()
    for number in range(chance.choice(GRAPH_SIZES)):
        own, needs = chance.randrange(1000), chance.sample(range(number), min(number, chance.randint(0, MOST_INPUTS)))
        total = own + sum(steps[need].output["n"] for need in needs)
        steps.append(Step({"terms": [own, *(_reference(need, "/n") for need in needs)]}, {"n": total}, needs))
    return _sample("sum", steps)


def like_pops(seed: int) -> Sample:
    """As POP's largest example, 15 kB: 40 operations that need nothing, then 25 that each log an earlier one's result.

    Its operations also sleep, which would hide the engine's time, so these do not.
    """
    chance, steps = random.Random(seed), list[Step]()
    for number in range(POP_SIZE):
        needs = [chance.randrange(number)] if number >= POP_ROOTS else []
        line = steps[needs[0]].output["actionData"] if needs else f"operation {number} has begun, and needs no other"
        message = _reference(needs[0], "/actionData") if needs else line
        action = {"action": "log", "paramsMap": {"sleepMilliseconds": 0, "logMessage": message}}
        output = {"actionData": f"the result of operation {number} in agenda {seed}"}
        steps.append(Step({"actions": [action], "resultPayload": output}, output, needs, [line]))
    return _sample("sample", steps)


def _reference(number: int, pointer: str) -> str:
    return f"@<op{number}.out::{pointer}>"


def _sample(type: str, steps: Sequence[Step]) -> Sample:
    depths: list[int] = []
    for step in steps:
        depths.append(1 + max((depths[need] for need in step.needs), default=0))
    named = {f"op{number}": step for number, step in enumerate(steps)}
    operations = [{"name": name, "type": type, "payload": step.payload} for name, step in named.items()]
    return Sample(
        msgspec.json.encode({"customerId": CUSTOMER, "operations": operations}),
        {name: msgspec.json.encode(step.output).decode() for name, step in named.items()},
        {name: list(step.lines) for name, step in named.items() if step.lines},
        len(steps) / max(depths),
    )
