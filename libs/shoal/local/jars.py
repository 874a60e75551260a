"""Apache Kafka's jars: fetched once, checked against pinned checksums, and cached."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

from platformdirs import user_cache_path

from shoal.config import ConfigError

KAFKA_VERSION = "4.4.0"


def cache_folder() -> Path:
    return Path(os.environ.get("SHOAL_CACHE") or user_cache_path("shoal")).resolve() / f"kafka-{KAFKA_VERSION}"


def pinned_jars() -> dict[str, str]:
    """Each jar's path in a Maven repository, and its SHA-256."""
    lines = files("shoal.local").joinpath("kafka-jars.sha256").read_text().splitlines()
    return {path: checksum for checksum, path in map(str.split, lines)}


def class_path() -> str:
    """Fetches whichever jars the cache lacks."""
    folder, pinned = cache_folder(), pinned_jars()
    if missing := {path: checksum for path, checksum in pinned.items() if not (folder / Path(path).name).exists()}:
        fetch(missing, folder)
    return os.pathsep.join(str(folder / Path(path).name) for path in pinned)


def fetch(jars: Mapping[str, str], folder: Path) -> None:
    import requests
    from jgo.constants import MAVEN_CENTRAL_URL
    from rich.console import Console
    from rich.progress import track
    from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

    repository = (os.environ.get("SHOAL_MAVEN_MIRROR") or MAVEN_CENTRAL_URL).rstrip("/")

    @retry(
        retry=retry_if_exception_type(requests.RequestException),
        stop=stop_after_attempt(3),
        wait=wait_exponential(0.25),
        reraise=True,
    )
    def fetch_one(path: str) -> None:
        reply = requests.get(f"{repository}/{path}", timeout=(5, 30))
        reply.raise_for_status()
        if hashlib.sha256(reply.content).hexdigest() != jars[path]:
            raise ConfigError(f"{Path(path).name} does not match its pinned checksum; try another SHOAL_MAVEN_MIRROR")
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            partial.write(reply.content)
            partial.flush()
            os.fsync(partial.fileno())
        os.chmod(partial.name, 0o644)
        os.replace(partial.name, folder / Path(path).name)

    folder.mkdir(parents=True, exist_ok=True)
    label = f"Fetching Apache Kafka {KAFKA_VERSION}"
    try:
        with ThreadPoolExecutor(8) as pool:
            for _ in track(pool.map(fetch_one, jars), label, len(jars), console=Console(stderr=True)):
                pass
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        advice = "check the network, set SHOAL_MAVEN_MIRROR to a Maven repository, or use --kafka"
        raise ConfigError(f"cannot fetch Apache Kafka ({cause}); {advice}") from None
