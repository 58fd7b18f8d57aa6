"""The smoke and conformance cases that follow from an op: sizes at which kernels break, spread
over its axes, types, forms and patterns."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from opgauge.formula.graph import Shape
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields, OpFile
from opgauge.ops.patterns import Pattern, normal
from opgauge.ops.traps import diagonal
from opgauge.tensor.dtypes import FLOAT_TYPES

Choice = TypeVar("Choice")
Drafts = Iterator[tuple[Shape, Fields]]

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
_SMALL_SIZES = (3, 5, 7, 11, 13, 17, 19)
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)


class OpCases:
    """`make` gives the case of a shape, and raises a ValueError where the op has none."""

    def __init__(self, op: OpFile, make: Callable[[Shape], Case]) -> None:
        self._op = op
        rank = len(op.axes) if set(op.axes) - op.sizes.keys() else 2
        self._small, self._steps = valid_sizes(op, rank, make)
        probe = make(self._scaled(self._small))
        self._data = probe.computation.data
        # An axis that is summed or searched needs every width, as the last one does.
        reduced = self._data.reduced_sizes
        self._long = [axis for axis in range(rank - 1) if probe.shape[axis] in reduced]

    def smoke(self) -> Drafts:
        for dtype in FLOAT_TYPES:
            yield self._scaled(self._matrix(64)), {"dtype": dtype}
            yield self._scaled(self._matrix(301)), {"dtype": dtype, "data": "mixed"}

    def conformance(self, forms: Sequence[Fields], lesser_forms: Sequence[Fields]) -> Drafts:
        drafts = (
            self._default_form(),
            self._ladders(forms, _RUNGS),
            self._ladders(lesser_forms, _RUNGS[1::3]),
        )
        scaled = ((self._scaled(shape), fields) for shape, fields in itertools.chain(*drafts))
        return (draft for draft in scaled if self._op.is_worth_a_case(draft[0]))

    def _default_form(self) -> Drafts:
        family = next(iter(self._data.families), None)
        narrow, wide = (family.narrow, family.wide) if family else (normal, normal)
        last, reduces = len(self._small) - 1, bool(self._data.reduced_sizes)
        for axis in (last, *self._long):
            for size, fields in cover(WIDTHS, [{}]):
                pattern = narrow if size <= (1025 if narrow is diagonal else 2048) else wide
                rows = size + 9 if pattern is diagonal else None
                yield self._matrix(size, axis, rows), fields | _named(pattern)
            directed = [_named(each) for each in self._data.directed if each is not narrow]
            directed += [{"data": name} for name in self._op.patterns]
            for size, fields in cover((8, 37, 64, 100, 768, 1023, 2050, 4096, 8200), directed, 3):
                yield self._matrix(size, axis), fields
            for size, fields in cover((1024, 4096), [{"data": "mixed"}]):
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

    def _ladders(self, forms: Sequence[Fields], rungs: Sequence[Sequence[int]]) -> Drafts:
        """Many kernels take one form in one type and decline the rest, so each such pair gets a
        suite of its own in small: every rung on mixed data, one row, and a grid past the limit."""
        cycles = {
            name: itertools.cycle(values)
            for name, values in self._op.suites.cycle.items()
            if values
        }
        for turn, fields in _turns(forms):
            drafts = [(self._matrix(rung[turn % len(rung)]), {"data": "mixed"}) for rung in rungs]
            if rungs is _RUNGS:
                drafts += [
                    (self._matrix(cols, rows=rows), {}) for rows, cols in ((1, 4096), _TALL[0])
                ]
            for shape, data in drafts:
                yield shape, fields | data | {name: next(cycle) for name, cycle in cycles.items()}

    def _matrix(self, size: int, axis: int = -1, rows: int | None = None) -> Shape:
        """`size` along one axis, and along another enough rows for a pattern to show each of its
        kinds, while the case stays small."""
        shape = list(self._small)
        across = 0 if axis % len(shape) else -1
        if len(shape) == 1:
            return (size * (rows or 1),)
        enough = min(_ROW_COUNTS[size % len(_ROW_COUNTS)], max(_ELEMENTS // size, 7))
        shape[across] = rows or (shape[across] if self._op.suites.around else enough)
        shape[axis] = size
        return tuple(shape)

    def _scaled(self, shape: Shape) -> Shape:
        return tuple(size * step for size, step in zip(shape, self._steps, strict=True))


def valid_sizes(op: OpFile, rank: int, make: Callable[[Shape], Case]) -> tuple[Shape, Shape]:
    """Small sizes that the op takes, and what each axis must be a multiple of."""
    errors: list[ValueError] = []

    def takes(small: Shape, steps: Sequence[int]) -> bool:
        try:
            make(tuple(size * step for size, step in zip(small, steps, strict=True)))
        except ValueError as error:
            errors.append(error)
            return False
        return True

    # Equal sizes would hide axes that an op file has mixed up, unless it asks for them.
    equal = [(*[3] * (rank - 1), 37), (3,) * rank] if op.require else []
    around = tuple(op.suites.around.get(axis, 0) for axis in op.axes if len(op.axes) == rank)
    is_given = bool(around) and all(around)
    for small in [around] if is_given else [(*_SMALL_SIZES[: rank - 1], 37), *equal]:
        for step in _STEPS:
            if takes(small, steps := [step] * rank):
                for axis in range(rank):
                    steps[axis] = next(
                        s for s in _STEPS if takes(small, [*steps[:axis], s, *steps[axis + 1 :]])
                    )
                nearer = tuple(-(-size // step) for size, step in zip(small, steps, strict=True))
                return nearer if is_given and takes(nearer, steps) else small, tuple(steps)
    raise errors[0]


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
