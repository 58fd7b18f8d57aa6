"""States counted by kernel, op, form, type and model of device, so that a matrix scans none."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from sqlalchemy import Connection

from opgauge.ops.case import DATA_FIELDS
from opgauge.service.store.database import Upsert, upsert
from opgauge.service.store.states.state import State
from opgauge.service.store.tables import support_cells

SUMS = ("passed", "failed", "declined", "timed", "log_share_sum")

_KEY = [column.name for column in support_cells.primary_key]
_NO_PART_OF_A_FORM = {"op", "op_file", "shape", "dtype", "tensors", "reference", "program"}
_COUNTED_AS = {"pass": "passed", "unsupported": "declined"}
# A key of PostgreSQL's index has room for about 2,700 bytes.
_FORM_CHARS = 200


def form_of(brief: Mapping[str, Any]) -> str:
    """The fields that differ from the defaults. Numbers and views vary too much to make a row
    each, so they go by their names alone."""

    def words() -> Iterator[str]:
        for name in sorted(brief.keys() - _NO_PART_OF_A_FORM - DATA_FIELDS):
            if name == "dtypes":
                yield from (f"dtypes.{tensor}={x}" for tensor, x in sorted(brief[name].items()))
            elif isinstance(value := brief[name], bool):
                yield f"{name}={str(value).lower()}"
            else:
                yield f"{name}={value if isinstance(value, str) else '*'}"

    return " ".join(words())[:_FORM_CHARS] or "default"


class Changes:
    """A state is taken out before it moves on, and put in afterwards. Most often that cancels."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], dict[str, float]] = defaultdict(
            lambda: dict.fromkeys(SUMS, 0)
        )

    def count(self, state: State, times: int) -> None:
        sums = self._sums[tuple(getattr(state, name) for name in _KEY)]
        sums[_COUNTED_AS.get(state.verdict, "failed")] += times
        if state.share:
            sums["timed"] += times
            sums["log_share_sum"] += times * math.log(state.share)

    def save(self, connection: Connection) -> None:
        changed = ((key, sums) for key, sums in self._sums.items() if any(sums.values()))
        if rows := [dict(zip(_KEY, key, strict=True)) | sums for key, sums in changed]:
            connection.execute(_adding(connection.dialect.name), rows)


@cache
def _adding(dialect: str) -> Upsert:
    adding = upsert(dialect, support_cells)
    sums = {name: support_cells.c[name] + adding.excluded[name] for name in SUMS}
    return adding.on_conflict_do_update(index_elements=_KEY, set_=sums)
