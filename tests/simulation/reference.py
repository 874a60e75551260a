"""A plain, slow reading of the language's manual, to hold the scheduler against.

Timing decides which operations a failure cuts short, so it is told what was seen and asks whether that is allowed. It
shares no code with the scheduler.
"""

import json
import operator
import re
from zlib import crc32

from tests.simulation.authoring import PASSWORD
from tests.simulation.observer import by_name, output_of

COMPARISONS = {"ge": operator.ge, "lt": operator.lt, "ne": operator.ne}


def fingerprint(payload):
    return crc32(json.dumps(payload, sort_keys=True).replace(PASSWORD, "***").encode())


class Skip(Exception):
    pass


class Reference:
    def __init__(self, agenda, seen):
        self._seen, self._state = by_name(seen), seen.status.state
        self._may_cut = self._state == "cancelled" or any(each.state == "failed" for each in self._seen.values())
        self._explained = set()
        state, _ = self._group(agenda["operations"], "", {})
        if self._state != "cancelled":
            assert self._state == ("succeeded" if state == "succeeded" else "failed"), f"the agenda {self._state}"
        unexplained = [
            name for name, each in self._seen.items() if name not in self._explained and each.state == "succeeded"
        ]
        assert self._may_cut or not unexplained, f"{unexplained} should not have run"

    def _group(self, operations, prefix, outside):
        waiting, names, results = list(operations), dict(outside), {}
        while waiting:
            siblings = {each["name"] for each in operations}
            operation = next(each for each in waiting if self._needs(each, operations, siblings) <= results.keys())
            waiting.remove(operation)
            needs = [results[name][0] for name in self._needs(operation, operations, siblings)]
            state, output = names[operation["name"]] = results[operation["name"]] = self._run(
                operation, prefix, names, needs
            )
            if state == "succeeded" and "spawn" in operation.get("payload", {}):
                operations, waiting = [*operations, *output["operations"]], [*waiting, *output["operations"]]
        states = {state for state, _ in results.values()}
        outputs = {name: output for name, (state, output) in results.items() if state == "succeeded"}
        return ("failed" if "failed" in states else "cut" if "cut" in states else "succeeded"), outputs

    def _needs(self, operation, operations, siblings):
        named = set(re.findall(r'(?:@<|")((?:op|new)\w+?)(?:\.out|"\])', json.dumps(operation))) & siblings
        if "runOn" in operation.get("params", {}) and not named:
            return {each["name"] for each in operations if "runOn" not in each.get("params", {})}
        return named

    def _run(self, operation, prefix, names, needs):
        name, params = prefix + operation["name"], operation.get("params", {})
        run_on, all_done = params.get("runOn", "success"), all(state in ("succeeded", "skipped") for state in needs)
        if run_on == "success" and not all_done:
            return self._expect(name, "cut")
        if run_on == "failure" and (all_done or (self._state == "cancelled" and self._seen_state(name) == "skipped")):
            return self._expect(name, "skipped")
        if self._may_cut and self._seen_state(name) == "cut":
            assert run_on != "always", f"{name} should always run"
            return "cut", None
        per_item = "forEach" in params and f"@<{params['as']}>" in json.dumps(params.get("when"))
        try:
            if "when" in params and not per_item and not self._holds(params["when"], names):
                raise Skip
            items = self._resolve(params["forEach"], names) if "forEach" in params else None
        except Skip:
            return self._expect(name, "skipped")
        if items is None:
            return self._one(operation, name, names)
        results = [
            self._item(operation, f"{name}[{index}]", names | {params["as"]: item}, per_item)
            for index, item in enumerate(items)
        ]
        states = [state for state, _ in results]
        state = (
            "failed"
            if states.count("failed") > params.get("maximumFailures", 0)
            else "cut"
            if "cut" in states
            else "succeeded"
        )
        return self._expect(name, state, [output if state == "succeeded" else None for state, output in results])

    def _item(self, operation, name, names, is_asked):
        if self._may_cut and self._seen_state(name) == "cut":
            return "cut", None
        if is_asked and not self._holds(operation["params"]["when"], names):
            return self._expect(name, "skipped")
        return self._one(operation, name, names)

    def _one(self, operation, name, names):
        if operation["type"] == "group":
            return self._expect(name, *self._group(operation["operations"], f"{name}/", names))
        try:
            payload = self._resolve(operation["payload"], names)
        except Skip:
            return self._expect(name, "skipped")
        if payload.get("behave") == "broken" and self._seen_state(name) == "failed":
            return self._expect(name, "failed")
        assert self._seen_state(name) == "succeeded", f"{name} should have succeeded: {self._seen.get(name)}"
        output = output_of(self._seen[name])
        assert operation["type"] == "sleep" or output["saw"] == fingerprint(payload), f"{name} ran on the wrong input"
        return self._expect(name, "succeeded", output)

    def _expect(self, name, state, output=None):
        seen = self._seen_state(name)
        if seen == "cut" and self._may_cut:
            return "cut", None
        assert seen == state or (seen == "skipped" and state == "cut" and self._state == "cancelled"), (
            f"{name} is {seen}, not {state}"
        )
        assert state != "succeeded" or output_of(self._seen[name]) == output, f"{name} has the wrong output"
        self._explained.add(name)
        return seen, output

    def _seen_state(self, name):
        state = self._seen[name].state if name in self._seen else "waiting"
        assert state != "running", f"{name} is still running"
        return "cut" if state in ("waiting", "cancelled") else state

    def _holds(self, condition, names):
        ((comparison, operands),) = condition.items()
        return COMPARISONS[comparison](*self._resolve(operands, names))

    def _resolve(self, value, names):
        if isinstance(value, dict):
            return {key: self._resolve(inner, names) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._resolve(inner, names) for inner in value]
        if not isinstance(value, str) or not value.startswith("@"):
            return value
        if value.startswith("@@"):
            return value[1:]
        name, is_output, key, default = re.fullmatch(r"@<(\w+)(\.out)?(?:::/(\w*))?(?:\?(\w+))?>", value).groups()
        if not is_output:
            return names[name]
        state, output = names[name]
        if state != "succeeded" and not default:
            raise Skip
        return default if state != "succeeded" else output[key] if key else output
