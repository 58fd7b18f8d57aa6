"""Which pattern fills which input. That follows from what the formulas do with each."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from opgauge.base.models import AnyLetterCase
from opgauge.formula.formulas import Formulas
from opgauge.formula.graph import (
    MOVES,
    NOT_ELEMENTWISE,
    REDUCTIONS,
    Node,
    Shape,
    inputs_of,
    reachable,
)
from opgauge.formula.parser import Use
from opgauge.formula.products import factors_among
from opgauge.formula.proportion import scaling_inputs
from opgauge.formula.reductions import sum_key
from opgauge.formula.samples import sampled
from opgauge.formula.zero_points import subtractions_among
from opgauge.ops import patterns, sparse, stretches, traps
from opgauge.ops.domains import NEED_POSITIVE, confined
from opgauge.ops.meanings import Meanings
from opgauge.ops.patterns import (
    HOLDS,
    PLAIN,
    Aim,
    Patch,
    Pattern,
    Values,
    level,
    mixture,
    normal,
    positive,
)
from opgauge.ops.sparse import SparsePlan, addends, length_of
from opgauge.ops.stretches import StretchPlan
from opgauge.ops.thresholds import aims_at, thresholds_among
from opgauge.ops.traps import (
    FAMILIES,
    denormals,
    far_below,
    large_scores,
    lone_nans,
    magnitudes,
    stray_nans,
    thresholds,
)
from opgauge.ops.weight_stretches import WeightStretches, weight_stretches
from opgauge.tensor.spec import Array, Folded, TensorSpec

_RESULTS = (traps.tiny_results, traps.large_results)
_EVERYWHERE = (large_scores, stray_nans, denormals, lone_nans, magnitudes, thresholds, *_RESULTS)
_AIMED = [pattern for family in FAMILIES for pattern in (*family.patterns, family.narrow)]
PATTERNS = {pattern.__name__: pattern for pattern in (*PLAIN, *_AIMED, *_EVERYWHERE)}
RARE = "rare_values"
"""The name of the mixture of NaNs, masks and denormals."""

_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "prod", "cumprod")
_ONLY_NEAR_ONE = ("sin", "cos", "tan", "sinh", "cosh", "prod", "cumprod")
_CONFINING = ("positive", "fractions", "uniform", "weights", "offsets")
_GROWING = ("add", "multiply", "divide", "pow", *sparse.ADDING)
_SIGNS = ("negative", "abs", "where", "minimum", "maximum", "min", "max", "rank")
_LINEAR = ("add", "negative", "multiply", "divide", "sum", "matmul", "stored", *MOVES)
_MOST_THRESHOLDS = 4
_SMALL = ("positive", "integers")
_FLAGS = patterns.flags.__name__
_MASKING = (traps.masked, traps.masked_rows)
_INFINITE = (*_MASKING, traps.infinities, traps.nans, far_below)
# The first needs a bound of its own, and the others would spoil what further rows show.
_UNMIXED = (
    *(far_below, traps.masked_rows, large_scores, lone_nans),
    *(magnitudes, thresholds, *_RESULTS),
)


def _is_a_pattern(name: str, own: tuple[str, ...] = ()) -> str:
    if name not in (known := (*own, *PATTERNS, sparse.NAME, stretches.NAME, RARE, "mixed")):
        raise ValueError(f"{name!r} is none of {', '.join(known)}")
    return name


def pattern_name(*own: str) -> object:
    """The type of a case's `data`, for an op that has these patterns of its own."""
    return Annotated[str, AnyLetterCase, AfterValidator(lambda name: _is_a_pattern(name, own))]


PatternName = Annotated[str, AnyLetterCase, AfterValidator(lambda name: _is_a_pattern(name))]


class Data:
    """`views` are the tensors' shapes in the formulas, and `own` the patterns that some declare.
    `recipes` are the op file's `patterns`, `along` the axes that tensors declare for rows, and
    `tops` the largest values that integer tensors declare."""

    def __init__(
        self,
        formulas: Formulas,
        specs: Mapping[str, TensorSpec],
        views: Mapping[str, Shape],
        own: Mapping[str, str],
        is_named: bool,
        recipes: Mapping[str, Mapping[str, str]],
        along: Mapping[str, int],
        tops: Mapping[str, int],
    ) -> None:
        self._recipes, self._along, self._tops = recipes, along, tops
        self._is_named = is_named
        self._in_blocks = {name for name, spec in specs.items() if spec.block_type}
        self._gates: dict[str, range] = {}
        self._specs, self._views, self._own = specs, views, dict(own)
        self._nodes = reachable(formula.node for formula in formulas.outputs)
        self._outputs = [formula.node for formula in formulas.outputs]
        self._meanings = Meanings(self._outputs, tops)
        self._output_types = {x.node: specs[x.name].value_type for x in formulas.outputs}
        self._reduced = {each.name for each in formulas.outputs if each.node.op in REDUCTIONS}
        self._own = dict.fromkeys(self._meanings.masks, _FLAGS) | self._own
        self._confined = confined(self._outputs, self._own) if is_named else {}
        self._own |= self._confined
        self._aims: dict[Pattern, tuple[Aim, ...]] = {}
        self.families: list[traps.Family] = []
        self._aimed_at: dict[Pattern, set[str]] = {}
        self._cofactors: set[str] = set()
        """The right sides of the products that `large_scores` is aimed at."""
        # A kernel that computes what the formula says is right, so no data may overflow that.
        risky = [use for use in formulas.uses if use.function in _OVERFLOWING]
        scores = {use.operand for use in formulas.uses if use.function in traps.SOFTMAXES.functions}
        scores.update(reachable((use.operand for use in risky), stop_at=REDUCTIONS))
        spared = inputs_of(use.operand for use in risky)
        spelt = [
            Use("var", node.operands[0], node.axes) for node in self._nodes if node.op == "var"
        ]
        for use in (*formulas.uses, *spelt):
            family = next((each for each in FAMILIES if use.function in each.functions), None)
            if family is traps.EXTREMES and use.operand in scores:
                self._aim(traps.SOFTMAXES, use, spared=set())
            elif family:
                self._aim(family, use, spared)
        self._aim_at_factors()
        self._aim_at_thresholds()
        self.families.sort(key=FAMILIES.index)
        self._ranking = next((node.detail for node in self._nodes if node.op == "rank"), None)
        ends = (x for x in self._nodes if x.op in ("rank", "max", "min"))
        self._signs = {1 if x.op == "max" or (x.detail and x.detail.largest) else -1 for x in ends}
        self._aim_everywhere(formulas.uses)
        is_tame = not any(use.function in _ONLY_NEAR_ONE for use in formulas.uses)
        if is_tame and (unreached := self._unreached() - own.keys()):
            self._aimed_at[magnitudes] = unreached
        self._aim_at_results()
        if is_tame and large_scores.__name__ not in recipes:
            self._aim_at_products(spared)
        selecting = (traps.SOFTMAXES, traps.RANKINGS, traps.EXTREMES)
        uses = (use for use in formulas.uses if any(use.function in f.functions for f in selecting))
        selected = inputs_of(use.operand for use in uses)
        selected |= {x for x in specs if any(map(math.isinf, self._meanings.tested(x)))}
        self.open_infinities = frozenset(specs.keys() - selected if is_named else ())
        """The inputs of a named op in which kernels differ on what an infinity leads to."""

    @property
    def directed(self) -> list[Pattern]:
        """The patterns that are aimed at this op's primitives. Most are parts of `mixed`."""
        aimed = (pattern for family in self.families for pattern in family.patterns)
        return [each for each in dict.fromkeys((*aimed, *_EVERYWHERE)) if each in self._aimed_at]

    @property
    def unmixed(self) -> list[Pattern]:
        """The directed patterns that need a case to themselves."""
        return [pattern for pattern in _UNMIXED if pattern in self._aimed_at]

    @property
    def rare(self) -> list[Pattern]:
        """The parts of `rare_values`."""
        return [each for each in (stray_nans, traps.masked, denormals) if each in self._aimed_at]

    @property
    def fewest_rows(self) -> int:
        """Of the tensors that get rare values."""
        folds = (self.folded(name) for part in self.rare for name in self._aimed_at[part])
        return min(outer * inner for outer, _, inner in folds)

    @property
    def searched(self) -> tuple[int, int]:
        """The rows and the columns that `diagonal` is aimed at. A single element if none."""
        folds = map(self.folded, sorted(self._aimed_at.get(traps.diagonal, ())))
        outer, cols, inner = next(folds, (1, 1, 1))
        return outer * inner, cols

    @cached_property
    def sparse(self) -> SparsePlan:
        return SparsePlan(self._output_types, *self._float_inputs())

    @cached_property
    def stretches(self) -> StretchPlan | WeightStretches:
        floats, free, above_0 = self._float_inputs()
        weights = weight_stretches(self._outputs, free | self._in_blocks)
        return weights or StretchPlan(self._output_types, floats, free, above_0)

    @property
    def is_beyond_sparse(self) -> bool:
        """Whether a lost term may pass on `sparse`, which serves one sum whose terms vanish. A zero
        point makes two."""
        blocks = (spec.block_type for spec in self._specs.values() if spec.block_type)
        if any(each.zero_point for each in blocks) or subtractions_among(self._nodes):
            return True
        sums = {sum_key(node) for node in self._nodes if node.op in sparse.ADDING}
        return len(sums) > 1 or (isinstance(plan := self.stretches, StretchPlan) and plan.has_floor)

    def _plan_of(self, name: str) -> SparsePlan | WeightStretches | None:
        if name == stretches.NAME:
            return self.stretches
        return self.sparse if name == sparse.NAME else None

    def _float_inputs(self) -> tuple[set[str], set[str], set[str]]:
        """All, those that may take any values, and those that may take any above 0."""
        floats = {name for name in inputs_of(self._outputs) if self._specs[name].is_float}
        above_0 = {name for name in floats if self._own.get(name) == positive.__name__}
        return floats, floats - self._own.keys() - self._in_blocks, above_0

    def is_confined_to(self, name: str) -> bool:
        """Whether a case may have chosen this pattern to keep a root or a logarithm defined."""
        has_domain = any(node.op in (*NEED_POSITIVE, "pow") for node in self._nodes)
        return has_domain and name in _CONFINING and not self._is_named

    def has_denormals(self, tensor: str, name: str) -> bool:
        is_rare = self._name_for(tensor, name) in (denormals.__name__, RARE, "mixed")
        return is_rare or name == denormals.__name__

    def holding(self, values: Values, name: str) -> set[str]:
        """The inputs that the pattern `name` fills with such values."""
        floats = (x for x in inputs_of(self._outputs) if self._specs[x].is_float)
        return {x for x in floats if list(map(HOLDS.get, self._parts(x, name))) == [values]}

    @property
    def reduced_sizes(self) -> set[int]:
        return {node.operands[0].shape[axis] for node in self._nodes for axis in node.axes}

    @property
    def sum_lengths(self) -> tuple[int, ...]:
        return tuple(length_of(node) for node in self._nodes if node.op in sparse.ADDING)

    @property
    def longest_sum(self) -> int:
        return max(self.sum_lengths, default=0)

    def pattern_for(self, tensor: str, name: str) -> Pattern:
        if mask := self._mask_for(tensor, name):
            return mask
        if plan := self._plan_of(name):
            usual = self.pattern_for(tensor, normal.__name__)
            if isinstance(plan, SparsePlan) and tensor in plan.indices & self._meanings.places:
                return partial(sparse.in_turn, *self._meanings.spans[tensor])
            return plan.pattern_for(tensor) or (usual if name == sparse.NAME else level(usual))
        if name == magnitudes.__name__ and tensor not in self._targets(magnitudes):
            name = normal.__name__
        elif name == magnitudes.__name__ and self._own.get(tensor) == positive.__name__:
            return lambda patch: abs(magnitudes(patch))
        if tensor in self._tops:
            return partial(patterns.places_up_to, self._tops[tensor])
        if self._specs[tensor].is_float:
            return self._floats_for(tensor, name)
        name = self._name_for(tensor, name)
        is_packed = tensor in self._meanings.words and name not in _SMALL
        name = patterns.wide.__name__ if is_packed else name
        whole = partial(patterns.whole_numbers, name, self._meanings.span_of(tensor))
        return patterns.with_edges(self._meanings.edges_of(tensor), whole)

    def _mask_for(self, tensor: str, name: str) -> Pattern | None:
        """A float that is given another pattern is no mask."""
        own, masks = self._name_for(tensor, name), self._meanings.masks
        is_mask = tensor in masks and not self._specs[tensor].is_float
        if tensor in self._tops or not (is_mask or _FLAGS == own == self._own.get(tensor)):
            return None
        return partial(patterns.mask_values, name if own == _FLAGS else own, masks.get(tensor, 1))

    def _floats_for(self, tensor: str, name: str) -> Pattern:
        given, is_beside = name, tensor in self._beside(name)
        parts, name = self._parts(tensor, name), self._name_for(tensor, name)
        pattern = mixture(*parts) if len(parts) > 1 else next(iter(parts), normal)
        if pattern is magnitudes:
            pattern = patterns.with_edges(self._meanings.edges_of(tensor), pattern)
        # Each seed's rare values go on where the rows of the seed before it ended.
        rows = math.prod(self.folded(tensor)[::2]) * (name == RARE)
        is_searched = tensor in self._aimed_at.get(traps.negative, ()) and name != positive.__name__
        # The type's lowest value would overflow in x / temperature, or in a sum of two.
        operands = (x for node in self._nodes if node.op in _GROWING for x in node.operands)
        is_computed_on = is_searched and any(tensor in addends(x, _SIGNS) for x in operands)

        def fill(patch: Patch) -> Array:
            row = patch.row + patch.seed * rows % (1 << 32)
            aims = self._aims.get(pattern, patch.aims)
            values = pattern(replace(patch, row=row, gates=self._gates.get(tensor), aims=aims))
            if pattern is traps.factors and tensor in self._confined:
                return np.abs(values)
            if is_beside:
                return traps.with_a_few(given, patch, values)
            if is_searched and is_computed_on:
                values = np.where(np.abs(values) > 2.0**60, values * 2.0**-68, values)
            if is_searched and -1 in self._signs:
                return np.where(patch.row_random(5) < 0.5, -1, max(self._signs)) * values
            return values

        return fill

    def folded(self, tensor: str, name: str = "") -> Folded:
        """What the rows and columns of a tensor are, to the pattern `name` and in reports."""
        view = self._views[tensor]
        if (plan := self._plan_of(name)) and (own := plan.folded(tensor, math.prod(view))):
            return own
        along = (n.axes for n in self._nodes if _is_a_run(n.axes) and n.operands[0].shape == view)
        axes = (-1,) if tensor in self._reduced else next(along, (-1,))
        first = self._along.get(tensor, axes[0]) % len(view)
        end = first + (1 if tensor in self._along else len(axes))
        return math.prod(view[:first]), math.prod(view[first:end]), math.prod(view[end:])

    def poison(self) -> float:
        """What lies around the float inputs: a value that spoils any result that it enters."""
        if self._ranking is None:
            return math.nan
        # A search may skip a NaN, but this wins.
        return math.inf if self._ranking.largest else -math.inf

    def _beside(self, name: str) -> set[str]:
        """The small inputs, such as a gamma or a bias, that get a few of this pattern's values too.
        A NaN goes only where it stays in its own column."""
        if name not in (denormals.__name__, stray_nans.__name__) or not self._is_named:
            return set()
        floats = {x for x in inputs_of(self._outputs) - self._in_blocks if self._specs[x].is_float}
        if name == stray_nans.__name__:
            # A kernel may compute both sides of a choice, as in max(x, 0) + slope * min(x, 0).
            spreading = (x for x in self._nodes if x.axes or x.kind == "bool" or x.op == "where")
            floats -= inputs_of(spreading)
        return floats - self._largest(floats | self._targets(denormals)) - self._tops.keys()

    def _name_for(self, tensor: str, name: str) -> str:
        if PATTERNS.get(name) in _RESULTS and tensor in self._targets(PATTERNS[name]):
            return name
        if name == traps.factors.__name__ and tensor in self._aimed_at.get(traps.factors, ()):
            return name
        if name == large_scores.__name__ and tensor in self._cofactors:
            return patterns.weights.__name__
        if (name, self._own.get(tensor)) == (traps.masked_rows.__name__, traps.masked.__name__):
            return name
        usual = self._own.get(tensor, normal.__name__ if name in self._recipes else name)
        return self._recipes.get(name, {}).get(tensor, usual)

    def _parts(self, tensor: str, name: str) -> list[Pattern]:
        is_given = tensor in self._own or name in self._recipes
        parts = self._mixed_in(self._name_for(tensor, name))
        return [x for x in parts if is_given or x in PLAIN or tensor in self._targets(x)]

    def _mixed_in(self, name: str) -> list[Pattern]:
        if name != "mixed":
            is_sparse = name in (sparse.NAME, stretches.NAME)
            return self.rare if name == RARE else [] if is_sparse else [PATTERNS[name]]
        # Where a sum runs across rows, one row's NaN would hide what the others show.
        lengths = {self.folded(tensor)[1] for tensor in self._aimed_at.get(stray_nans, ())}
        stays = all({length_of(node)} == lengths for node in self._nodes if node.axes)
        apart = (*_UNMIXED, *[stray_nans][stays:])
        parts = [part for part in self.directed if part not in apart]
        return parts if self.families else [normal, *parts]

    def _aim_everywhere(self, uses: Iterable[Use]) -> None:
        """Kernels differ on whether a NaN under a mask, or one whose weight is 0, is met."""
        products = [node.operands for node in self._nodes if node.op == "matmul"]
        masked = inputs_of(right for _, right in products)
        factors = masked - self._in_blocks
        for use in (use for use in uses if use.function in traps.SOFTMAXES.functions):
            factors -= inputs_of([use.operand])
            nodes = reachable([use.operand], stop_at=NOT_ELEMENTWISE - MOVES)
            names = _read_by(use.operand)
            if names & self._own.keys() or any(node.op == "where" for node in nodes):
                masked |= names
        largest = self._largest(inputs_of(self._outputs) - self._in_blocks)
        masked |= _only_ordered(self._outputs) if self._is_named else set()
        nans = {stray_nans: largest - masked, lone_nans: self._largest(factors)}
        aims = {denormals: largest} | (nans if self._ranking is None else {})
        self._aimed_at |= {pattern: tensors for pattern, tensors in aims.items() if tensors}

    def _aim_at_products(self, spared: set[str]) -> None:
        """No other pattern reaches a function through a matrix product."""
        bent = (x for node in self._nodes if node.op not in _LINEAR for x in node.operands)
        for node in reachable(bent, stop_at=NOT_ELEMENTWISE - MOVES):
            if (node.op, node.kind) == ("matmul", "f32"):
                left, right = (self._largest(_read_by(x)) - spared for x in node.operands)
                if left:
                    self._aimed_at.setdefault(large_scores, set()).update(left)
                    self._cofactors |= right - left

    def _aim_at_factors(self) -> None:
        """On other data, a long product is 0 or infinite whatever its last factors are."""
        for factor in factors_among(self._nodes)[:1]:
            read = _read_by(factor)
            tensors = self._largest(read) | read & self._confined.keys()
            ends = sampled([factor], dict.fromkeys(tensors, np.array([0, 1])))[factor]
            for neutral in np.flatnonzero(np.abs(ends) == 1)[-1:] if tensors else ():
                self.families.append(traps.PRODUCTS)
                self._aimed_at[traps.factors] = tensors
                self._aims[traps.factors] = (Aim(float(neutral)),)

    def _aim_at_thresholds(self) -> None:
        aims: list[Aim] = []
        for value, number in islice(thresholds_among(self._nodes), _MOST_THRESHOLDS):
            if tensors := self._largest(inputs_of([value]) - self._in_blocks):
                storage = min((self._specs[x].value_type for x in tensors), key=lambda x: x.largest)
                if found := list(aims_at(value, number, tensors, storage)):
                    aims += found
                    self._aimed_at.setdefault(thresholds, set()).update(tensors)
                    self._aims[thresholds] = tuple(dict.fromkeys(aims))

    def _aim_at_results(self) -> None:
        """A pattern that an input declares may be the kernel's limit, unless it is a norm's."""
        floats, free, _ = self._float_inputs()
        affine = {x for x in floats if self._own.get(x) in ("weights", "offsets")}
        scaled = scaling_inputs(self._outputs, [x for x in self._specs if x in free | affine])
        has_room = all(self._specs[name].dtype != "f16" for name in scaled)
        self._aimed_at |= dict.fromkeys(_RESULTS[not has_room :] if scaled else (), scaled)

    def _unreached(self) -> set[str]:
        """The inputs that may be far from 1, and that no function's own patterns take there."""
        # What is compared with a position may be a length, which a kernel loops up to.
        tests = (x for x in self._nodes if x.kind == "bool")
        taken = inputs_of(x for x in tests if any(each.op == "index" for each in reachable([x])))
        taken |= inputs_of(x for x in self._nodes if (x.op, x.kind) == ("matmul", "f32"))
        taken = taken.union(*(self._aimed_at.get(family.wide, ()) for family in self.families))
        taken |= self._meanings.places
        return inputs_of(self._outputs) - taken - self._in_blocks - self._tops.keys()

    def _aim(self, family: traps.Family, use: Use, spared: set[str]) -> None:
        nodes = reachable([use.operand], stop_at=NOT_ELEMENTWISE - MOVES)
        read = _read_by(use.operand)
        tensors = self._largest(read) - spared
        # An infinity that is multiplied by another tensor may turn into a NaN, or change its sign.
        products = (x for x in nodes if x.op in ("multiply", "divide"))
        scaled = [x for x in products if all(each.op != "constant" for each in x.operands)]
        unscaled = self._largest(read - inputs_of(scaled)) - spared
        for node in nodes if family is traps.GATES else ():
            if node.op == "slice" and node.operands[0].op == "tensor":
                self._gates.setdefault(node.operands[0].detail, node.detail[-1])
        if tensors and family not in self.families:
            self.families.append(family)
        for pattern in (*family.patterns, family.narrow) if tensors else ():
            aimed = tensors
            if scaled and pattern in _INFINITE:
                aimed = unscaled if pattern in _MASKING else set()
            if aimed and (pattern is not traps.masked_rows or self._may_hide_rows(use.operand)):
                self._aimed_at.setdefault(pattern, set()).update(aimed)

    def _may_hide_rows(self, scores: Node) -> bool:
        """An extra-fuse case would demand IEEE's NaN of such a row. And a sum across rows would
        leave nothing to compare."""
        later = [x for x in self._nodes if x.axes and scores in reachable([x])]
        rows = math.prod(later[0].shape) if later else 0
        stays = all(x.axes == later[0].axes and math.prod(x.shape) >= rows for x in later)
        return self._is_named and stays

    def _targets(self, pattern: Pattern) -> set[str]:
        inputs = {name for name, spec in self._specs.items() if spec.role == "input"}
        return self._aimed_at.get(pattern) or self._largest(inputs)

    def _largest(self, tensors: set[str]) -> set[str]:
        """Of the float tensors that have no pattern of their own, those with the most axes."""
        free = {
            x: len(self._views[x]) for x in tensors - self._own.keys() if self._specs[x].is_float
        }
        return {name for name, rank in free.items() if rank == max(free.values())}


def _only_ordered(outputs: list[Node]) -> set[str]:
    """The inputs that only `<` and its kin read. `x > 0` and `not x <= 0` are the same but for a
    NaN, which neither passes on."""
    return inputs_of(outputs) - inputs_of(outputs, stop_at=frozenset({"less", "less_equal"}))


def _is_a_run(axes: tuple[int, ...]) -> bool:
    return bool(axes) and axes[-1] - axes[0] == len(axes) - 1


def _read_by(root: Node) -> set[str]:
    """The tensors whose elements reach it through no reduction or product."""
    return inputs_of([root], stop_at=NOT_ELEMENTWISE - MOVES)
