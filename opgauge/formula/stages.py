"""A row's reductions as the stages of a kernel. Each stage gives one number for the row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgauge.formula.graph import Node
from opgauge.formula.operands import Function, Operand, Value, function_of
from opgauge.formula.rows import ALONG_ROWS, sources

# How two terms are merged, and the term that changes nothing.
_SUM = ("{0} + {1}", "0.0f")
_MERGES = {
    "prod": ("{0} * {1}", "1.0f"),
    "max": ("maximum_f32({0}, {1})", "-F32_INF"),
    "min": ("minimum_f32({0}, {1})", "F32_INF"),
}


@dataclass(frozen=True)
class Stage:
    name: str
    op: str
    function: Function
    about: int | None
    """The stage that gives a variance its mean, or a softmax's sum its maximum."""
    can_be_split: bool
    """The row's result follows from those of its parts."""

    @property
    def merge(self) -> str:
        return _MERGES.get(self.op, _SUM)[0].format("a", "b")

    @property
    def neutral(self) -> str:
        return _MERGES.get(self.op, _SUM)[1]


def stages_of(
    reductions: Sequence[Node], given: Mapping[Node, Operand | Value]
) -> tuple[list[Stage], dict[Node, Operand | Value]]:
    """Also what is given once they have run."""
    known, stages = dict(given), list[Stage]()
    places: dict[tuple[str, Node], int] = {}

    def place_of(op: str, terms: Node) -> int:
        if (op, terms) not in places:
            about = place_of("mean", terms) if op == "var" else None
            is_alone = _is_independent(terms)
            if op == "sum" and (scores := _scores(terms)):
                about, is_alone = place_of("max", scores), _is_independent(scores)
            name = f"{op}{len(stages)}"
            places[op, terms] = len(stages)
            function = function_of(f"term_of_{name}", terms, known)
            stages.append(Stage(name, op, function, about, is_alone))
        return places[op, terms]

    for node in reductions:
        known[node] = Value(stages[place_of(node.op, node.operands[0])].name, "float")
    return stages, known


def _is_independent(terms: Node) -> bool:
    return not any(x.op in ALONG_ROWS for x in sources(terms))


def _scores(terms: Node) -> Node | None:
    """`x`, if these are `exp(x - max(x))`."""
    match terms:
        case Node(op="exp", operands=(Node(op="add", operands=(x, Node(op="negative") as less)),)):
            if (less.operands[0].op, less.operands[0].operands) == ("max", (x,)):
                return x
    return None
