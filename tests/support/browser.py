"""Debian's Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.system import require

PATIENCE_MS = 120_000


@contextmanager
def open_tab(base_url):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Playwright would switch off the memory from which Back takes whole pages.
        browser = playwright.chromium.launch(
            executable_path=require("chromium"),
            ignore_default_args=["--disable-back-forward-cache"],
        )
        context = browser.new_context(base_url=base_url, permissions=["clipboard-read"])
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()
