"""The look-up by shape: for each device, kernel and kind of work, the nearest winner that fits."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, select

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.choice import Choice
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import AnyCase, parse_case
from opgauge.service.store import cases, devices, specs
from opgauge.service.store.paging import Window
from opgauge.service.store.tables import results, tunings
from opgauge.wire.device import Device

Match = Literal["exact", "nearest"]
_GROUP = tunings.c["model", "op", "driver", "family", "cache", "kernel_name", "builtin"]
_FIRST_BATCH = 128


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
    .add_columns(*(column.label(None) for column in _GROUP))
    .join(results)
    .order_by(tunings.c.pull_request, tunings.c.result.desc())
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
    finder = _Finder(connection, shape)
    end, found = window.cursor or math.inf, list[tuple[int, Match]]()
    for top, rows in _groups(connection, conditions, window.cursor):
        # To try a winner takes a plan, so groups that cannot reach the window are left alone.
        if len(found) > window.limit and found[-window.limit - 1][0] > top:
            break
        if (match := finder.nearest(rows)) and match[0] < end:
            insort(found, match)
    return dict(found[-window.limit - 1 :])


def _groups(
    connection: Connection, conditions: Sequence[ColumnElement[bool]], end: int | None
) -> Iterator[tuple[int, list[Search]]]:
    """Each device, kernel and kind of work, after its highest id below `end`, and in that order.
    A page needs only the newest few, so they are read in batches that grow."""
    newest = select(tunings.c.id, *_GROUP).where(*conditions).order_by(tunings.c.id.desc())
    seen, size = set[tuple[Any, ...]](), _FIRST_BATCH
    while True:
        query = newest if end is None else newest.where(tunings.c.id < end)
        batch, tops = connection.execute(query.limit(size)).all(), dict[tuple[Any, ...], int]()
        for row in batch:
            if row[1:] not in seen:
                tops.setdefault(row[1:], row[0])
        if tops:
            members, width = defaultdict(list), len(Search._fields)
            among = (column.in_({key[n] for key in tops}) for n, column in enumerate(_GROUP[:3]))
            for row in connection.execute(_SEARCHES.where(*conditions, *among)).all():
                members[row[width:]].append(Search._make(row[:width]))
            # A new search may have replaced a winner in the meantime.
            yield from ((top, members[key]) for key, top in tops.items() if key in members)
        if len(batch) < size:
            return
        seen.update(tops)
        end, size = batch[-1][0], 2 * size


class _Finder:
    def __init__(self, connection: Connection, shape: tuple[int, ...]) -> None:
        # None of these refers to `self`, so that the plans go without a garbage collection.
        self._shape = shape
        self._job_kernel = cache(lambda job: specs.options(connection, job).kernel)
        self._case = cache(lambda key: cases.load(connection, [key])[key])
        self._device = device = cache(lambda key: devices.load(connection, [key])[key])
        # A plan does not depend on a driver's name, and winners outlast many drivers.
        self._alike = cache(lambda key: device(key).model_dump_json(exclude={"driver"}))
        self._kernels: dict[tuple[object, ...], Manifest] = {}
        self._planners: dict[tuple[object, ...], Planner] = {}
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
        key = (*source, present.builtin, present.kernel_hash, self._alike(present.description))
        tried = (*key, repr(row.best))
        if tried not in self._tried:
            self._tried[tried] = False
            with suppress(BadInput, Unsupported):
                if key not in self._planners:
                    device = self._device(present.description)
                    given = None if present.builtin else self._job_kernel(present.job)
                    manifest = given or self._kernel_of(*source, device)
                    self._planners[key] = Planner(manifest, target, device)
                self._tried[tried] = self._planners[key].find(Choice(**row.best)) is not None
        return self._tried[tried]

    def _kernel_of(self, family: str, case_key: str | None, device: Device) -> Manifest:
        """The program of that stored case, or else the built-in for the family's target."""
        if (key := (family, case_key, device.backend, device.programmed_as)) not in self._kernels:
            wanted = self._targets[family]
            assert wanted
            case = self._case(case_key) if case_key else wanted[0]
            self._kernels[key] = builtin_kernel(case, device.backend, device.programmed_as)
        return self._kernels[key]


def _reshaped(case: AnyCase, shape: tuple[int, ...]) -> AnyCase | None:
    """None where this kind of work cannot have that shape."""
    try:
        return parse_case(case.work() | {"shape": shape})
    except (ValidationError, BadInput):
        return None
