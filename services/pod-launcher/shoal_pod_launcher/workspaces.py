"""The folder that an agenda's operations share."""

import asyncio
import logging
import os
import re
import shutil
from contextlib import suppress

from shoal.config import Config, ConfigError
from shoal.kafka.cluster import Cluster
from shoal.kafka.reader import Reader
from shoal.messages.runners import WorkspaceReleased
from shoal.messages.topics import WORKSPACES

logger = logging.getLogger(__name__)

_PROGRESS_ID = re.compile(r"[\w-]{1,200}", re.ASCII)


class Workspaces:
    def __init__(self, config: Config) -> None:
        chosen = config.launcher.workspaces
        self._root = str((config.folder / chosen if chosen else config.data / "workspaces").absolute())
        self._settle_seconds = config.launcher.stop_grace_seconds + 2

    def prepare(self) -> None:
        try:
            os.makedirs(self._root, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make {self._root} ({error.strerror}); set launcher.workspaces") from None

    def make(self, progress_id: str) -> str:
        folder = f"{self._root}/{progress_id}"
        try:
            os.mkdir(folder)
        except FileExistsError:
            pass
        except FileNotFoundError:  # someone has cleared the disk
            os.makedirs(folder, exist_ok=True)
        return folder

    async def remove_released(self, cluster: Cluster) -> None:
        """Read the whole topic at each start: a release may have come while this launcher was away."""
        released: asyncio.Queue[list[WorkspaceReleased]] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def take(_partition: int, _key: str, releases: list[WorkspaceReleased]) -> None:
            released.put_nowait(releases)
            # A deleted agenda's handlers may still be writing while they are stopped.
            loop.call_later(self._settle_seconds, released.put_nowait, releases)

        reader = Reader(cluster, WORKSPACES, take)
        async with asyncio.TaskGroup() as group:
            group.create_task(reader.run(await reader.starts()))
            while True:
                await asyncio.to_thread(self.remove, [each.progress_id for each in await released.get()])

    def remove(self, progress_ids: list[str]) -> None:
        for progress_id in filter(_PROGRESS_ID.fullmatch, progress_ids):
            try:
                with suppress(FileNotFoundError):
                    shutil.rmtree(f"{self._root}/{progress_id}")
            except OSError as error:
                logger.warning("cannot remove workspace %s: %s", progress_id, error)
