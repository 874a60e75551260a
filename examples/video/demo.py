"""Start a Shoal of its own, turn a video into an HLS stream with live progress, and stop again."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from clip import render

HERE = Path(__file__).resolve().parent
SHOAL = [sys.executable, "-m", "shoal"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", type=Path, help="by default, a short clip is rendered")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for master.m3u8")
    arguments = parser.parse_args()
    if arguments.video and not arguments.video.is_file():
        sys.exit(f"error: there is no video at {arguments.video}")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {arguments.out}: {error.strerror}")

    with tempfile.TemporaryDirectory(prefix="shoal-demo-") as folder, shoal_up(Path(folder, "data")) as shoal:
        video = arguments.video or Path(folder, "clip.mp4")
        if not arguments.video:
            print("Rendering a clip", flush=True)
            render(video)
        shoal("apply", HERE / "catalog.yaml")
        payload = {"video": str(video.resolve()), "out": str(arguments.out.resolve())}
        shoal("run", "video", "--payload", json.dumps(payload), "--watch")
    print(f"\nThe stream is at {arguments.out / 'master.m3u8'}. VLC, mpv and ffplay all play it.")


@contextmanager
def shoal_up(data):
    """Gives a function that runs a `shoal` command, once the system is ready."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ("SHOAL_URL", "SHOAL_TOKEN", "SHOAL_CONFIG")
    } | {"SHOAL_DATA": str(data), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    print("Starting Kafka and Shoal's five services", flush=True)
    up = subprocess.Popen([*SHOAL, "up", "--config", HERE / "shoal.toml", "--port", "0"], env=environment)

    def shoal(*arguments):
        while not (data / "connection.json").exists():
            if up.poll() is not None:
                sys.exit(up.returncode or 1)
            time.sleep(0.05)
        if code := subprocess.run([*SHOAL, *arguments], env=environment).returncode:
            sys.exit(code)

    try:
        yield shoal
    finally:
        up.terminate()
        up.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
