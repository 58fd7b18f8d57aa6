"""`start` runs a test on both databases; `start_lite`, where that cannot matter, on SQLite."""

from contextlib import ExitStack
from functools import partial

import pytest

from opgauge.service.settings import Settings
from tests.support.services import client_of, service_with
from tests.system.service.api import Api


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    on_postgres = request.param == "postgresql"
    database = request.getfixturevalue("postgres").new_database() if on_postgres else None
    return Settings(data_dir=tmp_path / "data", database=database)


@pytest.fixture
def start_with():
    """Starts a service that lasts to the end of the test."""
    with ExitStack() as stack:

        def start(settings, runner=None, **changes):
            service = stack.enter_context(service_with(settings.model_copy(update=changes), runner))
            return Api(stack.enter_context(client_of(service)), service)

        yield start


@pytest.fixture
def start(start_with, settings):
    return partial(start_with, settings)


@pytest.fixture
def start_lite(start_with, tmp_path):
    return partial(start_with, Settings(data_dir=tmp_path / "data"))
