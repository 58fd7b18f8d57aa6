"""The sizes at which a kernel is likely to break, each moved to the nearest that it takes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from opgauge.formula.graph import Shape
from opgauge.suite.domain import Part, case_of
from opgauge.suite.region import DOWN, UP, Region, resized, turns

# From BERT-base to Llama 405B, the most common first.
HIDDEN_SIZES = (
    4096, 768, 5120, 8192, 1024, 2048, 3072, 1280, 7168, 2560, 1536, 3584, 6144, 12288, 16384,
)  # fmt: skip
MODEL_WIDTHS = (
    *HIDDEN_SIZES,
    # Heads, image models, feed-forward layers and vocabularies.
    *(128, 64, 320, 384, 896, 1152, 2304, 2880, 11008, 14336, 28672, 32000, 128256),
)
# Off and on a vector, a subgroup and a work group, and past what 16 bits count.
_OTHER_WIDTHS = (33, 1025, 65545, 7, 255, 4097, 16, 100, 513, 2050, 16388, 32771)
_ROW_COUNTS = (1, 2, 3, 8, 64, 257, 1025)
PAST_A_GRID = (65_537, 8)
"""Rows and their width: past the 65,535 groups of one grid dimension."""

USUAL_MOST = 1 << 22
"""Elements in a case, unless the kernel takes none that small."""
MOST = 5 << 23
"""Elements in any case that runs."""
_ELEMENTS = 40_000
_WATCHED_ELEMENTS = 20_000
_SPARSE_ROWS = 16
_LONGEST_SUM_ELEMENTS = 1 << 23
_CROSSED = 24
_WIDEST_SEARCHED, _SEARCHED_ELEMENTS = 8200, 1 << 20


def edges(part: Part) -> Iterator[Shape]:
    """The first sizes of the domain, both sides of each bound and branch, and each launch."""
    width, clauses = part.long_axes[0], (*part.region.clauses, *part.branches)
    if (start := fitted(part, width, 1, UP)) is None:
        return
    for axis in range(len(start)):
        bounds = turns(clauses, start, axis)
        sizes = [(n, side) for bound in bounds for n, side in ((bound - 1, DOWN), (bound, UP))]
        lowest = islice(part.region.beyond(start, axis, 1), 5 if axis == width else 2)
        highest = islice(part.region.beyond(start, axis, max(bounds or [0]), DOWN), 2)
        sizes += [(shape[axis], 0) for shape in chain(lowest, highest)]
        yield from _all_fitted(part, axis, sizes[:48])
    for region in part.launches:
        yield from _all_fitted(part, width, ((size, 0) for size in (1, 300, 4100)), region)


def widths(part: Part) -> Iterator[Shape]:
    """The kinds take turns, so that a few of the first are a fair sample."""
    tiles = [
        [(tile + 1, UP), (tile, 0), (tile - 1, DOWN), (2 * tile + 1, UP), (4 * tile + 4, UP)]
        for tile in part.tiles
    ]
    kinds = (
        [(size, 0) for size in MODEL_WIDTHS],
        list(filter(None, chain(*zip_longest(*tiles))))[:30],
        [(size, UP) for size in _OTHER_WIDTHS],
    )
    for size, side in filter(None, chain(*zip_longest(*kinds))):
        for axis in part.long_axes:
            yield from _all_fitted(part, axis, [(part.sizes.stretched(axis, size), side)])


def row_counts(part: Part) -> Iterator[Shape]:
    """Along each axis that is not long, around the tiles' sizes."""
    around = [n for tile in part.tiles[:4] for n in (tile - 1, tile, tile + 1) if tile <= 1024]
    for axis in short_axes(part):
        yield from _all_fitted(part, axis, ((size, UP) for size in (*_ROW_COUNTS, *around)))


def crossed(part: Part) -> list[Shape]:
    """With three or more axes, sizes that are at an edge together."""
    wished = part.sizes.crossed(_CROSSED, part.tiles)
    shapes = (part.region.nearest(shape, part.long_axes[0]) for shape in wished)
    return [shape for shape in dict.fromkeys(shapes) if shape and math.prod(shape) <= most(part)]


def other_ranks(part: Part) -> Iterator[Shape]:
    """Wishes with one dimension less and up to two more. Where the kernel minds them, each of the
    leading ones is also 1, and past a grid."""
    usual = [fitted(part, part.long_axes[0], size, UP) for size in (8, 301)]
    for shape in (resized(each, 0, 5) for each in usual if each):
        yield from (shape[1:], (3, *shape), (2, 3, *shape))
    for shape in filter(None, usual[: part.minds_the_rank]):
        for axis in range(3):
            yield resized((2, 3, 5, *shape[1:]), axis, 1)
            yield resized((1, 1, 1, *shape[1:]), axis, PAST_A_GRID[0])


def spread(part: Part, shapes: Sequence[Shape]) -> list[Shape]:
    """Widths that have been met, from narrow to wide, with rows enough for any pattern."""
    if part.sizes.room > 1 and (several := crossed(part)):
        return sorted(several, key=math.prod)[len(several) // 3 :]
    width = part.long_axes[0]
    sizes = sorted({shape[width] for shape in shapes})
    usual = [size for size in sizes if 8 <= size <= 16_500] or sizes
    return list(_all_fitted(part, width, ((size, 0) for size in usual))) or list(shapes)


def for_long_sums(part: Part, axis: int, size: int) -> Shape | None:
    """With more rows where there is room, so that fewer runs give each column a term."""
    shape, rows = fitted(part, axis, part.sizes.stretched(axis, size)), row_axis(part)
    if shape is None or axis == rows or shape[rows] >= _SPARSE_ROWS:
        return shape
    taller = resized(shape, rows, part.sizes.stretched(rows, _SPARSE_ROWS))
    return taller if taller in part.region and math.prod(taller) <= USUAL_MOST else shape


def for_the_longest_sum(part: Part, axis: int, size: int) -> Shape | None:
    """Past the usual limits of an op whose cases are costly, with little along the other axes.
    An axis whose limit is low, as a head's is, is never long."""
    usual = part.region.nearest(resized(part.base, axis, size), axis)
    if usual is None or usual[axis] < 8192:
        return None
    others = part.steps[:-3] + part.base[-3:] if part.sizes.room > 1 else part.steps
    for length in (size, size // 4, size // 8):
        shape = part.taken.nearest(resized(others, axis, length), axis)
        fits = shape and math.prod(shape) <= _LONGEST_SUM_ELEMENTS * part.sizes.room
        if shape and fits and (case := case_of(part.form, shape)):
            rows = case.computation.data.sparse.carriers.values()
            if part.sizes.room == 1 or all(x.period * x.length <= MOST for x in rows):
                return shape
    return None


def for_every_winner(part: Part) -> Shape | None:
    """The widest row in which each column can win a search, with many rows at a time."""
    width, rows = part.long_axes[0], row_axis(part)
    shape = part.region.nearest(resized(part.steps, width, _WIDEST_SEARCHED), width, DOWN)
    if shape is None or shape[width] > _WIDEST_SEARCHED or rows == width:
        return None
    wish = min(shape[width], _SEARCHED_ELEMENTS // math.prod(resized(shape, rows, 1)))
    return part.region.nearest(resized(shape, rows, max(wish, 1)), width, DOWN) or shape


def seams(part: Part, cols: int) -> list[int]:
    """The columns of a wide row at which a kernel's first and last whole tiles end."""
    sizes = (*part.tiles, *(1 << power for power in range(8, cols.bit_length())))
    ends = (end for size in sizes if 1 < size < cols for end in (size, (cols - 1) // size * size))
    return sorted(set(ends))


def small_shapes(part: Part) -> Iterator[Shape]:
    return _all_fitted(part, part.long_axes[0], ((64, 0), (301, UP)))


def watched_shapes(part: Part) -> Iterator[Shape]:
    """For a sanitizer: a few rows with a ragged end, a few of whole vectors that take a work group
    several rounds, and a case of each launch."""
    width, tile = part.long_axes[0], max((n for n in part.tiles if n <= 1024), default=64)
    wanted = [(part.region, 37), (part.region, 2 * tile + 8)]
    for region, size in wanted + [(region, 37) for region in part.launches]:
        wish = resized(part.base, width, part.sizes.stretched(width, size))
        shape = region.nearest(wish, width, UP)
        if shape and math.prod(shape) > _WATCHED_ELEMENTS:
            shape = region.nearest(resized(shape, row_axis(part), 1), width) or shape
        if shape and math.prod(shape) <= MOST:
            yield shape


def tall(part: Part, axis: int, count: int, size: int, most: int) -> Shape | None:
    """With at least `count` along this axis, and as little else as can be."""
    width = part.long_axes[0]
    wish = resized(resized(part.steps, width, size * part.steps[width]), axis, count)
    shape = part.region.nearest(wish, axis, UP)
    return shape if shape and shape[axis] >= count and math.prod(shape) <= most else None


def short_axes(part: Part) -> list[int]:
    return [axis for axis in range(len(part.base)) if axis not in part.long_axes]


def row_axis(part: Part) -> int:
    return 0 if part.long_axes[0] else len(part.base) - 1


def _all_fitted(
    part: Part, axis: int, sizes: Iterable[tuple[int, int]], region: Region | None = None
) -> Iterator[Shape]:
    return filter(None, (fitted(part, axis, size, side, region) for size, side in sizes if size))


def fitted(
    part: Part, axis: int, size: int, side: int = 0, region: Region | None = None
) -> Shape | None:
    """With rows enough for the parts of `mixed` data, while the case stays small."""
    region, rows = region or part.region, row_axis(part)
    shape = region.nearest(resized(part.base, axis, size), axis, side)
    if shape is None:
        return None
    across = part.long_axes[0] if axis == rows else rows
    if across != axis and (part.sizes.room == 1 or math.prod(shape) > USUAL_MOST):
        others = math.prod(resized(shape, across, 1))
        least = 1 if others > 1 << 17 else 7 if axis != rows else 2
        wish = min(max(_ELEMENTS // others, least), 37 if axis == rows else 43)
        shape = (
            region.nearest(resized(shape, across, part.sizes.stretched(across, wish)), axis)
            or shape
        )
    return shape if math.prod(shape) <= most(part, region) else None


def most(part: Part, region: Region | None = None) -> int:
    """The product of a case's sizes, at most."""
    smallest = (region or part.region).nearest(part.steps, part.long_axes[0]) or ()
    return min(max(USUAL_MOST * min(part.sizes.room, 8), 2 * math.prod(smallest)), MOST)
