"""Failures, grouped by what seems to cause them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Self

from sqlalchemy import Connection, Row, select

from opgauge.reports import leading
from opgauge.service.store import results
from opgauge.service.store.id_lists import among
from opgauge.service.store.tables import outcomes
from opgauge.wire.result import Result
from opgauge.wire.verdict import Problem

AnyRow = Row[*tuple[Any, ...]]

_OUTCOMES = select(*outcomes.c["result", "outcome"]).where(among(outcomes.c.result, "ids"))


@dataclass(frozen=True)
class Cause:
    lead: Result
    count: int
    models: list[str]

    @classmethod
    def of(cls, connection: Connection, failures: Sequence[AnyRow]) -> Self:
        """From the results' `id`, `model` and `shrunk`, in the order of their cases."""
        ids = [row.id for row in sorted(failures, key=lambda row: not row.shrunk)]
        best = leading.most_telling(ids, partial(_problems, connection))
        lead, first = results.load(connection, [best, ids[0]], light=True)
        models = list(dict.fromkeys(row.model for row in failures))
        return cls(leading.with_shrunk(lead, first), len(ids), models)


def grouped(rows: Iterable[AnyRow], *by: str) -> list[list[AnyRow]]:
    groups, key_of = defaultdict(list), attrgetter(*by)
    for row in rows:
        groups[key_of(row)].append(row)
    return list(groups.values())


def _problems(connection: Connection, ids: Sequence[int]) -> list[list[Problem]]:
    rows = connection.execute(_OUTCOMES, {"ids": ids})
    stored = {row.result: row.outcome.get("problems", []) for row in rows}
    return [[Problem(**problem) for problem in stored[each][:1]] for each in ids]
