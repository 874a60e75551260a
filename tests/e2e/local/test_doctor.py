"""`shoal doctor` on installations that are not well."""

import pytest
import tomli_w

from shoal.local.doctor import Doctor
from shoal.local.ports import free_ports


@pytest.fixture
def examine(tmp_path):
    def examine(**settings):
        (file := tmp_path / "shoal.toml").write_text(tomli_w.dumps(settings))
        return {finding.check: finding for finding in Doctor(file, tmp_path).examine()}

    return examine


def test_each_problem_comes_with_its_fix(examine, kafka, tmp_path):
    (tmp_path / "api.sqlite").write_text("not a database " * 100)
    findings = examine(
        kafka={"client": kafka, "prefix": "never-used"},
        handlers={"probe": {"command": ["./probe"]}, "fine": {"command": ["sh"]}, "encode": {"image": "encode"}},
        launcher={"kubernetes": {"kubeconfig": "missing.yaml"}},
    )
    problems = {name: finding for name, finding in findings.items() if finding.verdict == "problem"}
    assert problems.keys() - {"disk"} == {"topics", "database", "handlers", "kubernetes", "services"}
    assert all(finding.fix for finding in problems.values())
    assert problems["handlers"].text == "cannot run './probe' of [handlers.probe]"
    assert (findings["kafka"].verdict, findings["java"].verdict) == ("ok", "skipped")


def test_postgresql_is_asked_and_its_password_never_shown(examine, postgres):
    assert examine(api={"database": postgres})["database"].verdict == "ok"
    for url in (f"postgresql://shoal:hunter2@127.0.0.1:{free_ports(1)[0]}/shoal", "postgresql://shoal:hunter2%@[/"):
        finding = examine(api={"database": url})["database"]
        assert finding.verdict == "problem" and "hunter2" not in repr(finding)
