import os
import stat

import pytest

from shoal.config import ConfigError
from shoal.local.folder import DataFolder


def test_it_is_private_and_keeps_its_identity(tmp_path):
    tmp_path.chmod(0o755)
    folder = DataFolder(tmp_path)
    folder.save_identity(identity := folder.read_identity())
    os.close(folder.lock)
    assert DataFolder(tmp_path).read_identity() == identity
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path, tmp_path / "identity.json")] == [0o700, 0o600]


def test_another_format_is_refused(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(ConfigError, match="is in format '2', not 1"):
        DataFolder(tmp_path)


def test_a_shared_folder_is_left_as_it_is(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(ConfigError, match="a folder of its own"):
        DataFolder(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="give another --data"):
        DataFolder(tmp_path / "file")


def test_a_damaged_identity_is_not_silently_replaced(tmp_path):
    (tmp_path / "identity.json").write_text("{")
    with pytest.raises(ConfigError, match="is damaged"):
        DataFolder(tmp_path).read_identity()
