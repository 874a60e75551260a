"""Running the `shoal` command inside the test's own process, which spares a start-up for each."""

import json

import pytest

from shoal.cli import main


def shoal_command(monkeypatch, capsys):
    """Gives `cli(*arguments, fails=False)`, which checks the exit code and returns `.out` and `.err`."""

    def cli(*arguments, fails=False):
        monkeypatch.setattr("sys.argv", ["shoal", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == fails, printed
        return printed

    cli.json = lambda *arguments: json.loads(cli(*arguments, "--json").out)
    return cli
