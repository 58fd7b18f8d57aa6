"""A connection pool for SQLite or PostgreSQL, and its transactions.

Building a statement costs more than running it, so those that every task needs are built once.
"""

import errno
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from opgauge.base.errors import BadInput
from opgauge.service.dispatch.watch import JobWatch
from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings

Upsert = postgresql.Insert | sqlite.Insert
"""An INSERT that takes an ON CONFLICT clause."""

_POOL_SIZE = 16
_SQLITE_BUSY_SECONDS = 20
# Once one write has failed, those behind it do not each wait as long again.
_SQLITE_STILL_BUSY_SECONDS = 0.5
# Whoever has something to store tries again sooner than this.
_FAILURE_LASTS_SECONDS = 3
_DISK_FULL_CODES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")
_DISK_FULL = "the database is unavailable: its disk is full"
_POSTGRES_CONNECT = {"connect_timeout": 4, "tcp_user_timeout": 30_000, "client_encoding": "utf8"}
# A replica that is frozen or cut off must not keep the locks that the others wait for. And a plan
# that is good for a rare label or verdict is bad for a common one, so only writes, which go by
# keys, reuse theirs.
_POSTGRES_BEGIN = "BEGIN; SET LOCAL plan_cache_mode = auto"
_POSTGRES_SESSION = """
    SET plan_cache_mode = force_custom_plan;
    SET idle_in_transaction_session_timeout = '60s';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3
"""


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(url) if self.is_sqlite else _postgres_engine(url)
        self.watch = JobWatch()
        # SQLite's own way to wait for another writer is to sleep and try again.
        self._one_writer: AbstractContextManager[Any] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )
        self._failed_write = (-math.inf, "")
        self._closing = ExitStack()
        self._closing.callback(self.engine.dispose)
        if not self.is_sqlite:
            from opgauge.service.store.heartbeat import Heartbeat  # Needs the extra `lab`.

            heartbeat = Heartbeat(_postgres_engine(url), self.engine)
            with outages():
                heartbeat.start()
            self._closing.callback(heartbeat.stop)

    @property
    def write_failure(self) -> str | None:
        """Why this process's writes are failing, if they are. Small ones may yet get through."""
        failed_at, summary = self._failed_write
        return summary if time.monotonic() - failed_at < _FAILURE_LASTS_SECONDS else None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Outside any transaction: each statement sees what is committed by then."""
        with outages(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._one_writer:
            try:
                with self.read() as connection, connection.begin():
                    self._begin(connection)
                    yield connection
            except Unavailable as error:
                self._failed_write = (time.monotonic(), error.summary)
                raise

    def close(self) -> None:
        self._closing.close()

    def _begin(self, connection: Connection) -> None:
        if self.is_sqlite:
            seconds = _SQLITE_STILL_BUSY_SECONDS if self.write_failure else _SQLITE_BUSY_SECONDS
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(_POSTGRES_BEGIN)


@contextmanager
def outages() -> Iterator[None]:
    """Turns the errors that may pass with time into `Unavailable`."""
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        if _is_outage(error):
            raise _unavailable(getattr(error, "orig", error)) from error
        raise


def upsert(dialect: str, table: Table) -> Upsert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def add_missing(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    # In the order of their keys, so that two transactions never wait for each other.
    ordered = sorted(rows, key=lambda row: [row[column.name] for column in table.primary_key])
    if ordered:
        connection.execute(_adding_missing(connection.dialect.name, table), ordered)


@cache
def _adding_missing(dialect: str, table: Table) -> Upsert:
    return upsert(dialect, table).on_conflict_do_nothing()


def _is_outage(error: exc.DBAPIError | exc.TimeoutError) -> bool:
    if isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError):
        return True
    return error.connection_invalidated


def _unavailable(cause: BaseException) -> Unavailable:
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    line = str(cause).partition("\n")[0]
    if code in _DISK_FULL_CODES:
        return Unavailable(f"{_DISK_FULL} ({line})", _DISK_FULL)
    message = f"the database is unavailable: {line}"
    # Unlike PostgreSQL's messages, SQLite's name no host or user.
    return (
        Unavailable(message, message) if isinstance(cause, sqlite3.Error) else Unavailable(message)
    )


def _url(settings: Settings) -> URL:
    if settings.database is None:
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Unavailable(f"{_DISK_FULL} ({error})", _DISK_FULL) from None
            raise BadInput(f"cannot be used: {error}", "OPGAUGE_DATA_DIR") from None
        return URL.create("sqlite", database=str(settings.data_dir / "opgauge.sqlite"))
    expected = BadInput("must be postgresql://USER@HOST/NAME or sqlite:///FILE", "database")
    try:
        url = make_url(settings.database)
    except (exc.ArgumentError, ValueError):
        raise expected from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise expected
    return url


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        pool_size=_POOL_SIZE,
        connect_args={"timeout": _SQLITE_BUSY_SECONDS, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: URL) -> Engine:
    defaults = {name: value for name, value in _POSTGRES_CONNECT.items() if name not in url.query}
    try:
        from psycopg import RawCursor
    except ImportError:
        raise BadInput("PostgreSQL needs: pip install 'opgauge[lab]'", "database") from None
    engine = create_engine(
        url,
        pool_size=_POOL_SIZE,
        max_overflow=0,
        # PostgreSQL's own placeholders, which spare psycopg from parsing each long statement.
        paramstyle="numeric_dollar",
        connect_args=defaults | {"autocommit": True, "cursor_factory": RawCursor},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(_POSTGRES_SESSION)

    return engine
