"""`lab` is on SQLite; `either_lab`, for the pages' own queries, on PostgreSQL as well.

A test with `page` also fails on a console error or a foreign request.
"""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from opgauge.service.settings import Settings
from tests.support.services import client_of, listening, service_with
from tests.support.system import require
from tests.system.dashboard.lab import Lab

PATIENCE_MS = 120_000


@contextmanager
def open_lab(**settings):
    with service_with(Settings(**settings)) as service, client_of(service) as http:
        yield Lab(service, http)


@pytest.fixture
def lab(tmp_path):
    with open_lab(data_dir=tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with open_lab(data_dir=tmp_path_factory.mktemp("store")) as opened:
        opened.announce()
        yield opened


@pytest.fixture(params=["sqlite", "postgresql"])
def either_lab(request, tmp_path):
    on_postgres = request.param == "postgresql"
    database = request.getfixturevalue("postgres").new_database() if on_postgres else None
    with open_lab(data_dir=tmp_path, database=database) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Playwright would switch off the memory from which Back takes whole pages.
        yield playwright.chromium.launch(
            executable_path=require("chromium"),
            ignore_default_args=["--disable-back-forward-cache"],
        )


@pytest.fixture
def complaints():
    found = []
    yield found
    assert not found


@pytest.fixture
def page(browser, complaints):
    def on_console(message):
        if message.type == "error":
            complaints.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            complaints.append(request.url)

    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: complaints.append(error))
        context.on("request", on_request)
        yield page


@pytest.fixture
def url(lab):
    with listening(lab.service) as address:
        yield address
