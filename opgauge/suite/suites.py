"""Named sets of cases. Each op supplies its share."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.validation import explain
from opgauge.ops import OPS, op_of, parse_case
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields, OpFile, read_op
from opgauge.suite.conditions import OverBudget
from opgauge.suite.domain import MOST_ELEMENTS, elements_of
from opgauge.suite.op_cases import OpCases, Proposals, cover

DESCRIPTIONS = {
    "smoke": "A few small cases of each op: does the device work at all?",
    "conformance": "Shapes around every vector, subgroup, work-group and grid limit, crossed with "
    "the ops' fields and with data of the kinds that have broken kernels.",
    "models": "Shapes from BERT, Llama, ViT, Whisper, Stable Diffusion and others, for timing.",
    "huge": "Tensors past 2^31 elements, for 32-bit index arithmetic. Needs 18 GB on the device.",
}

_MOST_LISTED = 1000


def expand(
    name: str, op: str | OpFile | None = None, settings: Fields | None = None, builtin: bool = True
) -> list[Case]:
    """The suite's cases, or those of one op. Each has the fields of `settings`, where a list
    stands for each of its values. `builtin` adds the forms that only the built-ins meet unasked."""
    if name not in DESCRIPTIONS:
        raise BadInput(f"{name!r} is none of {', '.join(DESCRIPTIONS)}", "suite")
    ops = [op_of(each) if isinstance(each, str) else each for each in ([op] if op else OPS)]
    chosen = [json.dumps(each, default=str) for each in combinations(settings or {})]
    cases: list[Case] = []
    for each, fields in itertools.product(ops, chosen):
        share = _share(name, each.text, fields, builtin)
        if len(share) * len(chosen) > limits.CASES_PER_JOB:
            raise BadInput(f"the lists give more than {limits.CASES_PER_JOB} cases", "set")
        cases += share
    return list({case.key(): case for case in cases}.values()) if len(chosen) > 1 else cases


def combinations(fields: Mapping[str, Any]) -> list[Fields]:
    """A list stands for each of its values, also in `dtypes`."""
    choices = {}
    for name, value in fields.items():
        if name == "dtypes" and isinstance(value, dict):
            value = combinations(value)
        choices[name] = value if isinstance(value, list) and name != "shape" else [value]
    if not 0 < math.prod(map(len, choices.values())) <= limits.COMBINATIONS:
        raise BadInput(f"the lists must give from 1 to {limits.COMBINATIONS} combinations", "set")
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


@lru_cache(64)
def _share(name: str, op_text: str, settings_text: str, builtin: bool) -> list[Case]:
    op, settings = read_op(op_text), json.loads(settings_text)
    is_ours = op.name in OPS and OPS[op.name].definition.text == op_text
    named: Fields = {"op": op.name, "op_file": None if is_ours else op.meaning}

    cases: list[Case] = []
    refusals: list[ValidationError] = []
    try:
        derives = op.reference and op.suites.derived
        if derives and (name == "conformance" or (name == "smoke" and not op.suites.smoke)):
            cases += _derived(name, op, OpCases(op, named | settings), builtin)
        listed = _listed(getattr(op.suites, name), name == "conformance")
        if len(entries := list(itertools.islice(listed, _MOST_LISTED + 1))) > _MOST_LISTED:
            raise BadInput(f"may list {_MOST_LISTED} cases", f"suites.{name}")
        withheld = set() if builtin else only_for_builtins(op)
        for shape, fields in entries:
            parse_case(fields := named | fields | {"shape": shape})
            try:
                cases.append(parse_case(fields | dict.fromkeys(withheld) | settings))
            except ValidationError as error:
                refusals.append(error)
        if refusals and not cases:
            raise refusals[0]
    except ValidationError as error:
        raise explain(error.errors(), Case, {})[0] from None
    except OverBudget:
        raise BadInput(f"{op.name}'s rules are too intricate to find sizes for", "suite") from None
    return list({case.key(): case for case in cases}.values())


def only_for_builtins(op: OpFile) -> set[str]:
    """The fields that a user's kernel meets only when `set` names them."""
    return set().union(*op.suites.builtin_forms).difference(*op.suites.forms)


def _derived(name: str, op: OpFile, maker: OpCases, builtin: bool) -> list[Case]:
    made = filter(None, itertools.starmap(maker.case, _proposals(name, op, maker, builtin)))
    cases = [case for case in made if elements_of(case) <= MOST_ELEMENTS]
    if not (cases or getattr(op.suites, name)):
        raise BadInput(
            f"{op.name} takes none of the sizes that {name} tries, or only with tensors of over "
            f"{MOST_ELEMENTS:,} elements; list shapes under suites.{name} in its file",
            "suite",
        )
    return cases


def _proposals(name: str, op: OpFile, cases: OpCases, builtin: bool) -> Proposals:
    if name == "smoke":
        return cases.smoke()
    defaults = {name: field.default for name, field in op.fields.items()}
    forms, lesser = (
        [form for entry in entries for form in combinations(entry) if defaults | form != defaults]
        for entries in (op.suites.forms, op.suites.builtin_forms if builtin else [])
    )
    if len(forms) + len(lesser) > limits.COMBINATIONS:
        raise BadInput(f"may give {limits.COMBINATIONS} forms", "suites.forms")
    return cases.conformance(forms, lesser)


def _listed(entries: Iterable[Fields], in_each_type: bool) -> Iterator[tuple[object, Fields]]:
    for entry in entries:
        fields = dict(entry)
        shapes = fields.pop("shapes") if "shapes" in fields else [fields.pop("shape", None)]
        each = fields.pop("each", None)
        if not isinstance(shapes, list) or not isinstance(each, int | None):
            raise BadInput("shapes is a list of shapes, and each a whole number", "suites")
        if in_each_type and "dtype" not in fields:
            yield from cover(shapes, combinations(fields), each)
        else:
            yield from itertools.product(shapes, combinations(fields))
