"""Stored tunings. A row points at the result that holds the whole search."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, select, tuple_

from opgauge.base import limits
from opgauge.ops import AnyCase
from opgauge.service.errors import NotFound
from opgauge.service.store import cases, nearest_tunings
from opgauge.service.store import outcomes as parts
from opgauge.service.store.database import Database, upsert
from opgauge.service.store.devices import ModelFilter, model_of
from opgauge.service.store.nearest_tunings import Match
from opgauge.service.store.paging import Window
from opgauge.service.store.tables import descriptions, jobs, outcomes, results, tunings
from opgauge.wire.comparison import PULL_REQUEST_LABEL
from opgauge.wire.device import Device
from opgauge.wire.job import Page
from opgauge.wire.result import Outcome
from opgauge.wire.series import tuning_series_key
from opgauge.wire.timing import CacheMode
from opgauge.wire.tuning import Tuning

_VERSION = ("series", "driver", "cache", "kernel_hash")

# A series has one winner for each driver and cache mode: that of its latest search, where a pull
# request's counts only while there is no other.
_other = tunings.alias("other")
_IS_WINNER = ~(
    select(_other.c.id)
    .where(*(_other.c[name] == tunings.c[name] for name in ("series", "driver", "cache")))
    .where(_other.c.id != tunings.c.id)
    .where(
        tuple_(_other.c.pull_request, tunings.c.result)
        < tuple_(tunings.c.pull_request, _other.c.result)
    )
    # Without it, PostgreSQL reads every tuning to check a few.
    .offset(0)
    .exists()
)


class Passed(NamedTuple):
    """A stored result that passed, and may hold a search."""

    result_id: int
    case_key: str
    case: AnyCase
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class TuningFilter(ModelFilter):
    device: Device | None = None
    """Those for its model and its present driver."""
    driver: str | None = None
    op: str | None = None
    dtype: str | None = None
    kernel: str | None = None
    """A name, or the hash of a version, whose winners are found even if a later one has its own."""
    cache: CacheMode | None = None
    shape: tuple[int, ...] | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    """Other fields of the case, spelt as on a command line."""

    def conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        equal = {"driver": self.driver, "op": self.op, "dtype": self.dtype, "cache": self.cache}
        found = [tunings.c[name] == value for name, value in equal.items() if value is not None]
        if self.device is not None:
            found += _on(self.device)
        if (models := self.models(connection)) is not None:
            found.append(tunings.c.model.in_(models))
        if self.fields:
            one_of_each = select(func.min(tunings.c.case_key)).group_by(tunings.c.family)
            examples = cases.load(connection, connection.scalars(one_of_each.where(*found)))
            fitting = [case for case in examples.values() if _has(case, self.fields)]
            found.append(tunings.c.family.in_([cases.family_key(case) for case in fitting]))
        if self.kernel is None:
            return [*found, _IS_WINNER]
        named = and_(tunings.c.kernel_name == self.kernel, _IS_WINNER)
        return [*found, named | (tunings.c.kernel_hash == self.kernel)]


def save(
    connection: Connection, device: Device, labels: Mapping[str, str], passed: Sequence[Passed]
) -> None:
    """A later search replaces an earlier one of the same version, and of no other."""
    rows = {}
    for result_id, case_key, case, outcome in passed:
        if outcome.kernel is None or outcome.tuning is None:
            continue
        row = {
            "series": tuning_series_key(outcome.kernel.series_name, case, device),
            "driver": device.driver,
            "cache": outcome.tuning.cache,
            "kernel_hash": outcome.kernel.hash,
            "kernel_name": outcome.kernel.name,
            "builtin": outcome.kernel.builtin,
            "pull_request": PULL_REQUEST_LABEL in labels,
            "model": model_of(device),
            "op": case.op,
            "dtype": case.dtype,
            "work_key": case.work_key(),
            "family": cases.family_key(case),
            "case_key": case_key,
            "sizes": nearest_tunings.sizes_of(case),
            "best": outcome.tuning.best.model_dump(mode="json"),
            "result": result_id,
        }
        rows[tuple(row[name] for name in _VERSION)] = row
    for _, row in sorted(rows.items()):
        adding = upsert(connection.dialect.name, tunings).values(row)
        again = row | {"pull_request": and_(tunings.c.pull_request, adding.excluded.pull_request)}
        connection.execute(adding.on_conflict_do_update(index_elements=_VERSION, set_=again))


def get(db: Database, tuning_id: int) -> Tuning:
    with db.read() as connection:
        found = _load(connection, {tuning_id: None}, light=False)
    if not found:
        raise NotFound("tuning", tuning_id)
    return found[0]


def find(db: Database, wanted: TuningFilter, window: Window, light: bool = False) -> Page[Tuning]:
    """With a shape: for each device, kernel and kind of work, the tuning nearest to that shape."""
    with db.read() as connection:
        conditions = wanted.conditions(connection)
        matches: dict[int, Match] = {}
        if wanted.shape is not None:
            matches = nearest_tunings.look_up(connection, conditions, wanted.shape, window)
            conditions = [tunings.c.id.in_(matches)]
        query = select(tunings.c.id).where(*conditions)
        rows, cursor = window.fetch(connection, query, tunings.c.id)
        items = _load(connection, {row.id: matches.get(row.id) for row in rows}, light)
    return Page[Tuning](items=items, next=cursor)


def every(db: Database, wanted: TuningFilter) -> list[Tuning]:
    """Without their landscapes."""
    found: list[Tuning] = []
    cursor = None
    while True:
        page = find(db, wanted, Window(cursor, limits.PAGE_ITEMS), light=True)
        found += page.items
        if page.next is None:
            return found
        cursor = int(page.next)


def _has(case: AnyCase, fields: Mapping[str, str]) -> bool:
    own = case.model_dump(mode="json")
    return all(name in own and own[name] == _value(text) for name, text in fields.items())


def _value(text: str) -> object:
    try:
        return json.loads(text.lower())
    except (ValueError, RecursionError):
        return text.lower()


def _on(device: Device) -> list[ColumnElement[bool]]:
    return [tunings.c.model == model_of(device), tunings.c.driver == device.driver]


def _load(connection: Connection, matches: Mapping[int, Match | None], light: bool) -> list[Tuning]:
    large = () if light else (outcomes.c.bulk,)
    query = (
        select(
            *tunings.c["id", "case_key"],
            *descriptions.c["backend", "name", "driver"],
            results.c.created_at,
            jobs.c.id.label("job_id"),
            outcomes.c.outcome,
            *large,
        )
        .select_from(tunings.join(results).join(outcomes).join(descriptions).join(jobs))
        .where(tunings.c.id.in_(matches))
        .order_by(tunings.c.id.desc())
    )
    rows = connection.execute(query).all()
    by_key = cases.load(connection, (row.case_key for row in rows))
    found = []
    for row in rows:
        outcome = parts.join(row.outcome, *(row._mapping[column] for column in large))
        found.append(
            Tuning(
                **outcome["tuning"],
                id=row.id,
                backend=row.backend,
                device_name=row.name,
                driver=row.driver,
                kernel=outcome["kernel"],
                case=by_key[row.case_key],
                match=matches[row.id],
                job_id=row.job_id,
                created_at=row.created_at,
            )
        )
    return found
