"""Cases, stored once under their keys."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, select

from opgauge.ops import AnyCase, parse_case
from opgauge.service.store.database import add_missing
from opgauge.service.store.tables import cases


def save(connection: Connection, by_key: Mapping[str, AnyCase]) -> None:
    rows = [{"key": key, "body": case.brief()} for key, case in by_key.items()]
    add_missing(connection, cases, rows)


def load(connection: Connection, keys: Iterable[str]) -> dict[str, AnyCase]:
    rows = connection.execute(select(cases).where(cases.c.key.in_(set(keys))))
    return {row.key: parse_case(row.body) for row in rows}
