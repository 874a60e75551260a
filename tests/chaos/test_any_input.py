"""Schemathesis writes requests, valid and not, from each service's own OpenAPI document."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLES = {"api": 8, "oarfish": 50}
# Oarfish reads this body itself, so its document does not describe it.
STATUSES = [
    '{"jobId": "j", "state": "COMPLETED"}',
    '{"detail": {"jobId": [], "status": "ERROR"}}',
    "[]",
    '{"jobId": 1}',
]
ENVELOPE = {
    "type": "object",
    "required": ["Type", "Message"],
    "properties": {"Type": {"const": "Notification"}, "Message": {"anyOf": [{"enum": STATUSES}, {"type": "string"}]}},
    "examples": [{"Type": "Notification", "Message": status} for status in STATUSES],
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("door", ["api", "oarfish"])
def test_no_request_gives_a_500_or_a_reply_that_the_document_does_not_allow(capped, door, tmp_path):
    url = capped.connection[door]
    document = capped.client(url=url).get("/openapi.json").json()
    for operation in (each for path in document["paths"].values() for each in path.values()):
        # One would hold the reply for up to an hour, and the other leaves out fields that are otherwise required.
        kept = (each for each in operation.get("parameters", ()) if each["name"] not in ("wait", "byFields"))
        operation["parameters"] = list(kept)
    if door == "oarfish":
        document["paths"]["/notify"]["post"]["requestBody"] = {"content": {"application/json": {"schema": ENVELOPE}}}
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    # 503 says that the machine was too busy, and is allowed.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", 503]'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", f"--url={url}"]
    options = [
        f"--header=Authorization: Bearer {capped.token}",
        "--checks=not_a_server_error,response_schema_conformance",
        "--phases=examples,fuzzing",
        f"--max-examples={EXAMPLES[door]}",
        "--generation-deterministic",
        "--suppress-health-check=all",
        "--request-timeout=120",
        "--report-har-path=calls.har",
    ]
    done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr
    calls = json.loads((tmp_path / "calls.har").read_text())["log"]["entries"]
    statuses = Counter(call["response"]["status"] // 100 for call in calls if call["request"]["method"] == "POST")
    assert statuses[2], "no request got as far as a change"
