"""The manual's calls, by a client that knows the hatchery only through reflection."""

import json
import re
import shlex
import subprocess

from tests.support.tools import ROOT, conda_program


def test_grpcurl_publishes_pulls_acknowledges_and_seeks(start_shoal):
    system = start_shoal("", ["scheduler", "hatchery"])
    calls = re.search(r"```sh\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL)[1]
    script = f'grpcurl() {{ {shlex.join(conda_program("grpcurl", "grpcurl", "grpcurl"))} "$@"; }}\n{calls}'
    environment = system.cli_environment | {"HATCHERY": system.connection["hatchery"], "TOKEN": system.token}
    output = subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
    _, _, first, _, _, again = json.loads(f"[{re.sub(r'(?m)}$(?=.[{])', '},', output, flags=re.DOTALL)}]")
    assert [(each["data"], each["index"]) for each in first["messages"]] == [("aGVsbG8=", "0")]
    assert [each["data"] for each in again["messages"]] == ["aGVsbG8=", "Ynll"]
