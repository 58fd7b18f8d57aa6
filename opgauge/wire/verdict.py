"""Whether a kernel was right, and what was wrong if not."""

from typing import Literal

from pydantic import Field

from opgauge.base.models import Answer, Number

Verdict = Literal["pass", "fail", "crash", "timeout", "compile_error", "unsupported", "lost"]
HARMLESS: frozenset[Verdict] = frozenset({"pass", "unsupported"})

ProblemKind = Literal[
    "mismatch",
    "nonfinite",
    "unwritten",
    "out_of_bounds",
    "input_modified",
    "nondeterministic",
    "race",
    "sanitizer",
    "grid_limit",
]


Place = Literal["padding", "grid"]


class Element(Answer):
    index: list[int]
    """In logical order."""
    got: Number
    wanted: Number
    bound: Number


class ErrorMap(Answer):
    """The output as a matrix, shrunk to a few cells, each with its share of wrong elements."""

    rows: int
    cols: int
    cells: list[list[float]]


class Problem(Answer):
    kind: ProblemKind
    message: str
    tensor: str | None = None
    count: int | None = None
    first: Element | None = None
    worst: Element | None = None
    pattern: str | None = None
    """Where the wrong elements lie, such as "only the last 3 columns"."""
    place: Place | None = None
    """Set where that points to a cause of its own: the padding lanes of a layout, or all that lies
    past a common limit of the grid."""
    error_map: ErrorMap | None = None
    location: str | None = Field(default=None, examples=["row_norm.cl:17"])
    """The source line that a sanitizer blames."""
