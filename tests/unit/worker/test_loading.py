"""Finding the worker that `shoal worker` names."""

import sys

import pytest

from shoal import ShoalError
from shoal.cli.worker import load_worker


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "jobs").mkdir()
    source = "from shoal import Worker\nworker, other = Worker(name='first'), Worker(name='second')\n"
    (tmp_path / "jobs/resizing.py").write_text("\ufeff" + source, newline="\r\n")
    (tmp_path / "no_workers.py").write_text("worker = 3\n")
    (tmp_path / "bad_import.py").write_text("import not_installed_anywhere\n")
    yield
    for name in ("jobs", "jobs.resizing", "resizing", "no_workers"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("target", "name"),
    [("jobs.resizing:other", "second"), ("jobs.resizing", "first"), ("jobs/resizing.py:other", "second")],
)
def test_a_module_or_a_file(target, name):
    assert load_worker(target).name == name


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("nowhere.tasks:worker", "there is no module 'nowhere.tasks'"),
        (":worker", "there is no module ''"),
        (".jobs", "there is no module '.jobs'"),
        ("jobs.resizing:wroker", "use jobs.resizing:worker or jobs.resizing:other"),
        ("no_workers", r"add `worker = Worker\(\)`"),
    ],
)
def test_a_wrong_name(target, complaint):
    with pytest.raises(ShoalError, match=complaint):
        load_worker(target)


def test_the_modules_own_missing_import_is_not_blamed_on_its_name():
    with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
        load_worker("bad_import")
