"""The tall cases of a kernel: past what a grid holds, 2^23 rows, and 2^24 elements."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from opgauge.base.errors import Unsupported
from opgauge.formula.graph import Shape
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Grid, PastGridLimit, Plan, Step
from opgauge.kernel.planner import Device
from opgauge.suite import kernel_shapes
from opgauge.suite.domain import Domain, Part, case_of
from opgauge.suite.region import resized

# Past 2^23, or 65,535 groups of 128, and past as many of 16. Rows of one element look all alike
# once they are normalised or searched, so two come first.
_TALLEST = ((8_388_675, 2), (8_388_675, 1), (1_048_583, 2))
# Offsets past 2^24, odd ones too, which neither a float nor a 24-bit multiplication holds.
_PAST_24_BITS = (4101, 4099)
_SHARED_FROM = 1 << 20
# A launch that is past the grid never runs, so its case may be larger than others.
_MOST_PAST_THE_GRID = 5 << 25
# So may one that is cut off there, whose groups may forget to go on to the next row, and one of
# 2^23 rows.
_MOST_BYTES = 5 << 27
_WATCHED_WIDTH = 16_392
_FEW_ROWS = 512
_DOUBLING = tuple(1 << power for power in range(5, 18))
_MOST_WATCHED = 1 << 20
_BARRIER = re.compile(r"barrier|__syncthreads")
# A CPU runs threads one after another, and must not be kept past the kernel's time limit.
_MOST_CPU_THREADS, _MOST_LAVAPIPE_THREADS = 5 << 26, 5 << 24
# lavapipe ends a thread's loops after 65,535 rounds in all, which is no fault of the kernel.
_MOST_LAVAPIPE_ROWS_A_THREAD, _MOST_LAVAPIPE_ROUNDS = 1100, 16_384
_ASSUMED_GROUP = 512
# Starting a work group costs lavapipe about as much as this many threads do.
_LEAST_VULKAN_GROUP = 64

Launches = tuple[object, ...]


class LaunchLimits:
    def __init__(self, domain: Domain, kernel: Manifest, device: Device) -> None:
        self._domain, self._kernel, self._device = domain, kernel, device

    def shapes(self, parts: Sequence[Part]) -> Iterator[tuple[Part, Shape]]:
        """Past one grid along each axis, and the tallest that can run. Forms that are launched
        alike share those that are large."""
        launched = set()
        for part in {each.variant: each for each in parts[::-1]}.values():
            yield from islice(self._just_past_the_grid(part), 1)
        for part in parts:
            ways = [(axis, [kernel_shapes.PAST_A_GRID]) for axis in kernel_shapes.short_axes(part)]
            ways += [
                (kernel_shapes.row_axis(part), sizes) for sizes in ([*_TALLEST], [_PAST_24_BITS])
            ]
            for axis, sizes in ways:
                if found := next(filter(None, (self._tall(part, axis, *x) for x in sizes)), None):
                    shape, launches = found
                    if (part.variant, found) not in launched or math.prod(shape) < _SHARED_FROM:
                        yield part, shape
                    launched.add((part.variant, found))
                    if not launches:
                        break

    def second_rounds(self, parts: Sequence[Part]) -> Iterator[tuple[Part, Shape]]:
        """For a sanitizer. Where the grid stops growing, a group takes several rows in turn, and
        only then does a barrier that is missing between two rows matter. Likewise for the pieces
        of a wide row."""
        inline = (text for x in self._kernel.levels() for text in (x.source, x.preamble) if text)
        waits = any(map(_BARRIER.search, (*self._kernel.files.values(), *inline)))
        # No tool watches a shader's shared memory.
        watched = parts[::-1] if waits and self._kernel.backend != "vulkan" else []
        for part in {each.variant: each for each in watched}.values():
            tall = (
                kernel_shapes.tall(part, kernel_shapes.row_axis(part), n, 2, _MOST_WATCHED)
                for n in _DOUBLING
            )
            shapes = list(filter(None, tall))
            grids = (self._grids(part, shape) for shape in shapes[::-1])
            last = next(grids, None)
            if last and (same := sum(1 for _ in takewhile(last.__eq__, grids))):
                yield part, shapes[-same]
            width = part.long_axes[0]
            wide = part.region.nearest(resized(part.steps, width, _WATCHED_WIDTH), width)
            if wide and _WATCHED_WIDTH // 2 < wide[width] == math.prod(wide) < 2 * _WATCHED_WIDTH:
                yield part, wide

    def can_loop(self, part: Part, axis: int, shape: Shape) -> bool:
        """Whether lavapipe would let the threads end their loops over this long axis. Some threads
        of a small case may be idle, so those count that doubling another axis adds."""
        if (self._kernel.backend, self._device.kind) != ("vulkan", "cpu"):
            return True
        # A group's threads may share the other long axis instead, as they do attention's head.
        if len(part.long_axes) > 1:
            return False
        doubled = (resized(shape, a, 2 * shape[a]) for a in kernel_shapes.short_axes(part))
        plans = [self._plan(part, x) for x in (shape, *doubled) if x in part.taken]
        threads = [self._fewest_threads(plan) for plan in plans if plan]
        added = min((each - threads[0] for each in threads[1:]), default=0)
        return all(plans) and math.prod(shape) <= _MOST_LAVAPIPE_ROUNDS * added

    def _fewest_threads(self, plan: Plan) -> int:
        return min(
            math.prod(x.grid.size) * (self._group(x, unknown=1) if x.grid.unit == "groups" else 1)
            for x in plan.steps
        )

    def _just_past_the_grid(self, part: Part) -> Iterator[tuple[Part, Shape]]:
        """Where a group takes several rows, the tallest case may be too large for a buffer."""
        for count in (kernel_shapes.PAST_A_GRID[0] << power for power in range(7)):
            shape = kernel_shapes.tall(
                part, kernel_shapes.row_axis(part), count, 8, kernel_shapes.MOST
            )
            if shape and (plan := self._plan(part, shape)) and self._is_past_the_grid(plan):
                yield part, shape

    def _grids(self, part: Part, shape: Shape) -> list[Grid] | None:
        plan = self._plan(part, shape)
        return [step.grid for step in plan.steps] if plan else None

    def _tall(self, part: Part, axis: int, count: int, size: int) -> tuple[Shape, Launches] | None:
        """A shape, with its launches unless they are past the grid. None if it is too much for the
        device."""
        shape = kernel_shapes.tall(part, axis, count, size, _MOST_PAST_THE_GRID)
        if shape is None or (plan := self._plan(part, shape)) is None:
            return None
        if self._is_past_the_grid(plan):
            return shape, ()
        # Few rows show how many threads each one keeps busy, even where a grid is capped.
        few = part.region.nearest(resized(shape, axis, _FEW_ROWS), axis) or shape
        sample = self._plan(part, few) or plan
        busy = self._threads(sample) * shape[axis] // few[axis]
        if plan.is_python:
            busy = shape[axis] * _ASSUMED_GROUP
        if self._kernel.backend == "vulkan":
            # A wide row takes a thread as many rounds as several narrow ones.
            busy = max(busy, math.prod(shape) // 4)
        fits = math.prod(shape) <= kernel_shapes.MOST
        is_cut_off = count < _SHARED_FROM and any(65_535 in step.grid.size for step in plan.steps)
        if (is_cut_off or count > 1 << 23) and (case := case_of(part.form, shape)):
            fits |= case.computation.nbytes <= _MOST_BYTES
        if fits and self._can_run(busy, self._threads(plan)):
            return shape, tuple((step.program.entry, step.grid) for step in sample.steps)
        return None

    def _can_run(self, busy: int, launched: int) -> bool:
        if self._device.kind != "cpu":
            return True
        if self._kernel.backend == "vulkan":
            return busy <= min(_MOST_LAVAPIPE_THREADS, launched * _MOST_LAVAPIPE_ROWS_A_THREAD)
        return busy <= _MOST_CPU_THREADS

    def _threads(self, plan: Plan) -> int:
        least = _LEAST_VULKAN_GROUP if self._kernel.backend == "vulkan" else 1
        return sum(
            math.prod(step.grid.size)
            * (max(self._group(step), least) if step.grid.unit == "groups" else 1)
            for step in plan.steps
        )

    def _group(self, step: Step, unknown: int = _ASSUMED_GROUP) -> int:
        """A shader that fixes its own size mostly says so in plain numbers."""
        if step.grid.local:
            return math.prod(step.grid.local)
        source = self._kernel.files.get(step.program.source, "")
        sizes = re.findall(r"local_size_[xyz](?:_id)?\s*=\s*\w+", source)[:3]
        numbers = [re.fullmatch(r"local_size_.\s*=\s*(\d{1,4})", each) for each in sizes]
        if numbers and all(numbers):
            return math.prod(int(each[1]) for each in numbers if each)
        return unknown

    def _plan(self, part: Part, shape: Shape) -> Plan | None:
        with suppress(Unsupported):
            if case := case_of(part.form, shape):
                return self._domain.plan(case)
        return None

    def _is_past_the_grid(self, plan: Plan) -> bool:
        try:
            for grid in (step.grid for step in plan.steps):
                if grid.local or grid.unit == "groups":
                    grid.require_room(grid.local or (1, 1, 1), self._device.limits)
        except Unsupported as error:
            return isinstance(error, PastGridLimit)
        return False
