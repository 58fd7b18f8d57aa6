"""The sizes that an op takes in one form, whatever the kernel."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random

from opgauge.formula.graph import Shape
from opgauge.ops import parse_case
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields, OpFile
from opgauge.suite.conditions import Condition, ConditionReader, all_of
from opgauge.suite.region import Region, resized

_SMALL_SIZES = (3, 5, 7, 11, 13, 17, 19)
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)
_CROSSED_SIZES = (1, 2, 7, 16, 24, 33, 63, 64, 65, 80, 96, 127, 128, 129, 200, 256, 257)
_CROSSED_ELEMENTS = 250_000
_REUSE = 16
_FEW_BLOCKS = 17


@dataclass(frozen=True)
class OpSizes:
    region: Region
    base: Shape
    """Small sizes that it takes. They differ unless `require` makes them equal, since equal sizes
    would hide axes that are mixed up."""
    steps: Shape
    """What each size must be a multiple of."""
    room: int
    """Above 1 where no tensor has all the axes, as in a matrix product. The product of the sizes
    then counts operations, which cost less than elements."""

    def stretched(self, axis: int, size: int) -> int:
        """A width in the op's terms. A small step means several values for each column, as in
        pairs. A large one means blocks, which are counted while they are few."""
        step = self.steps[axis]
        return size * step if step <= 4 or size <= _FEW_BLOCKS else -(-size // step) * step

    def crossed(self, count: int, tiles: Sequence[int] = ()) -> Iterator[Shape]:
        """For three or more axes: the last three are at or past an edge together, and those
        before them are small. The op may refuse them."""
        around = [n for t in tiles if t <= 256 for n in (t - 1, t, t + 1, 2 * t, 2 * t + 1)]
        sizes, rank = sorted({*_CROSSED_SIZES, *around}), len(self.base)
        for number in range(count if rank > 2 else 0):
            chance = Random(number)
            shape = [chance.randint(1, 4) for _ in range(rank - 3)]
            shape += [chance.choice(around if around and number % 2 else sizes) for _ in range(3)]
            shape = [-(-size // step) * step for size, step in zip(shape, self.steps, strict=True)]
            order = [*range(rank - 3), *chance.sample(range(rank - 3, rank), 3)]
            for axis in order:
                while math.prod(shape) > _CROSSED_ELEMENTS * self.room and shape[axis] > 3:
                    shape[axis] = shape[axis] // 2 + shape[axis] % 2
            yield tuple(shape)


def key_of(form: Fields) -> str:
    return json.dumps(form, sort_keys=True)


def fields_of(op: OpFile, form: Fields) -> Fields:
    return {"dtype": "f32", **op.defaults, **form}


class SizeFinder:
    """A form is all the fields of a case but its shape and its data."""

    def __init__(self, reader: ConditionReader) -> None:
        self._reader = reader
        self._found: dict[tuple[str, int], OpSizes | None] = {}

    def required(self, form: Fields) -> Condition:
        """The op's `require`."""
        op = self._reader.op
        return all_of(self._reader.condition(x.that, fields_of(op, form)) for x in op.require)

    def find(self, form: Fields, rank: int) -> OpSizes | None:
        if (key := (key_of(form), rank)) not in self._found:
            self._found[key] = None
            with suppress(ValueError):
                self._found[key] = self.search(form, rank)
        return self._found[key]

    def search(self, form: Fields, rank: int) -> OpSizes:
        """Where the op has no case of this form and rank, its ValueError is passed on."""
        return _search(self._reader, self.required(form), form, rank)


def _search(reader: ConditionReader, rules: Condition, form: Fields, rank: int) -> OpSizes:
    op = reader.op
    around = tuple(op.suites.around[axis] for axis in op.axes if op.suites.around)
    small = (*_SMALL_SIZES[: rank - 1], 37)
    small = ((2,) * rank + around)[-rank:] if around else small
    allowed = Region(rules)
    errors: list[ValueError] = []

    def case_at(steps: Sequence[int]) -> Case | None:
        pairs = zip(small, steps, strict=True)
        wish = tuple((-(-size // step) if around else size) * step for size, step in pairs)
        try:
            return parse_case({"shape": allowed.nearest(wish, rank - 1) or wish} | form)
        except ValueError as error:
            errors.append(error)
            return None

    # A formula or a type may need multiples that no rule states.
    start = allowed.nearest(small, rank - 1) or small
    stated = tuple(_stated_step(allowed, start, axis) for axis in range(rank))
    tries = [resized(stated, rank - 1, step * stated[-1]) for step in _STEPS]
    tries += [tuple(step * own for own in stated) for step in _STEPS[1:]]
    if (steps := next(filter(case_at, tries), None)) is None:
        raise errors[0]
    for axis in (axis for axis in range(rank) if steps[axis] != stated[axis]):
        steps = next(filter(case_at, (resized(steps, axis, s * stated[axis]) for s in _STEPS)))
    case = next(filter(None, [case_at(steps)]))
    more = [f"shape[{axis}] % {step} == 0" for axis, step in enumerate(steps) if step > 1]
    more += [f"{axis} <= {size}" for axis, size in op.suites.up_to.items()]
    condition = all_of([rules, *(reader.condition(x, fields_of(op, form)) for x in more)])
    largest = max(spec.size for spec in case.tensor_specs().values())
    room = _REUSE if 2 * largest < math.prod(case.shape) else 1
    return OpSizes(Region(condition), case.shape, steps, room)


def _stated_step(allowed: Region, start: Shape, axis: int) -> int:
    sizes = [shape[axis] for shape in islice(allowed.beyond(start, axis, start[axis]), 3)]
    return math.gcd(*sizes) if len(sizes) == 3 else 1
