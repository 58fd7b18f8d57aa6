"""Makes one work group take several rows of a small case, as it would in a very tall one.

A barrier that is missing between two rows shows only then, and a tall case of wide rows is too
large for a sanitizer.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opgauge.kernel.plan import Plan, Step
from opgauge.ops import AnyCase
from opgauge.runners.executor import cache

PlanFor = Callable[[AnyCase], Plan | None]

_ROWS = 17
_TALL = (1 << 20, 1 << 18, 1 << 16)


def in_one_group(
    case: AnyCase, plan_for: PlanFor, most: int, cache_dir: Path
) -> tuple[AnyCase, Plan] | None:
    """For a kernel of one launch whose grid grows with the rows, and then stops. `most` is the
    number of elements that the case may have."""

    def with_rows(rows: int) -> tuple[AnyCase, Plan] | None:
        other = next(iter(case.variations([{"shape": (rows, *case.shape[1:])}])), None)
        plan = plan_for(other) if other else None
        return (other, plan) if other and plan and len(plan.steps) == 1 else None

    if math.prod(case.shape) > most:
        return None
    if not (few := with_rows(min(most // math.prod(case.shape[1:]), _ROWS))):
        return None
    (step,) = few[1].steps
    pairs = ((with_rows(rows), with_rows(2 * rows)) for rows in _TALL)
    tall = next(((a[1].steps[0], b[1].steps[0]) for a, b in pairs if a and b), None)
    if not tall or tall[0].grid != tall[1].grid or tall[0].program != step.program:
        return None
    if (grid := step.grid).size == tall[0].grid.size or grid.local != tall[0].grid.local:
        return None
    sources = cache.source_folder(cache_dir, few[1].kernel_hash)
    if _is_told_its_grid(step, *tall) or _spells_its_grid(tall[0], sources):
        return None
    one = grid.local if grid.local and grid.unit == "threads" else (1, 1, 1)
    x, y, z = (one[a] if n < tall[0].grid.size[a] else n for a, n in enumerate(grid.size))
    return few[0], replace(few[1], steps=(replace(step, grid=replace(grid, size=(x, y, z))),))


def _is_told_its_grid(few: Step, tall: Step, taller: Step) -> bool:
    """Whether an argument stops changing where the grid does, as a stride or a flag for the loop.
    That would belie the smaller grid."""
    packed = (b"".join(each.data for each in x.arguments) for x in (few, tall, taller))
    words = ([data[at : at + 4] for at in range(0, len(data), 4)] for data in packed)
    return any(a != b == c for a, b, c in zip(*words, strict=False))


def _spells_its_grid(tall: Step, sources: Path) -> bool:
    """Whether its text has the number of groups at which the grid stops, and so may count on it."""
    texts = [path.read_text(errors="replace") for path in sources.rglob("*") if path.is_file()]
    texts += [value for _, value in tall.program.defines]
    numbers = set(re.findall(r"\b\d+", " ".join(texts)))
    return any(str(n) in numbers for n in tall.grid.groups(tall.grid.local or (1, 1, 1)) if n > 1)
