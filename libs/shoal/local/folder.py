"""The data folder: its lock, its format, and what must be the same after a restart."""

import fcntl
import os
import secrets
import stat
from pathlib import Path

import msgspec
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from shoal.config import ConfigError
from shoal.connection import CONNECTION_FILE

FORMAT_VERSION = 1


class Identity(msgspec.Struct):
    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    broker_password: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    ports: dict[str, int] = {}


class DataFolder:
    """Only one process can have it open."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.connection_file = self.path / CONNECTION_FILE
        self._identity_file = self.path / "identity.json"
        try:
            self._make_private()
            self.lock = self._take_lock()
            self._check_format()
            (self.path / "logs").mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot use {path} as the data folder ({error.strerror}); give another --data") from None

    def read_identity(self) -> Identity:
        try:
            return msgspec.json.decode(self._identity_file.read_bytes(), type=Identity)
        except FileNotFoundError:
            return Identity()
        except msgspec.DecodeError as error:
            raise ConfigError(f"{self._identity_file} is damaged ({error}); delete it to get a new token") from None

    def save_identity(self, identity: Identity) -> None:
        _write_privately(self._identity_file, identity)

    def save_connection(self, connection: dict[str, object]) -> None:
        _write_privately(self.connection_file, connection)

    def _make_private(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & stat.S_ISVTX:
            raise ConfigError(f"{self.path} is shared with other users; give --data a folder of its own")
        self.path.chmod(0o700)

    def _take_lock(self) -> int:
        lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        # The broker holds it too, and takes a moment to follow a supervisor that was killed.
        patiently = Retrying(
            retry=retry_if_exception_type(BlockingIOError),
            stop=stop_after_delay(1),
            wait=wait_fixed(0.05),
            reraise=True,
        )
        try:
            patiently(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(lock, 20).decode().strip()
            advice = "stop it, or give another --data"
            raise ConfigError(f"Shoal is already running in {self.path} (process {holder}); {advice}") from None
        os.ftruncate(lock, 0)
        os.write(lock, b"%d\n" % os.getpid())
        return lock

    def _check_format(self) -> None:
        file = self.path / "format"
        if not file.exists():
            _write_privately(file, FORMAT_VERSION)
        if (found := file.read_text(errors="replace").strip()) != str(FORMAT_VERSION):
            advice = "use the Shoal that wrote it, or another --data"
            raise ConfigError(f"{self.path} is in format {found[:20]!r}, not {FORMAT_VERSION}; {advice}")


def _write_privately(file: Path, value: object) -> None:
    """Whole or not at all, even through a power cut."""
    draft = file.with_name(f"{file.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
