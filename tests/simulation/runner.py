"""A runner that keeps the contract, on the simulated clock."""

import json

from shoal.messages import runners
from shoal.messages.topics import COMMANDS, TASKS
from tests.simulation.authoring import TYPES
from tests.simulation.log import Tail
from tests.simulation.reference import fingerprint


class Runner:
    def __init__(self, broker, chance, name):
        self.name, self.window = name, chance.randint(1, 6)
        self._broker, self._chance = broker, chance
        self._tasks = Tail(broker, TASKS["external"], from_start=False)
        self._unsent, self._beat_ms, self._heard_ms = [], 0, broker.now_ms
        self.active = {}
        self.cut_off_until_ms = 0

    def step(self, is_mended):
        now_ms = self._broker.now_ms
        for task, ends_ms in list(self.active.values()):
            if task.extras and task.extras.limited and now_ms - self._heard_ms > runners.CUT_OFF_MS:
                self._finish(task, runners.AttemptFailed(task.attempt_id, "cut off", "lost"))
            elif now_ms >= ends_ms:
                self._finish(task, self._outcome(task, is_mended))
        if now_ms < self.cut_off_until_ms:
            return
        self._heard_ms = now_ms
        for key, order in self._tasks.read():
            if key == self.name:
                self._take(order)
        if now_ms >= self._beat_ms:
            self._beat_ms = now_ms + runners.HEARTBEAT_MS
            alive = runners.RunnerAlive(self.name, "external", tuple(map(runners.ServedType, TYPES)), self.window)
            self._unsent += [(partition, alive) for partition in range(self._broker.partitions)]
        for partition in range(self._broker.partitions):
            if reports := [report for place, report in self._unsent if place == partition]:
                for _ in range(2 if self._chance.random() < 0.05 else 1):
                    self._broker.write(COMMANDS, partition, *reports)
        self._unsent.clear()

    def _take(self, order):
        is_active = order.attempt_id in self.active
        if isinstance(order, runners.StopAttempt) or (order.extras and order.extras.adopt and not is_active):
            self._finish(order, runners.AttemptFailed(order.attempt_id, "not running", "lost"))
        elif not is_active and len(self.active) >= self.window:
            self._unsent.append((order.partition, runners.AttemptDeclined(order.attempt_id, self.name)))
        elif not is_active:
            takes_ms = self._chance.choice([0, 0, 0, 100, 500, 2000, 12_000, 25_000])
            self.active[order.attempt_id] = order, self._broker.now_ms + takes_ms
            if takes_ms:
                self._unsent.append(
                    (order.partition, runners.AttemptProgressed(order.attempt_id, 10, order.payload_json))
                )

    def _finish(self, order, outcome):
        self.active.pop(order.attempt_id, None)
        self._unsent.append((order.partition, outcome))

    def _outcome(self, task, is_mended):
        payload = json.loads(task.payload_json)
        if payload.get("behave") == ("flaky" if task.attempt == 1 else "") or (
            payload.get("behave") == "broken" and not is_mended
        ):
            return runners.AttemptFailed(task.attempt_id, f"cannot do {task.payload_json}", log_tail=task.payload_json)
        # What it makes differs each time, so that a stale input downstream shows.
        number = self._chance.randint(0, 3)
        output = {
            "saw": fingerprint(payload),
            "n": number,
            "list": list(range(number)),
            "luck": self._chance.randrange(10**6),
        }
        if "password" in payload:
            output["address"] = f"ftp://host/{payload['password']}/file"
        if "spawn" in payload:
            first, second = f"{payload['spawn']}a", f"{payload['spawn']}b"
            output["operations"] = [
                {"name": first, "type": TYPES[0], "payload": {"n": number}},
                {"name": second, "type": TYPES[1], "payload": {"from": f"@<{first}.out>"}},
            ][:number]
        return runners.AttemptSucceeded(task.attempt_id, json.dumps(output))
