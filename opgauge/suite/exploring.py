"""Seeded random cases from all that a kernel takes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from opgauge.formula.graph import Shape
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Device
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields
from opgauge.suite.conditions import OverBudget
from opgauge.suite.domain import Domain, Part, case_of, form_of, is_outsized, patterns_of
from opgauge.suite.kernel_shapes import USUAL_MOST, fitted, row_axis
from opgauge.suite.region import resized
from opgauge.suite.storage_cases import maybe_restored
from opgauge.suite.suites import combinations

_TRIES = 8
# A draw stays below one of these. Most are small, so that many fit in the time.
_WIDTH_LIMITS = (64, 1100, 1100, 9000, 9000, 40_000, 300_000)
_ELEMENT_LIMITS = (*[1 << 12, 1 << 15, 1 << 17] * 5, 1 << 21)
_RARE_FORMS = 0.2


def draw(
    numbers: range, like: Sequence[Case], kernel: Manifest | None, device: Device, settings: Fields
) -> Iterator[Case]:
    """In the forms of the cases `like`. A draw depends only on its number and on the seed that
    `settings` may give."""
    ops = {case.op: case.definition for case in like}
    domains = {name: Domain(op, kernel, device) for name, op in ops.items()}
    given = combinations({name: settings[name] for name in ("data", "seed") if name in settings})
    with suppress(OverBudget):
        parts = {
            name: list(domains[name].parts([case for case in like if case.op == name], settings))
            for name, op in ops.items()
            if op.reference
        }
        for number in numbers:
            chance = Random(f"{settings.get('seed', 0)} {number}")
            for _ in range(_TRIES):
                model = chance.choice(like)
                domain, its_parts = domains[model.op], parts.get(model.op)
                form, shape = form_of(model), model.shape
                if its_parts and chance.random() > _RARE_FORMS:
                    part = chance.choice(its_parts)
                    form, shape = part.form, _shape_in(part, chance)
                elif model.op in parts:
                    wish = tuple(_size(chance, 1, min(4 * size, 300)) for size in shape)
                    shape = domain.shapes_of(model).nearest(wish, len(wish) - 1) or shape
                data = {"data": chance.choice(patterns_of(model))} if model.op in parts else {}
                data = {"data": model.data} | data | chance.choice(given)
                case = case_of(form, shape, **data | {"seed": chance.randrange(1 << 20)})
                if case and not is_outsized(case, model) and not domain.declines(case):
                    if kernel and not (case.views or case.in_place):
                        case = maybe_restored(case, kernel, device, settings, chance)
                    yield case.model_copy(update={"tolerance": model.tolerance})
                    break


def _shape_in(part: Part, chance: Random) -> Shape:
    width, rows = part.long_axes[0], row_axis(part)
    least = fitted(part, width, 1) or part.base
    most = fitted(part, width, max(chance.choice(_WIDTH_LIMITS), 8 * least[width])) or least
    shape = resized(part.steps, width, _size(chance, least[width], most[width], part.tiles))
    elements = chance.choice(_ELEMENT_LIMITS)
    for axis in (*set(range(len(shape))) - {width, rows}, *{rows} - {width}):
        room = max(elements // math.prod(shape), 4)
        size = _size(chance, 1, room if axis == rows else min(room, 300), part.tiles)
        shape = resized(shape, axis, size * part.steps[axis])
    found = part.region.nearest(shape, width)
    return found if found and math.prod(found) <= USUAL_MOST else least


def _size(chance: Random, least: int, most: int, tiles: Sequence[int] = ()) -> int:
    """Evenly or in proportion, and often at or next to a multiple."""
    most = max(least, most)
    size = chance.randint(least, most)
    if chance.random() < 0.5:
        size = round(least * (most / least) ** chance.random())
    if chance.random() < 0.3:
        tile = chance.choice([*tiles, 4, 8, 32, 64, 256, 1024])
        size = round(size / tile) * tile + chance.choice((-1, 0, 0, 1))
    return min(max(size, least), most)
