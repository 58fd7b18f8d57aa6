"""A row's reductions as the stages of a kernel. Each stage gives one number for the row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opgauge.formula.graph import Node, reachable
from opgauge.formula.operands import Function, Operand, Value, function_of
from opgauge.formula.rows import (
    ALONG_ROWS,
    VIEWS,
    is_leaf,
    is_undefined,
    needed,
    scores_in,
    sources,
)

# How two terms are merged, and the term that changes nothing.
_SUM = ("{0} + {1}", "0.0f")
_MERGES = {
    "prod": ("{0} * {1}", "1.0f"),
    "max": ("maximum_f32({0}, {1})", "-F32_INF"),
    "min": ("minimum_f32({0}, {1})", "F32_INF"),
}
_PASS_ON_NAN = frozenset({"add", "negative", "multiply", "divide", "exp", "log", "stored"})


@dataclass(frozen=True)
class Stage:
    place: int
    op: str
    function: Function
    about: "Stage | None"
    """The stage that gives a variance its mean, or a softmax's sum its maximum."""
    sweep: int
    """Stages share a sweep over a long row where their results follow from those of its parts."""
    is_shift: bool
    """It is a maximum that only keeps a softmax's terms in range. It may pass over a NaN, which
    reaches the same outputs through their sum."""
    then: dict[str, Function] = field(default_factory=dict)
    """What follows from it once for the whole row, such as the inverse of a deviation."""

    @property
    def name(self) -> str:
        return f"{self.op}{self.place}"

    @property
    def is_mean(self) -> bool:
        return self.op in ("mean", "var")

    @property
    def follows_about(self) -> bool:
        """What it is about still changes while it is taken."""
        return self.about is not None and self.about.sweep == self.sweep

    @property
    def merge(self) -> str:
        return "fmax(a, b)" if self.is_shift else _MERGES.get(self.op, _SUM)[0].format("a", "b")

    @property
    def neutral(self) -> str:
        return _MERGES.get(self.op, _SUM)[1]


def stages_of(
    reductions: Sequence[Node], outputs: Sequence[Node], given: Mapping[Node, Operand | Value]
) -> tuple[list[Stage], dict[Node, Operand | Value]]:
    """Also what is given once they have run."""
    known, stages = dict(given), list[Stage]()
    found: dict[tuple[str, Node], Stage] = {}
    scores_of = {x.operands[0]: scores_in(x) for x in reductions if scores_in(x)}
    shifted = {scores_in(x) for x in reductions if _hides_its_maximum(x, outputs)}

    def stage_of(op: str, terms: Node) -> Stage:
        if (op, terms) not in found:
            about, rest = stage_of("mean", terms) if op == "var" else None, terms
            if op == "sum" and (scores := scores_of.get(terms)):
                about, rest = stage_of("max", scores), scores
            earlier = (found[x.op, x.operands[0]] for x in sources(rest) if x.op in ALONG_ROWS)
            sweep = max([stages[-1].sweep if stages else 0, *(x.sweep + 1 for x in earlier)])
            function = function_of(f"term_of_{op}{len(stages)}", terms, known)
            is_shift = op == "max" and terms in shifted
            found[op, terms] = Stage(len(stages), op, function, about, sweep, is_shift)
            stages.append(found[op, terms])
        return found[op, terms]

    waiting = _once_a_row(needed(outputs, is_leaf), given)
    for node in reductions:
        known[node] = Value(stage_of(node.op, node.operands[0]).name, "float")
        for x in waiting:
            if x not in known and all(source in known for source in sources(x)):
                name = f"row{len(known)}"
                stages[-1].then[name] = function = function_of(f"value_of_{name}", x, known)
                known[x] = Value(name, function.c_type)
    return stages, known


def _once_a_row(nodes: Sequence[Node], given: Mapping[Node, Operand | Value]) -> list[Node]:
    """The steps from reductions alone that elements use. A compiler may repeat them for each."""
    varying = {n for n, x in given.items() if isinstance(x, Operand) and x.access != "row"}
    for node in nodes:
        if node.op not in ALONG_ROWS and varying.intersection(node.operands):
            varying.add(node)
    used = {x for node in varying if not is_leaf(node) for x in node.operands} - varying
    used = {x.operands[0] if x.op == "negative" else x for x in used}
    return [x for x in nodes if x in used and not _is_independent(x)]


def _is_independent(terms: Node) -> bool:
    return not any(x.op in ALONG_ROWS for x in sources(terms))


def _hides_its_maximum(total: Node, outputs: Sequence[Node]) -> bool:
    """Whether it is a softmax's sum, and a NaN in it spoils each output that needs the maximum."""
    if not (scores := scores_in(total)):
        return False
    spoilt, needing = {total}, set[Node]()
    for node in reachable(outputs):
        if (node.op, node.operands) == ("max", (scores,)) or needing.intersection(node.operands):
            needing.add(node)
        if node.op == "where" and is_undefined(node.operands[1]):
            spoilt |= {node} if node.operands[2] in spoilt else set()
        elif node.op in _PASS_ON_NAN | VIEWS and spoilt.intersection(node.operands):
            spoilt.add(node)
    return needing.intersection(outputs) <= spoilt
