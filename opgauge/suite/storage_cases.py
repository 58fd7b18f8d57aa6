"""A kernel's cases once more, with the views and the shared buffers that its manifest allows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from opgauge.base.errors import BadInput, Unsupported
from opgauge.formula.graph import Shape
from opgauge.kernel.manifest import Manifest, Variant
from opgauge.kernel.manifest_parts import ViewRule
from opgauge.kernel.planner import Device, Planner
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields
from opgauge.suite.domain import case_of, form_of
from opgauge.suite.op_sizes import key_of

_CASES = {"smoke": 6, "conformance": 400}
"""For each way to store tensors, shared among the kernel's forms."""
_FEWEST_OF_A_FORM = {"smoke": 2, "conformance": 4}
_MOST_OF_A_FORM = 72
_TRIES_A_CASE = 4
_MOST_ELEMENTS = 1 << 20


def stored_otherwise(
    suite: str, kernel: Manifest, device: Device, dense: Sequence[Case], settings: Fields
) -> Iterator[tuple[Case, str]]:
    """Each with the variant that gets it. Nothing, where the job has chosen the storage."""
    forms = defaultdict(list)
    for case in dense:
        if math.prod(case.shape) <= _MOST_ELEMENTS:
            forms[key_of(form_of(case))].append(case)
    for variant in _distinct_ways(kernel, settings):
        total, turns = sum(map(len, forms.values())), itertools.count()
        for cases in forms.values():
            share = _CASES[suite] * len(cases) // total
            count = min(max(share, _FEWEST_OF_A_FORM[suite]), _MOST_OF_A_FORM, 2 * len(cases))
            chance = Random(len(cases))
            models = itertools.cycle(chance.sample(cases, len(cases)))
            own_turns = itertools.islice(turns, _TRIES_A_CASE * count)
            tries = (_restored(next(models), variant, turn) for turn in own_turns)
            taken = ((case, _taker(kernel, device, case)) for case in filter(None, tries))
            yield from itertools.islice(((case, name) for case, name in taken if name), count)


def maybe_restored(
    case: Case, kernel: Manifest, device: Device, settings: Fields, chance: Random
) -> Case:
    """For a random case: as often as not, in some other storage that the kernel takes."""
    if not (ways := _distinct_ways(kernel, settings)) or chance.random() < 0.5:
        return case
    other = _restored(case, chance.choice(ways), chance.randrange(1 << 16))
    return other if other and _taker(kernel, device, other) else case


def _distinct_ways(kernel: Manifest, settings: Fields) -> list[Variant]:
    if settings.keys() & {"views", "in_place"}:
        return []
    able = (variant for variant in kernel.variant if variant.views or variant.may_alias)
    return list({repr((each.views, each.may_alias)): each for each in able}.values())


def _taker(kernel: Manifest, device: Device, case: Case) -> str | None:
    with suppress(Unsupported, BadInput):
        planner = Planner(kernel, case, device)
        planner.plan(default := planner.default())
        return default.variant
    return None


def _restored(case: Case, variant: Variant, turn: int) -> Case | None:
    """Turn by turn: views, buffers in common, and both."""
    chance, specs = Random(turn), case.tensor_specs()
    pairs = {y: x for y, x in variant.may_alias.items() if y in specs and x in specs}
    names = [
        n for n in variant.views if n in specs and not (specs[n].layout or specs[n].block_type)
    ]
    if pairs and names:
        pairs, names = (pairs if turn % 3 else {}), (names if turn % 3 != 1 else [])
    if len(pairs) > 1 and chance.random() < 0.5:
        pairs = dict([chance.choice(list(pairs.items()))])
    # An output that lives in an input is the same view.
    homes = pairs | variant.in_place
    names = [name for name in names if homes.get(name) not in names]
    if len(names) > 1 and chance.random() < 0.25:
        names = [chance.choice(names)]
    rules = [variant.views[name] for name in names]
    if any(rule.planes or rule.permuted for rule in rules) and chance.random() < 0.6:
        case = _with_planes(case, chance) or case
    views = {
        name: _view(rule, case.tensor_specs()[name].shape, turn + place, chance)
        for place, (name, rule) in enumerate(zip(names, rules, strict=True))
    }
    views = {name: view for name, view in views.items() if view}
    if not (views or pairs):
        return None
    return case_of(case.brief(), case.shape, views=views, in_place=pairs)


def _with_planes(case: Case, chance: Random) -> Case | None:
    """Its first size is spread over several axes, which an op folds together again."""
    if len(case.shape) > 2:
        return None
    leading = chance.choice([(3,), (2, 3), (4, 2)])
    rows = max(case.shape[0] // math.prod(leading), 2)
    return case_of(case.brief(), (*leading, rows, *case.shape[1:]))


def _view(rule: ViewRule, shape: Shape, turn: int, chance: Random) -> Fields:
    rank, view = len(shape), Fields()
    order = list(range(rank))
    if rule.permuted and rank > 2 and chance.random() < 0.5:
        order[:-1] = chance.choice(list(itertools.permutations(order[:-1]))[1:])
    if rule.columns and chance.random() < 0.4:
        if rank > 1 and chance.random() < 0.6:
            order.insert(chance.randrange(rank - 1), order.pop())
        else:
            view["step"] = chance.choice([2, 3])
    if order != sorted(order):
        view["order"] = order
    if rule.planes and rank > 2 and chance.random() < 0.7:
        view["plane_gap"] = chance.choice([1, 2])
    width = shape[order[-1]]
    starts_and_gaps = [
        (1, 3),
        # A pitch or a start that suits vectors where the width does not, and the other way round.
        (0, 16 - width % 16),
        (3, 0),
        (16, 8),
        (0, 1),
        # The second half of a tensor that is twice as wide.
        (width, width),
        (2, 6),
        (7, 16 - width % 16),
        (4, 4),
        (0, 64),
        # Past what 16 bits can count.
        (65_539, 5),
    ]
    offset, gap = (n + -n % rule.align for n in starts_and_gaps[turn % len(starts_and_gaps)])
    view |= {"offset": offset * rule.offset, "row_gap": gap * (rule.rows and rank > 1)}
    return {name: value for name, value in view.items() if value}
