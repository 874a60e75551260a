"""How long `shoal list` and other commands take, as whole processes."""

import compileall
import json
import time
from pathlib import Path

import shoal
from tests.bench.figures import report, sized
from tests.support.kafka import any_kafka
from tests.support.system import Services

AGENDA = {"customerId": "bench", "operations": [{"name": "only", "type": "residentSample"}]}


def main():
    compileall.compile_dir(Path(shoal.__file__).parent, quiet=1)  # as pip does when it installs
    with any_kafka() as kafka, Services(kafka, services=["agenda-api", "scheduler"]) as system:
        with shoal.Client(data=system.data) as client:
            for _ in range(sized(1000, 25)):
                newest = client.submit(AGENDA).id
            client.wait(newest)
        (system.folder / "agenda.json").write_text(json.dumps(AGENDA))

        def seconds(arguments, expected):
            started = time.perf_counter()
            done = system.cli(*arguments)
            took = time.perf_counter() - started
            assert done.returncode == 0 and expected in done.stdout, done
            return took

        for arguments, expected, target in [
            (["list"], newest, 0.3),
            (["list", "--json"], newest, 0.3),
            (["show", "@latest"], newest, None),
            (["validate", "agenda.json"], "is valid", None),
            (["submit", "agenda.json", "--watch"], "succeeded in", None),
        ]:
            samples = [seconds(arguments, expected) for _ in range(sized(15, 2))]
            report(f"shoal {' '.join(arguments)}", samples, "s", at_most=target)
