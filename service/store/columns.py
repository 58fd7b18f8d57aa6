"""Column types that behave alike on SQLite and PostgreSQL, and the clock for their moments."""

import json
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json
from sqlalchemy import BigInteger, DateTime, Dialect, Integer, Text, TypeDecorator

# SQLite numbers the rows itself only when the key's type is spelt INTEGER.
RowNumber = BigInteger().with_variant(Integer(), "sqlite")
_COMPACT = json.JSONEncoder(separators=(",", ":"))
_DRIFT_ALLOWED = timedelta(milliseconds=50)

# The server's time when this host's monotonic clock read zero. SQLite's time is the host's own.
_server_origin: datetime | None = None


def now() -> datetime:
    """By the database's clock, so that replicas agree on presence and deadlines."""
    if _server_origin is None:
        return datetime.now(UTC)
    return _server_origin + timedelta(seconds=time.monotonic())


def follow_clock(ask_server: Callable[[], datetime]) -> None:
    global _server_origin
    before, told, after = now(), ask_server(), now()
    # Left alone while it agrees, or each slow answer would set the time back a little.
    if _server_origin is None or not before - _DRIFT_ALLOWED <= told <= after + _DRIFT_ALLOWED:
        _server_origin = told.astimezone(UTC) - timedelta(seconds=time.monotonic())


class Words(TypeDecorator[str]):
    """Text to search by. PostgreSQL cannot hold a NUL, so that becomes its visible symbol."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{SYMBOL FOR NULL}")


class Document(TypeDecorator[Any]):
    """JSON kept as text. Unlike jsonb, that keeps every character and the order of keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else _COMPACT.encode(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else from_json(value)


class Moment(TypeDecorator[datetime]):
    """A time in UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)
