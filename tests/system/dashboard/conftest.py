"""`lab` is on SQLite; `either_lab`, for the pages' own queries, on PostgreSQL as well.

All tests share those two services and one browser tab, and each finds them empty. A test with
`page` also fails on a console error or a foreign request.
"""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from opgauge.service.settings import Settings
from tests.support.browser import open_tab
from tests.support.services import client_of, listening, service_with
from tests.system.dashboard.lab import Lab


@contextmanager
def open_lab(**settings):
    with service_with(Settings(**settings)) as service, client_of(service) as http:
        yield Lab(service, http)


@pytest.fixture(scope="package")
def on_sqlite(tmp_path_factory):
    with open_lab(data_dir=tmp_path_factory.mktemp("store")) as opened:
        yield opened


@pytest.fixture(scope="package")
def on_postgresql(postgres):
    with open_lab(database=postgres.new_database()) as opened:
        yield opened


@pytest.fixture
def lab(on_sqlite):
    return on_sqlite.emptied()


@pytest.fixture(params=["sqlite", "postgresql"])
def either_lab(request):
    return request.getfixturevalue(f"on_{request.param}").emptied()


@pytest.fixture(scope="package")
def url(on_sqlite):
    with listening(on_sqlite.service) as address:
        yield address


@pytest.fixture(scope="package")
def complaints():
    return []


@pytest.fixture(scope="package")
def tab(url, complaints):
    def on_console(message):
        # A page that refuses a form says so in its status too.
        is_refusal = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not is_refusal:
            complaints.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            complaints.append(request.url)

    with open_tab(url) as tab:
        tab.context.on("request", on_request)
        tab.on("console", on_console)
        tab.on("pageerror", complaints.append)
        yield tab


@pytest.fixture
def page(tab, lab, complaints):
    """Paths lead to `lab`."""
    complaints.clear()
    tab.context.clear_cookies()
    tab.set_viewport_size({"width": 1280, "height": 720})
    yield tab
    tab.goto("about:blank")
    assert not complaints
