"""Stored tunings. A row points at the result that holds the whole search."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from opgauge.base import limits
from opgauge.ops import AnyCase, parse_case
from opgauge.service.errors import NotFound
from opgauge.service.store import cases
from opgauge.service.store import outcomes as parts
from opgauge.service.store.database import Database, upsert
from opgauge.service.store.devices import ModelFilter, model_of
from opgauge.service.store.paging import Window
from opgauge.service.store.tables import descriptions, jobs, outcomes, results, tunings
from opgauge.wire.device import Device
from opgauge.wire.job import Page
from opgauge.wire.result import Outcome
from opgauge.wire.series import tuning_series_key
from opgauge.wire.timing import CacheMode, Choice
from opgauge.wire.tuning import Tuning

_WINNERS = (
    select(*tunings.c["work_key", "kernel_hash", "best"])
    .where(tunings.c.work_key.in_(bindparam("work_keys")))
    .filter_by(model=bindparam("model"), driver=bindparam("driver"))
    .order_by(tunings.c.cache == bindparam("cache"))
)

Match = Literal["exact", "nearest"]

_IDENTITY = ("series", "driver", "cache", "kernel_hash")


@dataclass(frozen=True, kw_only=True)
class TuningFilter(ModelFilter):
    device: Device | None = None
    """Those for its model and its present driver."""
    driver: str | None = None
    op: str | None = None
    dtype: str | None = None
    kernel: str | None = None
    """A name or a hash."""
    cache: CacheMode | None = None
    shape: tuple[int, ...] | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    """Other fields of the case, spelt as on a command line."""

    def conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        equal = {"driver": self.driver, "op": self.op, "dtype": self.dtype, "cache": self.cache}
        found = [tunings.c[name] == value for name, value in equal.items() if value is not None]
        if self.device is not None:
            found += _on(self.device)
        if self.kernel is not None:
            found.append(
                (tunings.c.kernel_name == self.kernel) | (tunings.c.kernel_hash == self.kernel)
            )
        if (models := self.models(connection)) is not None:
            found.append(tunings.c.model.in_(models))
        if self.fields:
            one_of_each = select(func.min(tunings.c.case_key)).group_by(tunings.c.family)
            examples = cases.load(connection, connection.scalars(one_of_each.where(*found)))
            fitting = [case for case in examples.values() if _has(case, self.fields)]
            found.append(tunings.c.family.in_([cases.family_key(case) for case in fitting]))
        return found


def save(connection: Connection, device: Device, tuned: Sequence[tuple[int, str, Outcome]]) -> None:
    """`tuned` holds result ids, case keys and outcomes. A later search replaces an earlier one."""
    if not tuned:
        return
    by_key = cases.load(connection, (case_key for _, case_key, _ in tuned))
    rows = {}
    for result, case_key, outcome in tuned:
        if outcome.verdict != "pass" or outcome.kernel is None or outcome.tuning is None:
            continue
        case = by_key[case_key]
        row = {
            "series": tuning_series_key(outcome.kernel.series_name, case, device),
            "builtin": outcome.kernel.builtin,
            "pull_request": False,
            "work_key": case.work_key(),
            "model": model_of(device),
            "driver": device.driver,
            "kernel_hash": outcome.kernel.hash,
            "cache": outcome.tuning.cache,
            "kernel_name": outcome.kernel.name,
            "op": case.op,
            "dtype": case.dtype,
            "family": cases.family_key(case),
            "case_key": case_key,
            "sizes": _sizes(case),
            "best": outcome.tuning.best.model_dump(mode="json"),
            "result": result,
        }
        rows[tuple(row[name] for name in _IDENTITY)] = row
    for _, row in sorted(rows.items()):
        adding = upsert(connection.dialect.name, tunings).values(row)
        connection.execute(adding.on_conflict_do_update(index_elements=_IDENTITY, set_=row))


def winners(
    connection: Connection, device: Device, work_keys: Iterable[str], cache: CacheMode
) -> dict[str, dict[str, Choice]]:
    """By work key and kernel hash. The other cache mode's serves where this one has none."""
    wanted = {"model": model_of(device), "driver": device.driver, "cache": cache}
    found: dict[str, dict[str, Choice]] = {}
    for row in connection.execute(_WINNERS, wanted | {"work_keys": list(set(work_keys))}):
        found.setdefault(row.work_key, {})[row.kernel_hash] = Choice(**row.best)
    return found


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
            matches = _nearest(connection, conditions, wanted.shape)
            below = [key for key in matches if window.cursor is None or key < window.cursor]
            conditions = [tunings.c.id.in_(sorted(below)[-window.limit - 1 :])]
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


def _sizes(case: AnyCase) -> list[int]:
    """What shapes are compared by: the op's own sizes, such as rows and cols."""
    sizes = [size for size in case.variables().values() if not isinstance(size, bool)]
    return sizes or [math.prod(case.shape)]


def _nearest(
    connection: Connection, conditions: list[ColumnElement[bool]], shape: tuple[int, ...]
) -> dict[int, Match]:
    columns = tunings.c["id", "family", "case_key", "sizes", "work_key", "model", *_IDENTITY]
    rows = connection.execute(select(*columns).where(*conditions)).all()
    examples = {row.family: row.case_key for row in rows}
    by_key = cases.load(connection, examples.values())
    targets = {}
    for family, case_key in examples.items():
        try:
            target = parse_case(by_key[case_key].work() | {"shape": shape})
        except ValidationError:
            continue  # This kind of work cannot have that shape.
        targets[family] = (target.work_key(), _sizes(target))
    best: dict[tuple[str, ...], tuple[bool, float, int]] = {}
    for row in rows:
        if row.family in targets:
            work_key, sizes = targets[row.family]
            distance = sum(abs(math.log(a / b)) for a, b in zip(sizes, row.sizes, strict=False))
            rank = (row.work_key != work_key, distance, row.id)
            group = (row.family, row.model, row.driver, row.kernel_hash, row.cache)
            best[group] = min(best.get(group, rank), rank)
    return {key: "nearest" if differs else "exact" for differs, _, key in best.values()}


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
