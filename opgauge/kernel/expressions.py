"""The bounded expressions of a manifest."""

import ast
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import simpleeval

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.kernel.functions import FUNCTIONS, bounded, spliced


def _multiply(left: Any, right: Any) -> Any:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        raise TypeError("only numbers can be multiplied")
    return bounded(left * right)


def _add(left: Any, right: Any) -> Any:
    return bounded(left + right)


def _remainder(left: Any, right: Any) -> Any:
    if not isinstance(left, int | float):
        raise TypeError("% takes numbers")
    return left % right


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > 128:
        raise OverflowError("the exponent is above 128")
    return bounded(base**exponent)


def _list(values: Iterable[object]) -> tuple[object, ...]:
    items = spliced(values)
    if any(isinstance(item, dict | list) for item in items):
        raise TypeError("a list holds plain values only")
    return tuple(bounded(items))


_OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Add: _add,
    ast.Mult: _multiply,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.LShift: lambda value, places: _multiply(value, _power(2, places)),
}

_SYNTAX = (
    ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List,
    ast.Call, ast.IfExp, ast.BoolOp, ast.boolop, ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop,
    ast.Compare, ast.cmpop,
)  # fmt: skip


@lru_cache(maxsize=8192)
def parse(text: str) -> ast.expr:
    """Raises ValueError for anything outside the language, before any case is known."""
    if len(text) > limits.EXPRESSION_CHARS:
        raise ValueError(f"an expression may have {limits.EXPRESSION_CHARS} characters")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"{text!r} is not an expression: {error}") from None
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX):
            raise ValueError(f"{text!r}: {type(node).__name__} is not allowed in an expression")
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "device":
            raise ValueError(f"{text!r}: only `device` has attributes")
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in FUNCTIONS:
            raise ValueError(
                f"{text!r}: {ast.unparse(node.func)} is none of the functions "
                + ", ".join(FUNCTIONS)
            )
    return tree


class Scope:
    """Evaluates expressions over some names. A `let` is worked out when it is first needed, so
    `when` can guard one that would divide by zero."""

    def __init__(self, names: Mapping[str, object], lets: Mapping[str, object]) -> None:
        self._given = names
        self._lets = lets
        self._values: dict[str, object] = {}
        self._pending: set[str] = set()
        self._tunables: Mapping[str, object] = {}
        self.read_a_tunable = False
        self._evaluator = simpleeval.SimpleEval(_OPERATORS, FUNCTIONS, self._look_up)
        self._evaluator.nodes |= {
            ast.Tuple: self._sequence,
            ast.List: self._sequence,
            ast.Attribute: self._device_attribute,
        }

    def assign(self, tunables: Mapping[str, object]) -> None:
        """Move on to another candidate."""
        self._tunables = tunables
        self.read_a_tunable = False
        self._values.clear()
        self._pending.clear()

    def inner(self, names: Mapping[str, object], lets: Mapping[str, object]) -> "Scope":
        """For one launch of this candidate. Every `let` is worked out anew, and sees `names`."""
        scope = Scope(self._given, {**self._lets, **lets})
        scope.assign({**self._tunables, **names})
        return scope

    def evaluate(self, expression: object, field: str) -> Any:
        if not isinstance(expression, str | list):
            return expression
        try:
            if isinstance(expression, list):
                items = enumerate(expression)
                return _list(self.evaluate(item, f"{field}.{index}") for index, item in items)
            return self._evaluator.eval(expression, parse(expression))
        except BadInput:
            raise
        except (
            simpleeval.InvalidExpression,
            ArithmeticError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            raise BadInput(f"{expression!r}: {error}", field) from None

    def _look_up(self, node: ast.Name) -> object:
        name = node.id
        if name in self._tunables:
            self.read_a_tunable = True
            return self._tunables[name]
        if name in self._values:
            return self._values[name]
        # Inside its own definition, a `let` that hides a name sees the hidden one.
        if name in self._lets and name not in self._pending:
            self._pending.add(name)
            self._values[name] = self.evaluate(self._lets[name], f"let.{name}")
            self._pending.remove(name)
            return self._values[name]
        if name in self._given:
            return self._given[name]
        if name in self._pending:
            raise ValueError(f"{name} is defined in terms of itself")
        known = ", ".join(sorted({*self._given, *self._lets, *self._tunables}))
        raise ValueError(f"{name} is not defined; this case has {known}")

    def _sequence(self, node: ast.Tuple | ast.List) -> tuple[object, ...]:
        return _list(self._evaluator._eval(item) for item in node.elts)

    def _device_attribute(self, node: ast.Attribute) -> object:
        device: Any = self._given["device"]
        if node.attr not in device:
            raise ValueError(f"device has no {node.attr}; it has {', '.join(device)}")
        return device[node.attr]
