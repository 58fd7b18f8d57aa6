"""Works references out in float64, a block at a time, so that memory follows the block.

A block of an output asks each operand for the block that it needs. What reductions and matrix
products give is kept for a while, since the next blocks often need the same.
"""

import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.parallel import THREADS, spread
from opgauge.formula import (
    blends,
    elementwise,
    exponentials,
    flushing,
    masks,
    powers,
    products,
    reductions,
    sigmoids,
    zero_points,
)
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.blocks import SOURCES, Block, Source, extent, part, replaced, slices
from opgauge.formula.estimate import Estimate, distance, loaded, narrowed, undefined
from opgauge.formula.formulas import Formula
from opgauge.formula.graph import MOVES, NOT_ELEMENTWISE, REDUCTIONS, SUMS, Node, Shape, reachable
from opgauge.formula.reductions import Totals
from opgauge.formula.runs import runs_in
from opgauge.tensor.spec import Array, Where, spans, tiles

Piece = Callable[[], list[tuple[Formula, Where, Estimate]]]
"""Gives one block of some outputs' frames."""
Done = dict[tuple[Node, Block], Estimate]

# Small blocks stay in the cache. Many threads need larger ones, or they queue for the GIL.
_BLOCK_ELEMENTS = 1 << (17 if THREADS <= 4 else 18)
_VALUES_IN_A_BLOCK = 32 * _BLOCK_ELEMENTS
_MOST_PARTS = 16
# Elements that lie side by side are taken together, or each would drag in a cache line.
_SIDE_BY_SIDE = 256
_LEAST_ROWS = 16
_FACTOR_ELEMENTS = 1 << 19
# BLAS does this many multiplications in the time of one element-wise operation with its error.
_BLAS_SPEED = 64


def cost_of(formulas: Sequence[Formula]) -> int:
    """Of the reference, in element-wise operations."""
    work = 0
    for node in reachable(formula.node for formula in formulas):
        terms = node.operands[0].shape[-1] if node.op == "matmul" else 0
        work += math.prod(node.shape) * (1 + terms // _BLAS_SPEED)
    return work


def require_bounded_cost(formulas: Sequence[Formula], tensor_elements: int) -> None:
    """Refuses references whose time or memory would be out of proportion to their tensors."""
    for node in reachable(formula.node for formula in formulas):
        if node.op == "cumsum" and node.shape[node.axes[0]] > limits.REFERENCE_VALUES:
            raise BadInput(f"a cumsum may run over {limits.REFERENCE_VALUES} values", "reference")
    most = limits.REFERENCE_WORK + limits.REFERENCE_OPERATIONS * tensor_elements
    if (work := cost_of(formulas)) > most:
        raise BadInput(
            f"it takes {work} operations; the limit for these tensors is {most}", "reference"
        )


def pieces(
    formulas: Sequence[Formula],
    inputs: Mapping[str, Array],
    arithmetic: Arithmetic,
    wanted: Callable[[Shape], Iterable[Block]] = lambda frame: [tuple(map(range, frame))],
    subtracted: Mapping[str, Array] | None = None,
    flushable: Mapping[str, Array] | None = None,
) -> Iterator[Piece]:
    """`wanted` gives the parts of a frame that are to be covered. `subtracted` are the zero points
    of the inputs that were decoded with any, and `flushable` marks the values whose scale the
    device may take for 0."""
    roots = [formula.node for formula in formulas]
    evaluator = _Evaluator(roots, inputs, subtracted or {}, flushable or {}, arithmetic)
    for frame in dict.fromkeys(formula.frame for formula in formulas):
        alike = [formula for formula in formulas if formula.frame == frame]
        nodes = reachable(formula.node for formula in alike)
        for whole in wanted(frame):
            for where in _cut(frame, extent(whole), nodes, evaluator.room):
                block = tuple(axis[cut] for axis, cut in zip(whole, where, strict=True))
                yield partial(evaluator.outputs, alike, block)


def _cut(frame: Shape, size: Shape, nodes: list[Node], room: int) -> Iterator[Where]:
    if len(frame) > 1 and any(node.op == "matmul" for node in nodes):
        # Near to square, so that each factor is loaded as seldom as can be.
        wide = min(size[-1], max(room // size[-2], _SIDE_BY_SIDE))
        # Rows that are reduced on the way, as attention's scores are, should fit in a block too.
        reduced = [x.operands[0].shape[-1] for x in nodes if x.op in REDUCTIONS and -1 in x.axes]
        height = max(2 * room // max(reduced, default=1), _LEAST_ROWS)
        rows = tiles(size[:-1], min(2 * room // wide, height))
        return ((*row, cols) for row, cols in itertools.product(rows, spans(size[-1], wide)))
    for node in (node for node in nodes if node.op in REDUCTIONS and node.axes):
        shape = node.operands[0].shape
        inner = math.prod(shape[node.axes[-1] :][1:])
        fitting = _BLOCK_ELEMENTS * math.prod(frame) // math.prod(shape)
        room = min(room, max(fitting, min(inner, _SIDE_BY_SIDE)))
    return _rows_in_turn(tiles(size, room), frame, nodes)


def _rows_in_turn(cuts: Iterable[Where], frame: Shape, nodes: list[Node]) -> Iterator[Where]:
    """Threads that began with parts of the same wide row would each work out its sums."""
    along = (x.axes for x in nodes if x.op in REDUCTIONS and x.operands[0].shape == frame)
    leading = min(itertools.chain(*along), default=None)
    rows = (list(row) for _, row in itertools.groupby(cuts, lambda where: where[:leading]))
    while some := list(itertools.islice(rows, THREADS)):
        yield from filter(lambda x: x is not None, itertools.chain(*itertools.zip_longest(*some)))


def _as_factor(node: Node, x: Estimate) -> Estimate:
    match node:
        # A mean's own rule allows for folding it into a bias.
        case Node(op="add", operands=(_, Node(op="negative", operands=(Node(op="mean"),)))):
            return Estimate(x.value, x.error)
    return x


class _Evaluator:
    def __init__(
        self,
        roots: list[Node],
        inputs: Mapping[str, Array],
        subtracted: Mapping[str, Array],
        flushable: Mapping[str, Array],
        arithmetic: Arithmetic,
    ) -> None:
        nodes = reachable(roots)
        self.room = min(_BLOCK_ELEMENTS, _VALUES_IN_A_BLOCK // max(len(nodes), 1))
        self._inputs = {x: inputs[x.detail].reshape(x.shape) for x in nodes if x.op == "tensor"}
        self._subtracted, self._flushable = (
            {x: given[x.detail].reshape(x.shape) for x in self._inputs if x.detail in given}
            for given in (subtracted, flushable)
        )
        self._subtractions = zero_points.subtractions_among(nodes)
        self._sigmoids = sigmoids.cancelling_among(nodes)
        self._of_masks = masks.masks_among(nodes).nodes
        found = blends.blends_among(nodes).items()
        self._blends = {x: parts for x, parts in found if parts[2] not in self._of_masks}
        self._running_products = products.running_products_among(nodes)
        self._undone = exponentials.undone_among(nodes)
        self._powers = powers.powers_among(nodes) if arithmetic.calls_pow else {}
        self._arithmetic = arithmetic
        of_hidden = replace(arithmetic, is_of_hidden_scores=True)
        self._own_arithmetic = dict.fromkeys(masks.hidden_scores_among(nodes), of_hidden)
        ieee = replace(arithmetic, is_undefined_open=False)
        self._by_ieee = cache(lambda: _Evaluator(roots, inputs, subtracted, flushable, ieee))
        self._has_met_undefined = False
        self._read = {x for node in nodes for x in node.operands}
        self._gains = flushing.gains_of(roots)
        self._chains: dict[Node, list[Node]] = {}
        self._kept: OrderedDict[object, Totals] = OrderedDict()
        elements = sum(values.size for values in inputs.values())
        self._most_kept = 64 + elements // (32 * self.room)
        self._lock = threading.Lock()

    @np.errstate(all="ignore")
    def outputs(
        self, formulas: list[Formula], block: Block
    ) -> list[tuple[Formula, Where, Estimate]]:
        where, done = slices(block), Done()
        return [(f, where, self._output(f.node, part(block, f.node.shape), done)) for f in formulas]

    def _output(self, root: Node, block: Block, done: Done) -> Estimate:
        """A formula that makes a number again of an undefined value, as `minimum(1, c / norm)`
        does, says what a kernel must give there."""
        found = self._with_flushes(root, block, done)
        if not self._has_met_undefined:
            return found
        held = self._by_ieee()._with_flushes(root, block, Done())
        return replace(held, error=np.where(np.isfinite(held.value), held.error, found.error))

    def _with_flushes(self, root: Node, block: Block, done: Done) -> Estimate:
        found, gain = self._of(root, block, done), self._gains.get(root)
        if gain is None or (is_small := flushing.small_among(found)) is None:
            return found
        return flushing.with_flushes(found, is_small, self._of(gain, block, done).value)

    def _of(self, root: Node, block: Block, done: Done) -> Estimate:
        if root not in self._chains:
            self._chains[root] = reachable([root], stop_at=NOT_ELEMENTWISE)
        chain = self._chains[root]
        keys = {x: (x, block if x.shape == root.shape else part(block, x.shape)) for x in chain}
        steps = dict.fromkeys(x for x in chain if x.operands and x.op not in NOT_ELEMENTWISE)
        leaves = {x: self._leaf(keys[x], done) for x in chain if x not in steps}
        runs = runs_in(leaves, extent(block)) if steps and self._arithmetic.sparse_sums else None
        packed = {x: runs.packed(leaves[x]) for x in runs.nodes} if runs else {}

        def whole(node: Node) -> Estimate:
            if runs and keys[node] not in done:
                done[keys[node]] = runs.unpacked(packed[node])
            return done[keys[node]]

        for node in steps:
            needed = (*node.operands, *self._blends.get(node, ()))
            if packed.keys() >= set(needed):
                packed[node] = self._applied(node, [packed[x] for x in needed])
            elif keys[node] not in done:
                done[keys[node]] = self._applied(node, list(map(whole, needed)))
        return whole(root)

    def _leaf(self, key: tuple[Node, Block], done: Done) -> Estimate:
        if key not in done:
            done[key] = self._maybe_narrowed(key[0], self._gathered(*key, done))
        return done[key]

    def _applied(self, node: Node, needed: list[Estimate]) -> Estimate:
        operands, blended = needed[: len(node.operands)], needed[len(node.operands) :]
        if self._arithmetic.scores != "any" and reductions.subtracted_maximum(node):
            operands = [reductions.shifted_scores(operands[0], self._arithmetic)]
        for at, x in enumerate(node.operands if node.op == "multiply" else ()):
            operands[at] = _as_factor(x, operands[at])
        arithmetic = self._own_arithmetic.get(node, self._arithmetic)
        result = elementwise.apply(node.op, node.kind, operands, arithmetic, node.detail)
        is_open = self._arithmetic.is_undefined_open and node.kind == "f32"
        if is_open and np.any(where := undefined(node.op, result, operands)):
            self._has_met_undefined = True
            result.error = np.where(where, np.inf, result.error)
        if node in self._of_masks:
            return Estimate(result.value, result.error)
        if blended:
            result = blends.in_any_form(result, blended, self._arithmetic)
        if node in self._powers:
            place, exponent = self._powers[node]
            return powers.by_pow(result, operands[place], exponent)
        if node in self._undone:
            return exponentials.distrusted(node, result, *operands)
        if node in self._sigmoids:
            return sigmoids.cancelled(result, self._sigmoids[node], self._arithmetic)
        if node in self._subtractions:
            return zero_points.subtracted(result, *operands)
        has_parts = any(x.gross is not None for x in operands)
        return zero_points.passed_on(node, result, operands) if has_parts else result

    def _maybe_narrowed(self, node: Node, x: Estimate) -> Estimate:
        may_be = self._arithmetic.kept_in and node.kind == "f32" and node.op not in MOVES
        return narrowed(x, self._own_arithmetic.get(node, self._arithmetic)) if may_be else x

    def _gathered(self, node: Node, block: Block, done: Done) -> Estimate:
        """A node that is no function of its operands' elements at the same places."""
        match node.op:
            case "constant":
                constant: Estimate = node.detail
                return constant
            case "tensor":
                return self._loaded(node, lambda values: values[slices(block)])
            case "index":
                return Estimate(np.arange(block[0].start, block[0].stop).reshape(extent(block)))
            case "concatenate":
                return self._joined(node, block, done)
            case "gather":
                return self._indexed(node, block, done)
            case "matmul":
                multiply = partial(self._multiplied, node, block)
                # Keeping large blocks would come to holding a whole product.
                is_small = math.prod(extent(block)) <= self.room // 4
                found = self._once((node, block), multiply) if is_small else multiply()
                return reductions.matrix_product(node, found, self._arithmetic)
            case move if move in SOURCES:
                return self._picked(node.operands[0], SOURCES[move](node, block), done)
        rows = block
        for axis in node.axes:
            rows = replaced(rows, axis, range(node.operands[0].shape[axis]))
        whole = self._along(node, rows, done)
        if whole.value.shape == extent(block):
            return whole
        wanted = slices(
            replaced(tuple(map(range, extent(block))), node.axes[0], block[node.axes[0]])
        )
        return whole.moved(lambda values: values[wanted])

    def _picked(self, node: Node, source: Source, done: Done) -> Estimate:
        box, pick = source
        if node.op == "tensor":
            return self._maybe_narrowed(node, self._loaded(node, lambda x: pick(x[slices(box)])))
        return self._of(node, box, done).moved(pick)

    def _joined(self, node: Node, block: Block, done: Done) -> Estimate:
        axis, parts, start = node.detail, [], 0
        for x in node.operands:
            cut = range(
                max(block[axis].start - start, 0), min(block[axis].stop - start, x.shape[axis])
            )
            parts += [self._of(x, replaced(block, axis, cut), done)] if cut else []
            start += x.shape[axis]
        errors = [np.broadcast_to(x.error, x.value.shape) for x in parts]
        joined = Estimate(
            np.concatenate([x.value for x in parts], axis), np.concatenate(errors, axis)
        )
        if any(x.gross is not None for x in parts):
            joined.gross = np.concatenate([x.mass for x in parts], axis)
        return joined

    def _indexed(self, node: Node, block: Block, done: Done) -> Estimate:
        (x, places), axis = node.operands, node.detail
        at = self._of(places, part(block, places.shape), done)
        # An index that may be out of range, or off by more than 1, may fetch anything.
        is_known = (at.low >= 0) & (at.high < x.shape[axis]) & (at.error <= 1)

        def fetched(indices: Array) -> Estimate:
            inside = np.where(is_known, indices, 0)
            box = replaced(part(block, x.shape), axis, range(inside.min(), inside.max() + 1))
            pick = partial(np.take_along_axis, indices=inside - inside.min(), axis=axis)
            return self._picked(x, (box, pick), done)

        found = fetched(at.value)
        if is_known.all() and not np.any(at.error):
            return found
        # One that was rounded from a float on an edge fetches its element or a neighbour.
        error, doubt = found.error, at.error > 0
        for other in (fetched(at.value + step * doubt) for step in (-1, 1) if np.any(doubt)):
            error = np.maximum(error, distance(other.value * 1.0, found.value * 1.0) + other.error)
        return Estimate(found.value, np.where(is_known, error, np.inf), gross=found.gross)

    def _multiplied(self, node: Node, block: Block) -> Totals:
        (a, b), (*batch, rows, cols) = node.operands, block
        across = math.prod(map(len, batch)) * max(len(rows), len(cols))

        def stretch(cut: slice) -> Totals:
            inner = range(cut.start, cut.stop)
            left = self._of(a, part((*batch, rows, inner), a.shape), {})
            return reductions.product_totals(
                node, left, self._of(b, part((*batch, inner, cols), b.shape), {}), self._arithmetic
            )

        stretches = map(stretch, spans(a.shape[-1], max(_FACTOR_ELEMENTS // across, 1)))
        return reduce(lambda left, right: tuple(map(np.add, left, right)), stretches)

    def _along(self, node: Node, rows: Block, done: Done) -> Estimate:
        (x,), arithmetic = node.operands, self._arithmetic
        if node.op == "cumsum":

            def scan(_: Block, values: Estimate) -> Totals:
                sums = reductions.cumulative_sum(node, values, arithmetic)
                if node in self._running_products:
                    sums = products.as_a_product(node, values, sums, arithmetic)
                return sums.value, np.broadcast_to(sums.error, sums.value.shape)

            value, error = self._once(
                (node, rows), lambda: self._in_parts(node, rows, done, scan, None)
            )
            return Estimate(value, error)
        if node.op == "rank":
            ranking, (axis,) = node.detail, node.axes
            count = ranking.count + (node in self._read and ranking.gives_places)
            take = lambda block, values: ranking.leaders(values, axis, block[axis].start, count)  # noqa: E731
            merge = partial(ranking.merged, axis=axis, count=count)
            found = self._once((node, rows), lambda: self._in_parts(node, rows, done, take, merge))
            ranked: Estimate = ranking.result(found, axis, lambda: self._of(x, rows, {}))
            return ranked
        # A mean and a variance of the same values share their totals.
        key = ("sum" if node.op in SUMS else node.op, x, node.axes, rows)
        take = lambda _, values: reductions.totals(node, values, arithmetic)  # noqa: E731
        found = self._once(
            key, lambda: self._in_parts(node, rows, done, take, partial(reductions.merged, node))
        )
        return reductions.result(node, found, arithmetic)

    def _in_parts(
        self,
        node: Node,
        rows: Block,
        done: Done,
        take: Callable[[Block, Estimate], Totals],
        merge: Callable[[Totals, Totals], Totals] | None,
    ) -> Totals:
        """`take` of the operand's `rows`, which are cut until they fit in a block."""
        shape = node.operands[0].shape
        kept = [
            axis
            for axis in range(-len(rows), 0)
            if axis not in node.axes
            and len(rows[axis]) > (1 if math.prod(shape[axis:][1:]) > 1 else _SIDE_BY_SIDE)
        ]
        axes = kept or sorted(node.axes if merge else (), key=lambda axis: -len(rows[axis]))
        if math.prod(extent(rows)) <= 2 * self.room or not axes:
            return take(rows, self._of(node.operands[0], rows, done))
        axis, cut = axes[0], rows[axes[0]]
        count = min(max(math.prod(extent(rows)) // (2 * self.room), 2), _MOST_PARTS)
        parts = (replaced(rows, axis, cut[x]) for x in spans(len(cut), -(-len(cut) // count)))
        found = spread(lambda each: self._in_parts(node, each, {}, take, merge), parts)
        if merge and not kept:
            return reduce(merge, found)
        return tuple(np.concatenate(alike, axis) for alike in zip(*found, strict=True))

    def _once(self, key: object, work: Callable[[], Totals]) -> Totals:
        found = self._kept.get(key) or work()
        with self._lock:
            self._kept[key] = found
            self._kept.move_to_end(key)
            if len(self._kept) > self._most_kept:
                self._kept.popitem(last=False)
        return found

    def _loaded(self, node: Node, pick: Callable[[Array], Array]) -> Estimate:
        stored = pick(self._inputs[node])
        if node.kind != "f32":
            return Estimate(stored.astype(np.int64))
        x = loaded(node.detail, stored, self._arithmetic)
        if node in self._flushable:
            x = Estimate(x.value, np.where(pick(self._flushable[node]), x.size, x.error))
        return zero_points.less(pick(self._subtracted[node]), x) if node in self._subtracted else x
