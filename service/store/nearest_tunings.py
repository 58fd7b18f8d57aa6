"""The look-up by shape: for each device, kernel and kind of work, the nearest winner that fits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Row, select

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
Search = Row[*tuple[Any, ...]]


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
    query = select(tunings, *results.c["job", "description"]).join(results).where(*conditions)
    groups = defaultdict(list)
    for row in connection.execute(query.order_by(tunings.c.pull_request, tunings.c.result.desc())):
        groups[row.family, row.model, row.driver, row.cache, row.kernel_name, row.builtin].append(
            row
        )
    newest = [rows[0] for rows in groups.values()]
    finder = _Finder(connection, newest, shape)
    end, found = window.cursor or math.inf, dict[int, Match]()

    def highest(rows: Sequence[Search]) -> int:
        return max((row.id for row in rows if row.id < end), default=0)

    # To try a winner takes a plan, so groups that cannot reach the window are left alone.
    for rows in sorted(groups.values(), key=highest, reverse=True):
        if not (top := highest(rows)) or sum(key > top for key in found) > window.limit:
            break
        if (match := finder.nearest(rows)) and match[0] < end:
            found[match[0]] = match[1]
    return {key: found[key] for key in sorted(found)[-window.limit - 1 :]}


class _Finder:
    def __init__(
        self, connection: Connection, examples: Sequence[Search], shape: tuple[int, ...]
    ) -> None:
        self._connection = connection
        self._job_kernel = cache(lambda job: specs.options(connection, job).kernel)
        self._own_kernel = cache(self._kernel_of)
        self._devices = devices.load(connection, (row.description for row in examples))
        # A plan does not depend on a driver's name, and winners outlast many drivers.
        self._alike = {k: x.model_dump_json(exclude={"driver"}) for k, x in self._devices.items()}
        self._tried: dict[tuple[object, ...], bool] = {}
        case_keys = {row.family: row.case_key for row in examples}
        by_key = cases.load(connection, case_keys.values())
        targets = {name: _reshaped(by_key[key], shape) for name, key in case_keys.items()}
        self._targets = {name: (x, x.work_key(), sizes_of(x)) for name, x in targets.items() if x}

    def nearest(self, rows: Sequence[Search]) -> tuple[int, Match] | None:
        """`rows` are of one kernel's name. The first is of its present version, which decides."""
        present = rows[0]
        if present.family not in self._targets:
            return None
        target, work_key, sizes = self._targets[present.family]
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
        key = (*source, *kernel, self._alike[present.description], repr(row.best))
        if key not in self._tried:
            device = self._devices[present.description]
            given = None if present.builtin else self._job_kernel(present.job)
            self._tried[key] = False
            with suppress(BadInput, Unsupported):
                manifest = given or self._own_kernel(*source, device.backend, device.kind)
                found = Planner(manifest, target, device).find(Choice(**row.best))
                self._tried[key] = found is not None
        return self._tried[key]

    def _kernel_of(self, family: str, case_key: str | None, backend: Any, kind: Any) -> Manifest:
        """The program of that stored case, or else the built-in for the family's target."""
        if case_key is None:
            return builtin_kernel(self._targets[family][0], backend, kind)
        return builtin_kernel(cases.load(self._connection, [case_key])[case_key], backend, kind)


def _reshaped(case: AnyCase, shape: tuple[int, ...]) -> AnyCase | None:
    """None where this kind of work cannot have that shape."""
    try:
        return parse_case(case.work() | {"shape": shape})
    except (ValidationError, BadInput):
        return None
