"""Which cases a job asks for: its own, completed by `set`, and its share of a suite."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Request
from opgauge.kernel.manifest import Manifest
from opgauge.ops import OPS, op_of
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields, OpFile
from opgauge.suite import suites
from opgauge.tensor.dtypes import FloatType

FIRST_DRAWS = 8
"""How many random cases a job that explores begins with."""


class SuitePart(Request):
    """Narrows a job's suite."""

    op: Annotated[str, AnyLetterCase] | None = None
    op_file: dict[str, Any] | None = None
    """What a user's own op file holds. The client fills this in when `op` is such a file's path."""
    dtype: list[FloatType] = Field(default_factory=list)


def op_in(owner: Manifest | SuitePart, field: str) -> OpFile:
    try:
        return op_of(owner.op, owner.op_file)
    except BadInput as error:
        raise BadInput(error.message, f"{field}.{error.field}") from None


def settings_of(kernel: Manifest | None, own: Fields) -> Fields:
    """The job's `set` wins over its kernel's."""
    return _laid_over(kernel.set if kernel else {}, own)


def completed(cases: object, kernel: Manifest | None, settings: Fields) -> object:
    """Cases as they were written, each with the fields that it leaves to `settings`. One that
    names the op of the job's kernel means that kernel's op file."""
    if not isinstance(cases, list) or len(cases) > limits.CASES_PER_JOB:
        return cases
    tables = [case for case in cases if isinstance(case, dict)]
    ops = {repr(case["op_file"]) for case in tables if case.get("op_file")}
    if len(ops) > limits.OPS_PER_JOB or sum(map(len, ops)) > limits.OP_CHARS_PER_JOB:
        raise BadInput(
            f"a job may bring {limits.OPS_PER_JOB} ops of its own, "
            f"of {limits.OP_CHARS_PER_JOB} characters in all"
        )
    formulas = {repr(case["reference"]) for case in tables if "reference" in case}
    if len(formulas) > limits.FORMULAS_PER_JOB:
        raise BadInput(f"a job may bring {limits.FORMULAS_PER_JOB} different formulas; split it")
    whole = []
    for case in cases:
        if not isinstance(case, dict):
            whole.append(case)
            continue
        given = {name: value for name, value in case.items() if value is not None}
        if kernel and kernel.op_file and given.get("op") == kernel.op:
            given.setdefault("op_file", kernel.op_file)
        left = {
            name: value for name, value in settings.items() if name == "dtypes" or name not in given
        }
        whole += (
            [_laid_over(each, given) for each in suites.combinations(left)] if left else [given]
        )
        if len(whole) > limits.CASES_PER_JOB:
            raise BadInput(f"with the lists in set they are more than {limits.CASES_PER_JOB}")
    return whole


def as_sent(case: Case, settings: Fields) -> Fields:
    """Brief, but with the fields that `settings` would otherwise fill in."""
    fields = case.brief() | case.model_dump(mode="json", include=set(settings))
    if (
        isinstance(named := settings.get("dtypes"), Mapping)
        and not named.keys() <= case.dtypes.keys()
    ):
        fields["dtypes"] = {name: case.computation.dtype_of(name) for name in named} | case.dtypes
    return fields


def require_one_op(kernels: Mapping[str, Manifest], cases: Sequence[Case]) -> None:
    for field, kernel in kernels.items():
        op = op_in(kernel, field)
        meaning = op.meaning if kernel.op_file else None
        for index, case in enumerate(cases):
            if case.op != op.name:
                raise ValueError(f"cases.{index} is {case.op}, but the kernel is {op.name}")
            if case.op_file != meaning:
                raise ValueError(
                    f"cases.{index} and the {field} have different files for {op.name}"
                )


def of_suite(name: str, only: SuitePart, kernel: Manifest | None, settings: Fields) -> list[Case]:
    if only.op or only.op_file:
        ops = [op_in(only, "only")]
        if kernel and ops[0].meaning != op_in(kernel, "kernel").meaning:
            raise BadInput(f"is {ops[0].name}, but the kernel is for another op", "only.op")
    elif kernel:
        ops = [op_in(kernel, "kernel")]
    else:
        having = [model for model in OPS.values() if settings.keys() <= model.model_fields.keys()]
        ops = [model.definition for model in having or OPS.values()]
    cases = [case for op in ops for case in suites.expand(name, op, settings, kernel is None)]
    return [case for case in cases if case.dtype in (only.dtype or [case.dtype])]


def _laid_over(lower: Fields, upper: Fields) -> Fields:
    below, above = lower.get("dtypes"), upper.get("dtypes")
    both = {"dtypes": below | above} if isinstance(below, dict) and isinstance(above, dict) else {}
    return lower | upper | both
