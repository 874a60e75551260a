"""Random agendas that mix the whole language."""

TYPES = ("cut", "mix")
PASSWORD = "hunter2-do-not-show"


def random_agenda(chance, customer_id, breaks):
    params = {"maximumAttempts": chance.choice([2, "3"]), "callbackUrl": "http://receiver.test/done"}
    if chance.random() < 0.3:
        params["maximumParallel"] = chance.randint(1, 3)
    if chance.random() < 0.2:
        params["priority"] = chance.randint(-1, 1)
    return {"customerId": customer_id, "params": params, "operations": _Author(chance, breaks).operations([], [], 0)}


class _Author:
    def __init__(self, chance, breaks):
        self._chance, self._breaks, self._count = chance, breaks, 0

    def operations(self, outside, items, depth):
        chance, written, visible = self._chance, [], list(outside)
        for _ in range(chance.randint(1, 3 if depth else 6)):
            written.append(operation := self._operation(visible, items, depth))
            if "runOn" not in operation["params"]:
                visible.append(operation)
        chance.shuffle(written)
        return written

    def _operation(self, visible, items, depth):
        chance = self._chance
        self._count += 1
        operation = {"name": f"op{self._count}", "type": chance.choice(TYPES), "params": (params := {})}
        plain = [each["name"] for each in visible if each["type"] in TYPES and "forEach" not in each["params"]]
        if chance.random() < 0.25:
            lists = [[], [1, 2, 3], [0, 1], *(f"@<{name}.out::/list>" for name in plain[:2])]
            params |= {"forEach": chance.choice(lists), "as": f"item{self._count}"}
            params |= chance.choice([{}, {}, {"maximumFailures": 1}, {"maximumParallel": 1}])
            items = [*items, params["as"]]
        if chance.random() < 0.2:
            numbers = [*(f"@<{name}.out::/n>" for name in plain), *(f"@<{item}>" for item in items), 1]
            params["when"] = {chance.choice(["ge", "lt", "ne"]): [chance.choice(numbers), chance.randint(0, 2)]}
        if visible and chance.random() < 0.25:
            params["dependsOn"] = [chance.choice(visible)["name"]]
        if chance.random() < 0.15:
            params["runOn"] = chance.choice(["failure", "always"])
        kind = chance.random()
        if kind < 0.2 and depth < 2:
            return operation | {"type": "group", "operations": self.operations(visible, items, depth + 1)}
        if kind < 0.27:
            return operation | {"type": "sleep", "payload": {"seconds": chance.choice([0, 0.2, 3])}}
        payload = {
            "salt": chance.randint(0, 3),
            "inputs": [self._reference(visible, items) for _ in range(chance.randint(0, 2))],
        }
        if chance.random() < 0.1:
            payload["password"] = PASSWORD
        if kind < 0.34 and "forEach" not in params and "runOn" not in params:
            payload["spawn"] = f"new{self._count}"
            params["agenda.operation.generator"] = {"operationsJsonPointer": "/operations"}
        elif kind < 0.42:
            params["cacheSeconds"] = 1000
        if self._breaks and chance.random() < 0.15:
            payload["behave"] = "broken"
        elif chance.random() < 0.15:
            payload["behave"] = "flaky"
        return operation | {"payload": payload}

    def _reference(self, visible, items):
        options = [f"@<{item}>" for item in items] + ["@@<plain>"]
        for each in visible:
            options += [f"@<{each['name']}.out>", f"@<{each['name']}.out::/?gone>"]
        return self._chance.choice(options)
