"""Cases, stored once under their keys."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Text, select, type_coerce

from opgauge.base.models import fingerprint
from opgauge.ops import AnyCase, parse_case
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database, add_missing
from opgauge.service.store.id_lists import among
from opgauge.service.store.tables import cases, ops

_BY_KEYS = select(cases.c.key, type_coerce(cases.c.body, Text))
_BY_KEYS = _BY_KEYS.where(among(cases.c.key, "keys"))
# A case that holds its own tensors or program may be large.
_LONGEST_KEPT = 2048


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
    rows = connection.execute(_BY_KEYS, {"keys": set(keys)})
    return {key: (_kept if len(text) <= _LONGEST_KEPT else _parsed)(text) for key, text in rows}


def _parsed(text: str) -> AnyCase:
    return parse_case(from_json(text))


# The same few cases come again and again.
_kept = lru_cache(4096)(_parsed)
