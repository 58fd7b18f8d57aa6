"""The smoke and conformance cases that follow from an op: sizes at which kernels break, spread
over its axes, types, forms and patterns."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from opgauge.formula.graph import Shape
from opgauge.ops import parse_case, sparse
from opgauge.ops.case import DATA_FIELDS, Case
from opgauge.ops.op_file import Fields, OpFile
from opgauge.ops.patterns import Pattern, normal
from opgauge.ops.traps import diagonal
from opgauge.suite.conditions import Budget, ConditionReader
from opgauge.suite.op_sizes import SizeFinder
from opgauge.suite.region import resized
from opgauge.tensor.dtypes import FLOAT_TYPES

Choice = TypeVar("Choice")
Proposals = Iterator[tuple[Shape, Fields]]

WIDTHS = (
    # Every remainder by a vector of 2, 4 or 8, and both sides of 16.
    *(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17),
    # Around subgroups of 32 and 64, one element or one vector a thread.
    *(31, 32, 33, 63, 64, 65, 96, 127, 128, 129, 132),
    # Around work groups of 256 to 1,024, likewise.
    *(255, 256, 257, 512, 513, 768, 1023, 1024, 1025, 1028, 2048, 2050, 4096, 4097, 4104, 8200),
    # More than local memory holds.
    16388,
)
# More than one group can hold, and past what 16 bits can count.
_WIDE = (32771, 65536, 65545, 131080, 262147)
SPARSE_WIDTHS = (1028, 8192, 32767, 32768, 65545)
"""Where sums meet sparse data. n - 1 for n shows in all but the last."""
WIDEST_SPARSE = 262_144
"""It takes some 140 rows to give each of its columns a term, so few forms meet it."""
# Past the 65,535 groups of one grid dimension, at one row a group and at two.
_TALL = ((65537, 8), (70001, 5), (131075, 3))
# The widths of one rung take the same paths through most kernels.
_RUNGS = (
    (1, 2, 3),
    (5, 7, 9, 15, 17, 31),
    (8, 16, 32),
    (6, 12, 132),
    (33, 63, 65, 127, 255),
    (64, 96, 128, 256),
    (257, 513, 1023, 1025),
    (768, 1024, 4096),
    (1028, 2050, 4097, 4104),
    (16640, 65792),
    (65545, 16387),
)
# No multiple of a tile, so that kernels that take several rows at once meet a remainder.
_ROW_COUNTS = (43, 51, 57, 67)
_ELEMENTS = 200_000
_CROSSED = 8
# For an op whose axes are all derived from a shape of any rank.
_RANKS = (2, 3, 4, 1)


class OpCases:
    """Each case has the `fixed` fields, which name the op too."""

    def __init__(self, op: OpFile, fixed: Fields) -> None:
        self._op, self._fixed = op, fixed
        self._finder = SizeFinder(ConditionReader(op, {}, Budget()))
        ranks = [len(op.axes)] if set(op.axes) - op.sizes.keys() else _RANKS
        errors = []
        for rank in ranks:
            try:
                self._sizes = self._finder.search(fixed, rank)
                break
            except ValueError as error:
                errors.append(error)
        else:
            raise errors[0]
        probe = self._make(self._sizes.base, {})
        self._data, self._directed = probe.computation.data, probe.directed_patterns()
        # An axis that is summed or searched needs every width, as the last one does.
        reduced = self._data.reduced_sizes
        self._long = [axis for axis in range(rank - 1) if probe.shape[axis] in reduced]

    def case(self, shape: Shape, fields: Fields) -> Case | None:
        """Where the op refuses these sizes, the nearest that it takes, unless that is large."""
        if not self._op.is_worth_a_case(shape):
            return None
        with suppress(ValueError):
            return self._make(shape, fields)
        form = {k: v for k, v in fields.items() if k not in (*DATA_FIELDS, *self._op.suites.cycle)}
        sizes = self._finder.find(form | self._fixed, len(shape))
        widest = max(range(len(shape)), key=lambda axis: (axis > 0, shape[axis]))
        near = sizes and sizes.region.nearest(shape, widest)
        with suppress(ValueError):
            if near and math.prod(near) <= 2 * max(math.prod(shape), _ELEMENTS):
                return self._make(near, fields)
        return None

    def _make(self, shape: Shape, fields: Fields) -> Case:
        return parse_case(fields | {"shape": shape} | self._fixed)

    def smoke(self) -> Proposals:
        for dtype in FLOAT_TYPES:
            yield self._matrix(64), {"dtype": dtype}
            yield self._matrix(301), {"dtype": dtype, "data": "mixed"}

    def conformance(self, forms: Sequence[Fields], lesser_forms: Sequence[Fields]) -> Proposals:
        yield from self._default_form()
        yield from self._long_sums([*forms, *lesser_forms])
        yield from self._ladders(forms, _RUNGS)
        yield from self._ladders(lesser_forms, _RUNGS[1::3])
        crossed = list(self._sizes.crossed(3 * _CROSSED))
        own = [{"data": name} for name in self._op.patterns]
        others = [{"data": "mixed", **form} for form in (*forms, *lesser_forms)]
        yield from cover(crossed, [{"data": "mixed"}], _CROSSED)
        yield from cover(crossed, own + others, 2)

    def _default_form(self) -> Proposals:
        family = next(iter(self._data.families), None)
        narrow, wide = (family.narrow, family.wide) if family else (normal, normal)
        last, reduces = len(self._sizes.base) - 1, bool(self._data.reduced_sizes)
        for axis in (last, *self._long):
            for size, fields in cover(WIDTHS, [{}]):
                pattern = narrow if size <= (1025 if narrow is diagonal else 2048) else wide
                rows = size + 9 if pattern is diagonal else None
                yield self._matrix(size, axis, rows), fields | _named(pattern)
            directed = [{"data": name} for name in self._directed if name != narrow.__name__]
            for size, fields in cover((8, 37, 64, 100, 768, 1023, 2050, 4096, 8200), directed, 3):
                # A type may have no room for a pattern, as f16 has none for `tiny_results`.
                case = self.case(shape := self._matrix(size, axis), fields)
                if case and fields["data"] in case.directed_patterns():
                    yield shape, fields
            for size, fields in cover((1024, 4096, 4099), [{"data": "mixed"}]):
                yield self._matrix(size, axis), fields
            for size, fields in cover(_WIDE, [{}], None if reduces else 2):
                # In the widest rows, one element moves a sum by less than the bound.
                is_few = size > 100_000 or not reduces
                yield (
                    self._matrix(size, axis, 3 if is_few else None),
                    fields | ({} if is_few else _named(wide)),
                )
        for axis in set(range(0 if self._op.suites.around else 1, last)) - set(self._long):
            for size, fields in cover(WIDTHS[:27], [{}], 9):
                yield self._matrix(size, axis), fields
        shapes = [(1, 768), (1, 5), (1, 4100), (2, 64), (256, 40), (1025, 96)]
        for (rows, cols), fields in (
            *cover(_TALL[:1], [{}]),
            *cover(_TALL[1:], [{}], 1),
            *cover(shapes, [{}], 3),
        ):
            yield self._matrix(cols, last, rows), fields

    def _long_sums(self, forms: Sequence[Fields]) -> Proposals:
        proposals = [
            *cover(SPARSE_WIDTHS, [{}]),
            *cover(SPARSE_WIDTHS[:2], forms, 1),
            (WIDEST_SPARSE, {"dtype": "f32"}),
        ]
        for axis in (len(self._sizes.base) - 1, *self._long):
            probe = self.case(self._matrix(SPARSE_WIDTHS[0], axis), {})
            if probe and has_long_sums(probe, SPARSE_WIDTHS[0]):
                for size, fields in proposals:
                    yield self._matrix(size, axis), fields | {"data": sparse.NAME}

    def _ladders(self, forms: Sequence[Fields], rungs: Sequence[Sequence[int]]) -> Proposals:
        """Many kernels take one form in one type and decline the rest, so each such pair gets a
        suite of its own in small: every rung on mixed data, one row, and a grid past the limit."""
        cycles = {
            name: itertools.cycle(values)
            for name, values in self._op.suites.cycle.items()
            if values
        }
        for turn, fields in _turns(forms):
            proposals = [
                (self._matrix(rung[turn % len(rung)]), {"data": "mixed"}) for rung in rungs
            ]
            if rungs is _RUNGS:
                proposals += [
                    (self._matrix(cols, rows=rows), {}) for rows, cols in ((1, 4096), _TALL[0])
                ]
            for shape, data in proposals:
                yield shape, fields | data | {name: next(cycle) for name, cycle in cycles.items()}

    def _matrix(self, size: int, axis: int = -1, rows: int | None = None) -> Shape:
        """`size` along one axis, and along another enough rows for a pattern to show each of its
        kinds, while the case stays small."""
        sizes, rank = self._sizes, len(self._sizes.base)
        if rank == 1:
            return (sizes.stretched(0, size * (rows or 1)),)
        axis %= rank
        across = 0 if axis else rank - 1
        shape = resized(sizes.base, axis, sizes.stretched(axis, size))
        if rows is None and self._op.suites.around:
            return shape
        between = math.prod(shape) // (shape[axis] * shape[across])
        if size * between * (rows or 7) > _ELEMENTS * sizes.room and between > 1:
            shape = resized(sizes.steps, axis, shape[axis])
            between = math.prod(shape) // (shape[axis] * shape[across])
        usual = _ROW_COUNTS[size % len(_ROW_COUNTS)]
        enough = min(usual, max(_ELEMENTS // (size * between), 7 if between < 7 else 1))
        return resized(shape, across, sizes.stretched(across, rows or enough))


def has_long_sums(case: Case, about: int) -> bool:
    """Whether sparse data can aim at a sum of about this many terms, or more."""
    data = case.computation.data
    lengths = [rows.length for rows in data.sparse.carriers.values()] or [data.stretches.length]
    return 2 * max(lengths) >= about


def _named(pattern: Pattern) -> Fields:
    return {"data": pattern.__name__}


def cover(
    choices: Sequence[Choice], forms: Sequence[Mapping[str, Any]], each: int | None = None
) -> Iterator[tuple[Choice, Fields]]:
    """Every form in every type meets `each` of the choices, one from each stretch of the list, or
    all of them. The picks shift from one to the next."""
    count = min(each or len(choices), len(choices))
    for turn, fields in _turns(forms):
        for part in range(count):
            stretch = choices[part * len(choices) // count : (part + 1) * len(choices) // count]
            yield stretch[(turn + part) % len(stretch)], fields


def _turns(forms: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, Fields]]:
    """Each form in each type, with a number that moves on with either."""
    for (step, form), (shift, dtype) in itertools.product(enumerate(forms), enumerate(FLOAT_TYPES)):
        yield step + shift, {"dtype": dtype, **form}
