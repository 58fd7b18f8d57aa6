"""Sigmoids that a kernel may compute by a form that cancels below 0, as `tanh(x / 2) / 2 + 0.5` and
`1 - sigmoid(-x)` do. The error then no longer shrinks with the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.formula.arithmetic import ULP, Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.graph import SUMS, Node, reachable

# These magnify a small operand without limit, so that a sigmoid which cancels to 0 is a bug.
_MAGNIFIED_OPERAND = {"log": 0, "log2": 0, "sqrt": 0, "rsqrt": 0, "pow": 0, "divide": 1}
# Under this, tanh(x / 2) rounds to -1 and 1 + exp(x) to 1 even in f32, so both forms give 0.
_SATURATED = ULP / 16


def cancelling_among(nodes: Sequence[Node]) -> dict[Node, bool]:
    """Each with whether it is a term of a sum. A gate is among them wherever its product goes."""
    operands = (x.operands[_MAGNIFIED_OPERAND[x.op]] for x in nodes if x.op in _MAGNIFIED_OPERAND)
    magnified = reachable(operands, stop_at=frozenset({"exp", "exp2"}))
    gates = {x for node in nodes if node.op == "multiply" for x in node.operands}
    held = set(magnified) - gates
    terms = {x.operands[0] for x in nodes if x.op in SUMS} - gates
    return {x: x in terms for x in nodes if _is_sigmoid(x) and x not in held}


def _is_sigmoid(node: Node) -> bool:
    match node:
        case Node(op="divide", operands=(one, Node(op="add", operands=(same, Node(op="exp"))))):
            return one is same and one.op == "constant" and bool((one.detail.value == 1).all())
    return False


def cancelled(x: Estimate, is_term: bool, arithmetic: Arithmetic) -> Estimate:
    """A saturated tanh that is a quotient or a polynomial may miss -1 by its last bits. Rounding
    to the nearest value of a narrow type removes those, and truncating makes a step of them."""
    truncated = arithmetic.truncated.intersection(arithmetic.kept_in)
    far: Any = 4 * ULP + 1.5 * max(map(arithmetic.rounding, truncated), default=0.0)
    if is_term and arithmetic.sigmoids_reach_zero:
        far = x.value
    near = 4 * ULP + 1.5 * arithmetic.narrowing
    return Estimate(x.value, x.error + np.where(x.high < _SATURATED, far, near))
