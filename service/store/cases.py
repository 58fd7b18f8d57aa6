"""Cases, stored once under their keys."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, bindparam, select

from opgauge.base.models import fingerprint
from opgauge.ops import AnyCase, parse_case
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database, add_missing
from opgauge.service.store.tables import cases, ops

_BY_KEYS = select(cases).where(cases.c.key.in_(bindparam("keys")))


def family_key(case: AnyCase) -> str:
    """Names the work without its shape."""
    return fingerprint(case.work() | {"shape": None})


def save(connection: Connection, by_key: Mapping[str, AnyCase]) -> None:
    rows = [{"key": key, "body": case.brief()} for key, case in by_key.items()]
    add_missing(connection, cases, rows)
    own = {fingerprint(c.op_file): c.op_file for c in by_key.values() if c.op_file is not None}
    add_missing(
        connection,
        ops,
        [{"key": k, "name": op["name"], "body": op, "created_at": now()} for k, op in own.items()],
    )


def users_ops(db: Database, most: int) -> list[dict[str, Any]]:
    """The op files that jobs have brought, the newest first."""
    with db.read() as connection:
        return list(
            connection.scalars(select(ops.c.body).order_by(ops.c.created_at.desc()).limit(most))
        )


def load(connection: Connection, keys: Iterable[str]) -> dict[str, AnyCase]:
    rows = connection.execute(_BY_KEYS, {"keys": list(set(keys))})
    return {row.key: _parsed(row.body) for row in rows}


def _parsed(body: dict[str, Any]) -> AnyCase:
    """The same few cases come again and again. Those with tables may be large, and are not kept."""
    if any(isinstance(value, dict) for value in body.values()):
        return parse_case(body)
    return _parsed_plain(**body | {"shape": tuple(body["shape"])})


@lru_cache(4096)
def _parsed_plain(**fields: object) -> AnyCase:
    return parse_case(fields)
