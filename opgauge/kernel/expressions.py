"""The bounded expressions of a manifest. Each is parsed once, and becomes a tree of small
functions; Python never executes a user's text."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.kernel.functions import FUNCTIONS, bounded, spliced

Evaluator = Callable[["Scope"], Any]

# `int | float` would be built anew at each use, and planning makes thousands of them for a case.
_NUMBER = (int, float)
_COMPUTED = (str, list)


def _multiply(left: Any, right: Any) -> Any:
    if not (isinstance(left, _NUMBER) and isinstance(right, _NUMBER)):
        raise TypeError("only numbers can be multiplied")
    return bounded(left * right)


def _add(left: Any, right: Any) -> Any:
    return bounded(left + right)


def _remainder(left: Any, right: Any) -> Any:
    if not isinstance(left, _NUMBER):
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


def _tensor_fact(name: str, tensor: Any) -> object:
    if not hasattr(tensor, "fact"):
        raise TypeError(f"only a tensor has {name}")
    return tensor.fact(name)


def _refuse(*values: object) -> None:
    raise TypeError("@ is no operator here")


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: _add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.MatMult: _refuse,
    ast.LShift: lambda value, places: _multiply(value, _power(2, places)),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}

_TENSOR_FACTS = ("offset", "strides", "shape", "stored_shape")
_SYNTAX = (
    ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List,
    ast.Call, ast.IfExp, ast.BoolOp, ast.boolop, ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop,
    ast.Compare, ast.cmpop,
)  # fmt: skip


def _remembered(make: Callable[[str], Any]) -> Callable[[str], Any]:
    """A long expression's tree is large, so few of those are kept."""
    short, long = lru_cache(4096)(make), lru_cache(64)(make)
    return lambda text: short(text) if len(text) <= 200 else long(text)


@_remembered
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
        is_of_device = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "device"
        if isinstance(node, ast.Attribute) and not is_of_device and node.attr not in _TENSOR_FACTS:
            raise ValueError(
                f"{text!r}: only `device` has attributes, and a tensor " + ", ".join(_TENSOR_FACTS)
            )
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in FUNCTIONS:
            raise ValueError(
                f"{text!r}: {ast.unparse(node.func)} is none of the functions "
                + ", ".join(FUNCTIONS)
            )
    return tree


@_remembered
def _evaluator(text: str) -> Evaluator:
    return _build(parse(text))


def _build(node: ast.expr | None) -> Evaluator:
    match node:
        case None:
            return lambda scope: None
        case ast.Constant(value):
            return lambda scope: value
        case ast.Name(name):
            return lambda scope: scope.look_up(name)
        case ast.Attribute(ast.Name("device"), name):
            return lambda scope: scope.device_fact(name)
        case ast.Attribute(tensor, name):
            return _applied(partial(_tensor_fact, name), tensor)
        case ast.BinOp(left, op, right):
            return _applied(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(op, operand):
            return _applied(_OPERATORS[type(op)], operand)
        case ast.Call(ast.Name(name), operands):
            return _applied(FUNCTIONS[name], *operands)
        case ast.Subscript(items, index):
            return _applied(operator.getitem, items, index)
        case ast.Slice(lower, upper, step):
            return _applied(slice, lower, upper, step)
        case ast.Tuple(operands) | ast.List(operands):
            return _applied(lambda *values: _list(values), *operands)
    return _build_lazy(node)


def _applied(function: Callable[..., Any], *operands: ast.expr | None) -> Evaluator:
    parts = [_build(operand) for operand in operands]
    match parts, operands:
        case [only], _:
            return lambda scope: function(only(scope))
        case [left, _], [_, ast.Constant(value)]:
            return lambda scope: function(left(scope), value)
        case [left, right], _:
            return lambda scope: function(left(scope), right(scope))
    return lambda scope: function(*[part(scope) for part in parts])


def _build_lazy(node: ast.expr) -> Evaluator:
    """The forms that work out only what they need."""
    if isinstance(node, ast.IfExp):
        test, chosen, other = _build(node.test), _build(node.body), _build(node.orelse)
        return lambda scope: chosen(scope) if test(scope) else other(scope)
    if isinstance(node, ast.BoolOp):
        return partial(_first_that_is, isinstance(node.op, ast.Or), list(map(_build, node.values)))
    assert isinstance(node, ast.Compare)
    if len(node.ops) == 1:
        return _applied(_OPERATORS[type(node.ops[0])], node.left, *node.comparators)
    pairs = zip(node.ops, node.comparators, strict=True)
    return partial(
        _compare, _build(node.left), [(_OPERATORS[type(op)], _build(x)) for op, x in pairs]
    )


def _first_that_is(truth: bool, parts: list[Evaluator], scope: "Scope") -> Any:
    for part in parts:
        if bool(value := part(scope)) is truth:
            break
    return value


def _compare(
    first: Evaluator, links: list[tuple[Callable[..., Any], Evaluator]], scope: "Scope"
) -> bool:
    left = first(scope)
    for holds, following in links:
        right = following(scope)
        if not holds(left, right):
            return False
        left = right
    return True


class Scope:
    """Evaluates expressions over some names. A `let` is worked out when it is first needed, so
    `when` can guard one that would divide by zero."""

    def __init__(self, names: Mapping[str, object], lets: Mapping[str, object]) -> None:
        self._given = names
        self._lets = lets
        self._values: dict[str, object] = {}
        self._lasting: dict[str, object] = {}
        """The lets that no tunable went into, which are the same for every candidate."""
        self._pending: set[str] = set()
        self._tunables: Mapping[str, object] = {}
        self.read_a_tunable = False

    def assign(self, tunables: Mapping[str, object]) -> None:
        """Move on to another candidate."""
        self._tunables = tunables
        self.read_a_tunable = False
        self._values = self._lasting.copy()
        self._pending.clear()

    def inner(self, names: Mapping[str, object], lets: Mapping[str, object]) -> "Scope":
        """For one launch of this candidate. Every `let` is worked out anew, and sees `names`."""
        scope = Scope(self._given, {**self._lets, **lets})
        scope.assign({**self._tunables, **names})
        return scope

    def evaluate(self, expression: object, field: str) -> Any:
        if not isinstance(expression, _COMPUTED):
            return expression
        try:
            if isinstance(expression, list):
                items = enumerate(expression)
                return _list(self.evaluate(item, f"{field}.{index}") for index, item in items)
            return _evaluator(expression)(self)
        except BadInput:
            raise
        except (
            ArithmeticError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            raise BadInput(f"{expression!r}: {error}", field) from None

    def look_up(self, name: str) -> object:
        if name in self._tunables:
            self.read_a_tunable = True
            return self._tunables[name]
        if name in self._values:
            self.read_a_tunable |= name not in self._lasting
            return self._values[name]
        # Inside its own definition, a `let` that hides a name sees the hidden one.
        if name in self._lets and name not in self._pending:
            return self._work_out(name)
        if name in self._given:
            return self._given[name]
        if name in self._pending:
            raise ValueError(f"{name} is defined in terms of itself")
        known = ", ".join(sorted({*self._given, *self._lets, *self._tunables}))
        raise ValueError(f"{name} is not defined; this case has {known}")

    def _work_out(self, let: str) -> object:
        had_read, self.read_a_tunable = self.read_a_tunable, False
        self._pending.add(let)
        value = self._values[let] = self.evaluate(self._lets[let], f"let.{let}")
        self._pending.remove(let)
        if not self.read_a_tunable:
            self._lasting[let] = value
        self.read_a_tunable |= had_read
        return value

    def device_fact(self, name: str) -> object:
        device: Any = self._given["device"]
        if name not in device:
            raise ValueError(f"device has no {name}; it has {', '.join(device)}")
        return device[name]
