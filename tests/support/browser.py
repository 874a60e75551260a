"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.tools import install_on_the_system

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def find_chromium():
    """SHOAL_TEST_CHROMIUM, or the one on PATH. Root installs Debian's if there is none."""
    if found := os.environ.get("SHOAL_TEST_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None):
        return found
    install_on_the_system("chromium")
    return shutil.which("chromium")


@contextmanager
def running_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
