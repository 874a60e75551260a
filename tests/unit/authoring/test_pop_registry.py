from pathlib import Path

import pytest

from shoal.config import load_config
from tests.support.commands import shoal_command

REGISTRY = Path(__file__).with_name("registry.json")


@pytest.fixture
def cli(monkeypatch, capsys):
    return shoal_command(monkeypatch, capsys)


def test_a_registry_becomes_a_config_that_loads(cli, tmp_path):
    (file := tmp_path / "shoal.toml").write_text(cli("convert-registry", REGISTRY).out)
    handlers = load_config(file, {}).handlers
    transcode, inspect = handlers["transcode"], handlers["inspect"]

    assert list(handlers) == ["transcode", "inspect"]
    assert (transcode.image, transcode.environment) == ("registry.example/transcode:7", {"THREADS": "4"})
    assert (transcode.resources.cpu, transcode.resources.cpu_limit) == ("500m", "1.0")
    assert (transcode.pop.silence_seconds, transcode.schedule_timeout_seconds) == (30, 300)
    assert [volume.path for volume in transcode.volumes] == ["/app/config", "/in", "/out", "/app/dumps"]
    assert transcode.volumes[0].source["configMap"]["name"] == "transcode-settings"
    assert transcode.pod["metadata"]["labels"] == {"app": "tc", "team": "media"}
    assert transcode.pod["spec"]["containers"][0]["resources"] == {"requests": {"memory": "2Gi"}}
    assert inspect.pod["spec"]["containers"] == [
        {
            "name": "handler",
            "args": ["$(MY_POD_NAME)"],
            "securityContext": {"privileged": True, "allowPrivilegeEscalation": True},
        }
    ]


def test_what_is_not_carried_over_is_named(cli):
    named = [line.split(": ")[1] for line in cli("convert-registry", REGISTRY).err.splitlines()]

    assert named == [
        "$.basePodConfig.reapCompletedPods",
        "$.basePodConfig.memoryRequestCount",
        "$.transcode.podConfig.namePrefix",
        "$.transcode.podConfig.nfsSettings.nfsVersion",
        "$.transcode.podConfig.colour",
        "$.inspect",
        "$.logMessages",
        "$.unfinished",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "$: expected `object`"),
        ('{"a": {"podConfig": {"arguments": "x"}}}', "$.a.podConfig.arguments: expected `array`"),
        ('{"a": ', "line 1"),
    ],
)
def test_a_broken_registry_is_refused(cli, tmp_path, text, cause):
    (file := tmp_path / "registry.json").write_text(text)

    assert cause in cli("convert-registry", file, fails=True).err
