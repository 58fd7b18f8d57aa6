"""Brings a database to the current schema, safely when several processes start together."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text

from opgauge import migrations
from opgauge.base.errors import BadInput
from opgauge.service.store.database import Database
from opgauge.service.store.states import keeping

_ADVISORY_LOCK = int.from_bytes(b"opgauge")


def upgrade(db: Database) -> None:
    try:
        _upgrade(db)
    except (OSError, exc.DatabaseError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise BadInput(f"{db.engine.url.database} cannot be used: {cause}", "database") from None


def _upgrade(db: Database) -> None:
    with _alone(db) as connection:
        found = _revision(connection)
        if found == migrations.HEAD:
            return
        # Revisions are numbered in order.
        if found is not None and found > migrations.HEAD:
            raise BadInput(f"its schema {found} is from a newer opgauge; upgrade", "database")
        migrations.upgrade(connection)
        keeping.fill(connection)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


@contextmanager
def _alone(db: Database) -> Iterator[Connection]:
    if not db.is_sqlite:
        with db.write() as connection:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
            yield connection
        return
    # The switch to WAL cannot be part of a transaction, and does not wait for other connections.
    with Path(f"{db.engine.url.database}-lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with db.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with db.write() as connection:
            yield connection
