"""The smoke and conformance cases that follow from a kernel: the op's own cases where it takes
them, and more at the edges of what it takes."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from opgauge.base import limits
from opgauge.formula.graph import Shape
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Device
from opgauge.ops import op_of, sparse
from opgauge.ops.case import Case
from opgauge.ops.op_file import Fields
from opgauge.ops.traps import diagonal
from opgauge.suite import kernel_shapes
from opgauge.suite.conditions import OverBudget
from opgauge.suite.domain import Domain, Part, case_of, form_of, is_outsized, patterns_of
from opgauge.suite.launch_limits import LaunchLimits
from opgauge.suite.op_cases import SPARSE_WIDTHS, WIDEST_SPARSE, has_long_sums
from opgauge.suite.op_sizes import key_of
from opgauge.suite.storage_cases import stored_otherwise
from opgauge.suite.suites import combinations

FOLLOWING = ("smoke", "conformance")
"""The suites that follow a kernel."""
LEAST_CASES = 64
"""Of each form, type and variant."""

_MOST_ADDED = limits.CASES_PER_JOB // 4
# Each new width costs a compilation where a kernel is built for its sizes.
_MOST_PROGRAMS = 24
_WIDEST_SUMS = 4
_WATCHED_ELEMENTS = 5000
_WIDE_SEARCH = 131_080


@dataclass
class KernelSuite:
    cases: list[Case] = field(default_factory=list)
    declined: Counter[str] = field(default_factory=Counter)
    """How many of the op's own cases it does not take, by reason."""
    unmet_variants: list[str] = field(default_factory=list)
    settings_to_try: list[str] = field(default_factory=list)
    """Each would bring cases to an unmet variant."""
    untried_settings: list[str] = field(default_factory=list)
    """Each would change a field that the manifest passes on, and that no case varies."""
    is_cut_short: bool = False
    """The manifest is too intricate, or has too many forms, to be followed to its end."""


def follow(
    suite: str,
    kernel: Manifest,
    device: Device,
    of_op: Sequence[Case],
    forms: Sequence[Case],
    settings: Fields,
) -> KernelSuite:
    """`of_op` are the suite's cases for any kernel, and `forms` those of conformance."""
    op = op_of(kernel.op, kernel.op_file)
    domain, found = Domain(op, kernel, device), KernelSuite()
    reasons = {case.key(): reason for case, reason in declined_among(of_op, kernel, device)}
    found.declined.update(reasons.values())
    found.cases = [case for case in of_op if case.key() not in reasons]
    if not op.reference or "shape" in settings:
        found.cases += watched_copies(found.cases) if suite == "conformance" else []
    else:
        builder = _Builder(domain, kernel, device, found.cases, settings)
        try:
            parts = list(domain.parts(forms, settings))
            met = {part.variant for part in parts}
            found.unmet_variants = [name for name in kernel.variant_names if name not in met]
            if suite == "smoke":
                builder.add_smoke(parts)
            else:
                builder.add_conformance(parts, [case for case in of_op if case.key() in reasons])
        except OverBudget:
            found.is_cut_short = True
        found.is_cut_short |= domain.is_out_of_time
        found.cases = list(builder.cases.values())
    stored = list(stored_otherwise(suite, kernel, device, found.cases, settings))
    found.cases += {case.key(): case for case, _ in stored}.values()
    met = {variant for _, variant in stored}
    found.unmet_variants = [name for name in found.unmet_variants if name not in met]
    if found.unmet_variants:
        with suppress(OverBudget):
            found.settings_to_try += domain.settings_for(found.unmet_variants, forms, settings)
    if suite == "conformance":
        untried = domain.untried_settings(found.cases, set(settings).union(*map(form_of, of_op)))
        found.untried_settings += (x for x in untried if x not in found.settings_to_try)
    return found


def declined_among(
    cases: Iterable[Case], kernel: Manifest, device: Device
) -> Iterator[tuple[Case, str]]:
    """Each with the reason. What there is no time for counts as taken, and a worker decides."""
    domain = Domain(op_of(kernel.op, kernel.op_file), kernel, device)
    for case in cases:
        if reason := domain.declines(case):
            yield case, reason


def watched_copies(cases: Iterable[Case], *, in_each_type: bool = True) -> list[Case]:
    """A small case of each form again, for the sanitizer."""
    small: dict[str, Case] = {}
    for case in sorted(cases, key=lambda case: -abs(math.prod(case.shape) - _WATCHED_ELEMENTS)):
        small[key_of(_switches(case) | ({} if in_each_type else {"dtype": None}))] = case
    return [case.model_copy(update={"sanitize": True}) for case in small.values()]


def _switches(case: Case) -> Fields:
    """Its form without the numbers, such as `eps`, which seldom choose a path in a kernel."""
    return {name: value for name, value in form_of(case).items() if type(value) not in (int, float)}


class _Builder:
    def __init__(
        self,
        domain: Domain,
        kernel: Manifest,
        device: Device,
        taken: Sequence[Case],
        settings: Fields,
    ) -> None:
        self._domain, self._device, self._settings = domain, device, settings
        self._limits = LaunchLimits(domain, kernel, device)
        self._takes_any_rank = op_of(kernel.op, kernel.op_file).suites.any_rank
        self.cases = {case.key(): case for case in taken}
        self._most = len(taken) + _MOST_ADDED
        self._of_form: dict[str, list[Case]] = defaultdict(list)
        for case in taken:
            self._of_form[key_of(form_of(case))].append(case)

    def add_smoke(self, parts: Sequence[Part]) -> None:
        """So that each variant runs, in each of its types."""
        done = {(p.variant, p.form.get("dtype")) for p in parts if self._members(p)}
        for part in parts:
            if (subject := (part.variant, part.form.get("dtype"))) not in done:
                done.add(subject)
                for shape in kernel_shapes.small_shapes(part):
                    self._add(part.form, shape, data="mixed")

    def add_conformance(self, parts: Sequence[Part], declined: Sequence[Case]) -> None:
        """What matters most comes first for every part, in case the end is never reached."""
        for part in parts:
            for shape in kernel_shapes.watched_shapes(part):
                self._add(part.form, shape, data="mixed", sanitize=True)
            for shape in kernel_shapes.edges(part):
                self._add(part.form, shape, data="mixed")
        for part, shape in self._limits.shapes(parts):
            self._add(part.form, shape, data="uniform")
        for part, shape in self._limits.second_rounds(parts):
            self._add(part.form, shape, data="uniform", sanitize=True)
        self._add_long_sums(parts)
        for part in {each.variant: each for each in parts[::-1]}.values():
            self._add_winners(part)
        for part in parts:
            self._add_widths(part)
            if self._takes_any_rank:
                self._add_other_ranks(part)
            self._add_patterns(part)
        for case in declined:
            self._add_nearest(case, parts)
        watched = {key_of(_switches(case)) for case in self.cases.values() if case.sanitize}
        others = [case for case in self.cases.values() if key_of(_switches(case)) not in watched]
        self.cases |= {case.key(): case for case in watched_copies(others)}

    def _add_widths(self, part: Part) -> None:
        def long_sizes(shape: Shape) -> Shape:
            return tuple(shape[axis] for axis in part.long_axes)

        def program(shape: Shape) -> str:
            return repr([term.at(shape) for term in part.compiled_in])

        known = {long_sizes(case.shape) for case in self._members(part)}
        programs = {program(case.shape) for case in self._members(part)}
        most = max(_MOST_PROGRAMS, len(programs) + 6)
        for shape in kernel_shapes.widths(part):
            is_cheap = len(programs | {program(shape)}) <= most or program(shape) in programs
            is_needed = is_cheap or shape[part.long_axes[0]] in kernel_shapes.HIDDEN_SIZES
            if is_needed and long_sizes(shape) not in known:
                known.add(long_sizes(shape))
                programs.add(program(shape))
                self._add(part.form, shape, data="mixed")
        for shape in itertools.chain(kernel_shapes.row_counts(part), kernel_shapes.crossed(part)):
            self._add(part.form, shape, data="mixed")

    def _add_other_ranks(self, part: Part) -> None:
        for wish in kernel_shapes.other_ranks(part):
            if case := case_of(part.form, wish):
                shape = self._domain.shapes_of(case).nearest(wish, wish.index(max(wish)))
                if shape and math.prod(shape) <= kernel_shapes.USUAL_MOST:
                    self._add(part.form, shape, data="mixed")

    def _add_patterns(self, part: Part) -> None:
        """Each at a narrow, a middling and a wide row, and then with new seeds where the domain is
        too small to give cases enough."""
        members = self._members(part)
        if not members:
            return
        patterns = patterns_of(members[0])
        shapes = kernel_shapes.spread(part, [case.shape for case in members])
        had = Counter(case.data for case in members)
        for turn, name in enumerate(patterns):
            for third in range(had[name], 3 if turn < patterns.index("mixed") else 1):
                place = (third * len(patterns) + turn) * len(shapes) // (3 * len(patterns))
                self._add(part.form, shapes[place], data=name)
        lacking = LEAST_CASES - len(self._members(part))
        pairs = zip(itertools.cycle(shapes), itertools.cycle(patterns))
        for seed, (shape, name) in zip(range(1, lacking + 1), pairs, strict=False):
            self._add(part.form, shape, data=name, seed=seed)

    def _add_long_sums(self, parts: Sequence[Part]) -> None:
        """The widest are slow, so they go to a few parts, of different variants first."""
        turns = Counter[str]()

        def turn(part: Part) -> int:
            turns[part.variant] += 1
            return turns[part.variant]

        widest = 0
        may_go_past = True
        for part in sorted(parts, key=turn):
            members = self._members(part)
            had = {c.computation.data.longest_sum for c in members if c.data == sparse.NAME}
            sizes = (*SPARSE_WIDTHS, *[WIDEST_SPARSE][: widest < _WIDEST_SUMS])
            for axis, size in itertools.product(part.long_axes, sizes):
                had |= self._add_sparse(part, kernel_shapes.for_long_sums(part, axis, size), had)
            for axis in part.long_axes:
                if may_go_past and max(had, default=WIDEST_SPARSE) < WIDEST_SPARSE:
                    shape = kernel_shapes.for_the_longest_sum(part, axis, WIDEST_SPARSE)
                    if shape and self._limits.can_loop(part, axis, shape):
                        had |= self._add_sparse(part, shape, had)
            may_go_past = False
            widest += 2 * max(had, default=0) > WIDEST_SPARSE

    def _add_winners(self, part: Part) -> None:
        """For a search. A row has one winner, so a wide one gets it only beside a few seams."""
        narrow, width = kernel_shapes.for_every_winner(part), part.long_axes[0]
        wide = kernel_shapes.fitted(part, width, _WIDE_SEARCH)
        case = wide and case_of(part.form, wide)
        if not (wide and case) or (searched := case.computation.data.searched) == (1, 1):
            return
        if narrow:
            self._add(part.form, narrow, data=diagonal.__name__)
        rows, cols = searched
        is_partial = not narrow or wide[width] > narrow[width] or rows == 1
        # The first row's winner lies `seed` columns from the end, and the next ones before it.
        for seam in kernel_shapes.seams(part, cols) if is_partial else ():
            for col in (seam, seam - 1)[: 1 + (rows == 1)]:
                self._add(part.form, wide, data=diagonal.__name__, seed=cols - 1 - col)

    def _add_sparse(self, part: Part, shape: Shape | None, had: set[int]) -> set[int]:
        """Gives the length of the case's sum, if that is long."""
        if not (shape and (case := case_of(part.form, shape)) and has_long_sums(case, 256)):
            return set()
        if (length := case.computation.data.longest_sum) not in had:
            self._add(part.form, shape, data=sparse.NAME)
        return {length}

    def _add_nearest(self, case: Case, parts: Sequence[Part]) -> None:
        """In place of a case of a rare form, which the kernel takes at other sizes."""
        form = form_of(case)
        if any(part.form == form for part in parts):
            return
        region = self._domain.shapes_of(case)
        shape = None if case.shape in region else region.nearest(case.shape, len(case.shape) - 1)
        if shape and math.prod(shape) <= kernel_shapes.USUAL_MOST:
            self._add(form, shape, data=case.data)

    def _fits(self, case: Case, form: str) -> bool:
        """A form's first case is about its smallest."""
        first = next(iter(self._of_form[form]), case)
        largest = max(spec.nbytes for spec in case.tensor_specs().values())
        return largest <= self._device.limits.max_buffer and not is_outsized(case, first)

    def _members(self, part: Part) -> list[Case]:
        cases = self._of_form[key_of(part.form)]
        return [c for c in cases if len(c.shape) == len(part.base) and c.shape in part.region]

    def _add(self, form: Fields, shape: Shape, **data: object) -> None:
        if len(self.cases) >= self._most:
            raise OverBudget
        given = {name: value for name, value in self._settings.items() if name in ("data", "seed")}
        for each in combinations(given):
            case, key = case_of(form, shape, **data | each), key_of(form)
            if case and self._fits(case, key) and self.cases.setdefault(case.key(), case) is case:
                self._of_form[key].append(case)
