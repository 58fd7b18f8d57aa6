"""What a job covered, and what its kernel declined."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field

from opgauge.base.models import Answer, Backend
from opgauge.ops.case import DATA_FIELDS, Case
from opgauge.wire.result import Result

_NO_PART_OF_A_FORM = {"op", "op_file", "shape", "dtype", "tensors", "reference", "program", "views"}


class Declined(Answer):
    """The suite's cases that the kernel does not take on one device. They have no results."""

    device: str
    backend: Backend
    count: int
    reason: str | None = None
    """The most common one."""
    unmet_variants: list[str] = Field(default_factory=list)
    """No case was found that these get by default."""
    settings_to_try: list[str] = Field(default_factory=list)
    """Each would bring cases to one of those, if it stood in `set`."""
    untried_settings: list[str] = Field(default_factory=list)
    """Each would change a field that the manifest passes on, and that no case varies."""
    is_cut_short: bool = False
    """The manifest is too intricate, or has too many forms, to be followed to its end."""


class Covered(Answer):
    """The cases of one op that ran on one device."""

    device: str
    backend: Backend
    op: str
    cases: int
    forms: list[str]
    """Each by the fields that differ from the defaults."""
    dtypes: list[str]
    sizes: dict[str, tuple[int, int]]
    """The least and the largest of each of the op's sizes."""
    patterns: list[str]
    variants: list[str]
    sanitized: int
    """How many of the cases a sanitizer watched."""

    @classmethod
    def of(cls, results: Sequence[Result]) -> Self:
        cases, sizes = [result.case for result in results], defaultdict(list)
        for case in cases:
            for name, size in case.variables().items():
                if type(size) is int:
                    sizes[name].append(size)
        return cls(
            device=results[0].device.name,
            backend=results[0].device.backend,
            op=cases[0].op,
            cases=len(cases),
            forms=sorted({_form(case) for case in cases}, key=lambda form: (len(form), form)),
            dtypes=list(dict.fromkeys(case.dtype for case in cases)),
            sizes={name: (min(each), max(each)) for name, each in sizes.items()},
            patterns=sorted({case.data for case in cases}),
            variants=sorted({result.variant for result in results if result.variant}),
            sanitized=sum(result.sanitizer is not None for result in results),
        )


def coverage_of(results: Iterable[Result]) -> list[Covered]:
    groups = defaultdict(list)
    for result in results:
        if result.verdict not in ("unsupported", "lost"):
            groups[result.device.model_key, result.case.op].append(result)
    return [Covered.of(group) for group in groups.values()]


def _form(case: Case) -> str:
    named = (word for word in case.title().split() if word.find("=") > 0)
    fields = case.brief().keys() - _NO_PART_OF_A_FORM - DATA_FIELDS
    return (
        " ".join(w for w in named if w.partition("=")[0].partition(".")[0] in fields) or "default"
    )
