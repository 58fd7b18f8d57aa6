"""`lab` is on SQLite. `any_lab` runs a test on both databases."""

import pytest

from opgauge.service.settings import Settings
from tests.support.services import fake_device
from tests.system.gate.lab import OTHER, lab_with


@pytest.fixture
def lab(tmp_path):
    with lab_with(Settings(data_dir=tmp_path), fake_device(), fake_device("twin"), OTHER) as made:
        made.offline = {OTHER.id}
        yield made


@pytest.fixture(params=["sqlite", "postgresql"])
def any_lab(request, tmp_path):
    on_postgres = request.param == "postgresql"
    database = request.getfixturevalue("postgres").new_database() if on_postgres else None
    with lab_with(Settings(data_dir=tmp_path, database=database), fake_device(), OTHER) as made:
        yield made
