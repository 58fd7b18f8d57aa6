"""The look-up by shape: for each device, kernel and kind of work, the nearest winner that fits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, bindparam, select

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.choice import Choice
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import AnyCase, parse_case
from opgauge.service.store import cases, devices, specs
from opgauge.service.store.paging import Window
from opgauge.service.store.tables import results, tunings

Match = Literal["exact", "nearest"]
_GROUP = tunings.c["family", "model", "driver", "cache", "kernel_name", "builtin"]


class Search(NamedTuple):
    id: int
    family: str
    case_key: str
    work_key: str
    kernel_hash: str
    builtin: bool
    sizes: list[int]
    best: dict[str, Any]
    job: int
    description: str


_SEARCHES = (
    select(*tunings.c[Search._fields[:-2]], *results.c[Search._fields[-2:]])
    .join(results)
    .where(tunings.c.id.in_(bindparam("ids")))
)


def sizes_of(case: AnyCase) -> list[int]:
    """What shapes are compared by: the op's own sizes, such as rows and cols."""
    sizes = [size for size in case.variables().values() if not isinstance(size, bool)]
    return sizes or [math.prod(case.shape)]


def look_up(
    connection: Connection,
    conditions: Sequence[ColumnElement[bool]],
    shape: tuple[int, ...],
    window: Window,
) -> dict[int, Match]:
    """By the tuning's id, among those that meet the conditions: the window's, and one more."""
    query = select(tunings.c.id, *_GROUP).where(*conditions)
    query = query.order_by(tunings.c.pull_request, tunings.c.result.desc())
    groups = defaultdict(list)
    for row in connection.execute(query).all():
        groups[row[1:]].append(row[0])
    finder = _Finder(connection, shape)
    end, found = window.cursor or math.inf, dict[int, Match]()

    def highest(ids: Sequence[int]) -> int:
        return max((key for key in ids if key < end), default=0)

    # To try a winner takes a plan, so groups that cannot reach the window are left alone.
    for ids in sorted(groups.values(), key=highest, reverse=True):
        if not (top := highest(ids)) or sum(key > top for key in found) > window.limit:
            break
        by_id = {row[0]: Search._make(row) for row in connection.execute(_SEARCHES, {"ids": ids})}
        if (match := finder.nearest([by_id[key] for key in ids])) and match[0] < end:
            found[match[0]] = match[1]
    return {key: found[key] for key in sorted(found)[-window.limit - 1 :]}


class _Finder:
    def __init__(self, connection: Connection, shape: tuple[int, ...]) -> None:
        self._connection, self._shape = connection, shape
        self._job_kernel = cache(lambda job: specs.options(connection, job).kernel)
        self._own_kernel = cache(self._kernel_of)
        self._case = cache(lambda key: cases.load(connection, [key])[key])
        self._device = cache(lambda key: devices.load(connection, [key])[key])
        # A plan does not depend on a driver's name, and winners outlast many drivers.
        self._alike = cache(lambda key: self._device(key).model_dump_json(exclude={"driver"}))
        self._tried: dict[tuple[object, ...], bool] = {}
        self._targets: dict[str, tuple[AnyCase, str, list[int]] | None] = {}

    def nearest(self, rows: Sequence[Search]) -> tuple[int, Match] | None:
        """`rows` are of one kernel's name. The first is of its present version, which decides."""
        present = rows[0]
        if present.family not in self._targets:
            case = _reshaped(self._case(present.case_key), self._shape)
            self._targets[present.family] = (
                (case, case.work_key(), sizes_of(case)) if case else None
            )
        if (wanted := self._targets[present.family]) is None:
            return None
        target, work_key, sizes = wanted
        given = None if present.builtin else self._job_kernel(present.job)

        def distance(row: Search) -> tuple[bool, float]:
            ratios = (max(a, 1) / max(b, 1) for a, b in zip(sizes, row.sizes, strict=False))
            return row.work_key != work_key, sum(abs(math.log(ratio)) for ratio in ratios)

        for row in sorted(rows, key=distance):
            is_exact = row.work_key == work_key
            has_run_there = is_exact and (given is None or row.kernel_hash == present.kernel_hash)
            if has_run_there or self._fits(row, present, target):
                return row.id, "exact" if is_exact else "nearest"
        return None

    def _fits(self, row: Search, present: Search, target: AnyCase) -> bool:
        """Whether the winner is a candidate at that shape: its `when` holds, and it has room."""
        source = (present.family, None if row.builtin else row.case_key)
        kernel = (present.builtin, present.kernel_hash)
        key = (*source, *kernel, self._alike(present.description), repr(row.best))
        if key not in self._tried:
            device = self._device(present.description)
            given = None if present.builtin else self._job_kernel(present.job)
            self._tried[key] = False
            with suppress(BadInput, Unsupported):
                manifest = given or self._own_kernel(*source, device.backend, device.kind)
                found = Planner(manifest, target, device).find(Choice(**row.best))
                self._tried[key] = found is not None
        return self._tried[key]

    def _kernel_of(self, family: str, case_key: str | None, backend: Any, kind: Any) -> Manifest:
        """The program of that stored case, or else the built-in for the family's target."""
        wanted = self._targets[family]
        assert wanted
        return builtin_kernel(self._case(case_key) if case_key else wanted[0], backend, kind)


def _reshaped(case: AnyCase, shape: tuple[int, ...]) -> AnyCase | None:
    """None where this kind of work cannot have that shape."""
    try:
        return parse_case(case.work() | {"shape": shape})
    except (ValidationError, BadInput):
        return None
