"""The sizes at which kernels break, and a way to spread them over an op's fields."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

Fields = dict[str, Any]
Choice = TypeVar("Choice")

DTYPES = ("f32", "f16", "bf16")

WIDTHS = (
    # Every remainder by a vector of 2, 4, 8 or 16.
    *(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17),
    # Around subgroups of 32 and 64, one element or one vector a thread.
    *(31, 32, 33, 63, 64, 65, 96, 127, 128, 132),
    # Around work groups of 256 to 1,024, likewise.
    *(255, 256, 257, 513, 768, 1023, 1024, 1025, 1028, 2050, 4096, 4097, 4104, 8200, 16388),
)
# More than one group can hold, and past what 16 bits can count.
WIDE = (32771, 65536, 65545, 131080, 262147)
# Past the 65,535 groups of one grid dimension, at one row a group and at two.
TALL = ((65537, 8), (70001, 5), (131075, 3))

# No multiple of a tile, so that kernels that take several rows at once meet a remainder.
_ROW_COUNTS = (29, 33, 43, 67)
_ELEMENTS = 150_000


def rows_for(cols: int) -> int:
    """Enough rows for a pattern to show each of its kinds, while the case stays small."""
    return min(_ROW_COUNTS[cols % len(_ROW_COUNTS)], max(_ELEMENTS // cols, 5))


def every_width(widths: Sequence[int] = WIDTHS) -> Iterator[tuple[int, Fields]]:
    """f32 and f16 meet each width. bf16 moves the same bytes as f16, and meets every third."""
    for dtype in DTYPES:
        for width in widths[1::3] if dtype == "bf16" else widths:
            yield width, {"dtype": dtype}


def cover(
    choices: Sequence[Choice], forms: Sequence[Mapping[str, Any]], each: int
) -> Iterator[tuple[Choice, Fields]]:
    """Every form in every type meets `each` of the choices, one from each stretch of the list.
    The picks shift from one to the next, so that together they leave out no choice that they can
    reach."""
    for turn, (form, dtype) in enumerate(itertools.product(forms, DTYPES)):
        for part in range(each):
            stretch = choices[part * len(choices) // each : (part + 1) * len(choices) // each]
            yield stretch[(turn + part) % len(stretch)], {"dtype": dtype, **form}
