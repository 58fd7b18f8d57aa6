"""`lab` is on SQLite; `either_lab`, for the pages' own queries, on PostgreSQL as well."""

from contextlib import contextmanager

import pytest

from opgauge.service.settings import Settings
from tests.support.services import client_of, service_with
from tests.system.dashboard.lab import Lab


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
