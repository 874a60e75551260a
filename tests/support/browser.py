"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def find_chromium():
    """SHOAL_TEST_CHROMIUM, or the one on PATH. Root installs Debian's if there is none."""
    if found := os.environ.get("SHOAL_TEST_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None):
        return found
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise RuntimeError("the console's tests need Chromium: install it, or set SHOAL_TEST_CHROMIUM to its path")
    quietly = {"env": os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, "stdout": subprocess.DEVNULL, "check": True}
    subprocess.run(["apt-get", "update", "-qq"], **quietly)
    subprocess.run(["apt-get", "install", "-qq", "--no-install-recommends", "chromium", "fonts-dejavu-core"], **quietly)
    return shutil.which("chromium")


@contextmanager
def running_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
