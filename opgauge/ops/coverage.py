"""The sizes at which kernels break, and a way to spread them over an op's fields."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

Fields = dict[str, Any]
Choice = TypeVar("Choice")

DTYPES = ("f32", "f16", "bf16")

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
WIDE = (32771, 65536, 65545, 131080, 262147)
# Past the 65,535 groups of one grid dimension, at one row a group and at two.
TALL = ((65537, 8), (70001, 5), (131075, 3))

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


def matrix(cols: int) -> tuple[int, int]:
    """Enough rows for a pattern to show each of its kinds, while the case stays small."""
    return min(_ROW_COUNTS[cols % len(_ROW_COUNTS)], max(_ELEMENTS // cols, 7)), cols


def ladder(forms: Sequence[Mapping[str, Any]]) -> Iterator[tuple[tuple[int, int], Fields]]:
    """Many kernels take one form in one type and decline the rest, so each such pair gets a suite
    of its own in small: every rung on mixed data, a single row, and a grid past the limit."""
    for turn, fields in _turns(forms):
        for rung in _RUNGS:
            yield (
                matrix(rung[turn % len(rung)]),
                fields | {"data": "mixed"},
            )
        yield (1, 4096), fields
        yield TALL[0], fields


def each_type(choices: Sequence[Choice], **fields: Any) -> Iterator[tuple[Choice, Fields]]:
    return cover(choices, [fields], each=len(choices))


def cover(
    choices: Sequence[Choice], forms: Sequence[Mapping[str, Any]], each: int
) -> Iterator[tuple[Choice, Fields]]:
    """Every form in every type meets `each` of the choices, one from each stretch of the list.
    The picks shift from one to the next."""
    for turn, fields in _turns(forms):
        for part in range(each):
            stretch = choices[part * len(choices) // each : (part + 1) * len(choices) // each]
            yield stretch[(turn + part) % len(stretch)], fields


def _turns(forms: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, Fields]]:
    """Each form in each type, with a number that moves on with either."""
    for (step, form), (shift, dtype) in itertools.product(enumerate(forms), enumerate(DTYPES)):
        yield step + shift, {"dtype": dtype, **form}
