"""What a kernel takes on one device: its forms, and for each the shapes that reach each variant."""

import itertools
import json
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from opgauge.base import limits
from opgauge.base.errors import BadInput, Unsupported
from opgauge.formula.graph import Shape
from opgauge.kernel.manifest import Manifest, Variant
from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Device, Planner
from opgauge.ops import parse_case
from opgauge.ops.case import DATA_FIELDS, Case
from opgauge.ops.op_file import Fields, OpField, OpFile
from opgauge.suite.conditions import (
    FIELDS,
    Budget,
    Clause,
    Condition,
    ConditionReader,
    Names,
    Term,
    all_of,
    any_of,
)
from opgauge.suite.op_sizes import OpSizes, SizeFinder, fields_of, key_of
from opgauge.suite.region import Region, resized, whole_values

MOST_ELEMENTS = 1 << 24
"""In all the tensors of an ordinary case."""

_MOST_TUNINGS = 24
_MOST_HINTS = 8
_MOST_SAMPLES, _MOST_PLANNED = 64, 8
# 2 comes first, since a count of 1 hides a wrong index.
_NUMBERS = {"int": (2, 1, 16), "float": (0.5, 2.0)}
# For one case. An ordinary manifest takes a thousandth of this.
_PLANNING_SECONDS = 5
# Of the processor's time, so that a busy host builds the same suite as an idle one.
_SECONDS_IN_ALL = 10
_OTHER_RANKS = (1, 2, -1, 3)


def form_of(case: Case) -> Fields:
    return {k: v for k, v in case.brief().items() if k not in (*DATA_FIELDS, "shape")}


def patterns_of(case: Case) -> list[str]:
    """Those that are aimed at its op, then those that suit any."""
    return list(
        dict.fromkeys([*case.directed_patterns(), "mixed", "normal", "uniform", "integers"])
    )


def elements_of(case: Case) -> int:
    return sum(spec.size for spec in case.tensor_specs().values())


def is_outsized(case: Case, usual: Case) -> bool:
    """A tensor whose size a field sets, as a vocabulary does, can dwarf the case's shape."""
    return elements_of(case) > max(MOST_ELEMENTS, 8 * math.prod(case.shape), 2 * elements_of(usual))


def case_of(form: Fields, shape: Shape, **data: object) -> Case | None:
    """None where the op has no such case."""
    with suppress(ValueError):
        return parse_case(form | data | {"shape": shape})
    return None


@dataclass(frozen=True)
class Part:
    """The cases of one form that one variant gets."""

    form: Fields
    variant: str
    region: Region
    sizes: OpSizes
    long_axes: tuple[int, ...]
    """Those that are summed or searched, or else the last. The first of them is the width."""
    taken: Region
    """Also the sizes that are too large for most cases."""
    tiles: tuple[int, ...] = ()
    """The sizes of work groups, tunables and other pieces that the work is cut into."""
    branches: tuple[Clause, ...] = ()
    """The comparisons that decide what is compiled or launched."""
    launches: tuple[Region, ...] = ()
    """Where each launch with a `when` of its own runs, and where it does not."""
    compiled_in: tuple[Term, ...] = ()
    """Two shapes are two programs if these differ."""
    minds_the_rank: bool = False
    """Its expressions read `shape` itself, and so may treat each leading size apart."""

    @property
    def base(self) -> Shape:
        return self.sizes.base

    @property
    def steps(self) -> Shape:
        return self.sizes.steps


class Domain:
    """With no kernel, all that the op allows. Any method may raise `OverBudget`."""

    def __init__(self, op: OpFile, kernel: Manifest | None, device: Device) -> None:
        self._op, self._kernel, self._device = op, kernel, device
        budget = Budget()
        self._variants = kernel.whole_variants if kernel else {}
        self._readers = {n: ConditionReader(op, v.let, budget) for n, v in self._variants.items()}
        self._sizes = SizeFinder(ConditionReader(op, {}, budget))
        self._give_up_at = time.thread_time() + _SECONDS_IN_ALL
        self._region = cache(Region)
        self._names: dict[str, Names] = {}
        self._taken: dict[str, Region] = {}

    def plan(self, case: Case) -> Plan | None:
        """Raises Unsupported if the kernel declines the case. None if that is not known: the
        time is up, or the manifest has a mistake, which is reported elsewhere."""
        with suppress(BadInput):
            if self._kernel is not None and not self.is_out_of_time:
                planner = Planner(self._kernel, case, self._device)
                return planner.plan_by(time.monotonic() + _PLANNING_SECONDS)
        return None

    @property
    def is_out_of_time(self) -> bool:
        return time.thread_time() >= self._give_up_at

    def declines(self, case: Case) -> str | None:
        """The reason."""
        try:
            self.plan(case)
        except Unsupported as error:
            return str(error)
        return None

    def shapes_of(self, case: Case) -> Region:
        """All that the kernel takes in this case's form."""
        if (key := key_of(form := form_of(case))) not in self._taken:
            names = self._names_of(case)
            taken = any_of(self._takes(name, names) for name in self._variants or [""])
            self._taken[key] = self._region(all_of([taken, self._sizes.required(form)]))
        return self._taken[key]

    def parts(self, cases: Sequence[Case], chosen: Iterable[str]) -> Iterator[Part]:
        """For each main form among the cases, and each variant. A main form has only the `chosen`
        fields and the op's `forms`. Where a variant takes none of its shapes, the other fields
        that the cases set, and other ranks, are tried in turn."""
        main = {"op", "op_file", "dtype", *chosen, *itertools.chain(*self._op.suites.forms)}
        samples: dict[str, Case] = {}
        additions: dict[str, tuple[Fields, Shape]] = {}
        for case in cases:
            form = form_of(case)
            more = {name: form.pop(name) for name in form.keys() - main}
            additions.setdefault(key_of(more), (more, case.shape))
            key = key_of(form)
            if key not in samples and (sample := case_of(form, case.shape)):
                samples[key] = sample
        ways = list(additions.values())
        ways += [(more, _at_rank(shape, n)) for n in _OTHER_RANKS for more, shape in ways[:1]]
        for sample, variant in itertools.product(samples.values(), self._variants or [""]):
            found = (self._part(sample, variant, more, shape) for more, shape in ways)
            yield from itertools.islice(filter(None, found), 1)

    def settings_for(
        self, variants: Sequence[str], cases: Sequence[Case], chosen: Collection[str]
    ) -> Iterator[str]:
        """The changes of one field that reach any of these variants, as `set` spells them."""
        samples = {case.dtype: case for case in reversed(cases)}.values()
        for name, field in self._op.fields.items():
            for value in _choices(field):
                others = [x for case in samples for x in case.variations([{name: value}])]
                if any(part.variant in variants for part in self.parts(others, [*chosen, name])):
                    yield f"{name} = {json.dumps(value)}"

    def untried_settings(self, cases: Sequence[Case], varied: Collection[str]) -> Iterator[str]:
        """For each other field that the manifest passes on: a value that the kernel takes, and
        that changes its launches."""
        samples = sorted(cases, key=Case.key)[:_MOST_SAMPLES]
        for name, field in self._op.fields.items():
            values = _choices(field) or _NUMBERS[field.type or type(field.default).__name__]
            for value in values if name not in varied else ():
                pairs = ((x, other) for x in samples for other in x.variations([{name: value}]))
                if any(self._launches_differ(*x) for x in itertools.islice(pairs, _MOST_PLANNED)):
                    yield f"{name} = {json.dumps(value)}"
                    break

    def _launches_differ(self, case: Case, other: Case) -> bool:
        with suppress(Unsupported):
            own, theirs = self.plan(case), self.plan(other)
            return own is not None and theirs is not None and own.steps != theirs.steps
        return False

    def _part(self, sample: Case, name: str, more: Fields, like: Shape) -> Part | None:
        form, names = form_of(sample) | more, self._names_of(sample)
        names = {**names, **more, FIELDS: names[FIELDS] | more}
        if (own := self._takes(name, names)) is False or not 0 < len(like) <= limits.RANK:
            return None
        # The first variant that takes a case gets it.
        earlier = itertools.takewhile(lambda other: other != name, self._variants)
        left = (self._takes(other, names, False) for other in earlier)
        condition = all_of([own, *left, self._sizes.required(form)])
        if condition is False or not self._region(condition).nearest(like, len(like) - 1):
            return None
        if (sizes := self._sizes.find(form, len(like))) is None:
            return None
        region = self._region(all_of([condition, sizes.region.condition]))
        part = Part(
            form, name, region, sizes, _long_axes(form, sizes.base), self._region(condition)
        )
        return self._with_edges(part, names) if self._kernel else part

    def _with_edges(self, part: Part, names: Names) -> Part:
        """With all that the variant's launches say about where its code changes."""
        variant, reader = self._variants[part.variant], self._readers[part.variant]
        names = {**names, **{tunable: values[0] for tunable, values in variant.tune.items()}}
        launches = variant.launch
        built = [x for y in launches for x in (*y.defines.values(), *y.spec.values())]
        built += [x for y in launches for x in y.local or ()]
        run = [x for y in launches for x in (*(y.groups or y.global_size or ()), *y.args, y.when)]
        run += [x for y in launches for x in (*y.repeat.values(), *y.let.values())]
        built_texts, texts = (
            list(dict.fromkeys(str(x) for x in some if isinstance(x, str | int)))
            for some in (built, built + run)
        )
        terms = [reader.term(x, names) for x in built_texts if not reader.varies(x)]
        terms += [term for x in texts for term in reader.divisors(x, names)]
        terms += [term for clause in part.region.clauses for term in clause.divisors]
        tiles = whole_values(terms, part.base)[-_MOST_HINTS:]
        tiles += [n for values in variant.tune.values() for n in values if type(n) is int and n > 1]
        branches = dict.fromkeys(clause for x in texts for clause in reader.comparisons(x, names))
        sides = itertools.product((x.when for x in launches if x.when is not True), (True, False))
        regions = (all_of([part.region.condition, reader.condition(x, names, y)]) for x, y in sides)
        # OpenCL then picks a work group's size by the grid, and a CPU driver compiles for each.
        is_opencl = self._kernel is not None and self._kernel.backend == "opencl"
        if is_opencl and not all(x.local for x in launches):
            built_texts.append("shape[-1]")
        return replace(
            part,
            tiles=tuple(dict.fromkeys(tiles))[: 2 * _MOST_HINTS],
            branches=tuple(branches)[: 2 * _MOST_HINTS],
            launches=tuple(map(self._region, dict.fromkeys(regions)))[:_MOST_HINTS],
            compiled_in=tuple(reader.term(x, names) for x in built_texts if reader.varies(x)),
            minds_the_rank=any(map(reader.reads_the_shape_itself, texts)),
        )

    def _names_of(self, case: Case) -> Names:
        if (key := key_of(form := form_of(case))) not in self._names:
            kernel = self._kernel
            names = Planner(kernel, case, self._device).names if kernel else case.names()
            self._names[key] = {**names, FIELDS: fields_of(self._op, form)}
        return self._names[key]

    def _takes(self, name: str, names: Names, wanted: bool = True) -> Condition:
        """Whether some candidate of this variant applies, and fits the device's work groups."""
        if self._kernel is None:
            return wanted
        variant, reader = self._variants[name], self._readers[name]
        rules = [str(self._kernel.when), str(variant.when)]
        for launch in variant.launch:
            threads = " * ".join(f"({size})" for size in launch.local or [1])
            if launch.when is True and not launch.let and reader.varies(threads):
                rules.append(f"{threads} <= device.max_local_size")
        read = {each for rule in rules for each in reader.reads(rule)[0]}
        both, either = (all_of, any_of) if wanted else (any_of, all_of)
        return either(
            both(reader.condition(rule, {**names, **tuning}, wanted) for rule in rules)
            for tuning in _tunings(variant, read)
        )


def _choices(field: OpField) -> Sequence[object]:
    return (False, True) if isinstance(field.default, bool) else field.values


def _tunings(variant: Variant, read: set[str]) -> Iterator[Mapping[str, object]]:
    """Of the tunables that are read. Where they are many, an even spread."""
    lists = {name: values for name, values in variant.tune.items() if name in read}
    count = math.prod(map(len, lists.values()))
    for place in sorted({n * (count - 1) // (_MOST_TUNINGS - 1) for n in range(_MOST_TUNINGS)}):
        tuning = {}
        for name, values in reversed(lists.items()):
            place, own = divmod(place, len(values))
            tuning[name] = values[own]
        yield tuning


def _at_rank(shape: Shape, more: int) -> Shape:
    return (2,) * more + shape if more > 0 else shape[-more:]


def _long_axes(form: Fields, base: Shape) -> tuple[int, ...]:
    def reduced(shape: Shape) -> set[int] | None:
        case = case_of(form, shape)
        return case.computation.data.reduced_sizes if case else None

    axes, usual = range(len(base) - 1, -1, -1), reduced(base)
    long = [x for x in axes if reduced(resized(base, x, 2 * base[x])) not in (None, usual)]
    return tuple(long or axes[:1])
