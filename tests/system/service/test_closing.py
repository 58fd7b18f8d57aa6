"""A store that is closed leaves no connection to PostgreSQL, whatever its threads were doing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings
from opgauge.service.store.database import Database
from tests.support.services import eventually


def test_a_busy_connection_ends_and_no_late_one_opens(postgres):
    db = Database(Settings(database=postgres.new_database()))

    def ask(statement):
        with db.read() as connection:
            return connection.scalar(text(statement))

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(ask, "SELECT pg_sleep(60)")
        eventually(
            lambda: ask("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        )
        db.close()
        with pytest.raises(Unavailable):
            busy.result(30)
    with pytest.raises(Unavailable, match="stopping"):
        ask("SELECT 1")
