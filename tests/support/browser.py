"""A page in Debian's or Playwright's Chromium."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def offline_page():
    """Fails if a script raises, or if anything is asked of a network."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        # No name resolves, so that the browser's own services stay silent too.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, faults = browser.new_context(offline=True).new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        yield page
        browser.close()
    assert not faults
