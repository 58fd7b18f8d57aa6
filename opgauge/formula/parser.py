"""Reads a reference. Python's parser gives the syntax; nothing is ever executed."""

import ast
import difflib
import inspect
import math
import re
import reprlib
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

from opgauge.base import limits
from opgauge.formula import functions
from opgauge.formula.functions import PRIMITIVES, Value, operand
from opgauge.formula.graph import Graph, Node, Operand, Shape
from opgauge.formula.library import ALIASES, DEFINITIONS

Names = Callable[[str], Value]

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
_DEFINED = {head.partition("(")[0]: head for head in DEFINITIONS}
FUNCTION_NAMES = sorted({*PRIMITIVES, *_DEFINED, *ALIASES, "index"})

# What people bring along when they paste a line of a kernel.
_HABITS = {
    r"^\s*\w+\s*=[^=]": "write only what stands right of the =",
    r"\b\d[\d.]*(e[-+]?\d+)?[fFuU]\b": "a number takes no suffix; write 0.5 for 0.5f",
    r"&&|\|\||!(?!=)": "write and, or, not for && || !",
    r"\?.*:": "write where(c, a, b) for c ? a : b",
    r";\s*$": "drop the semicolon",
}
_C_CASTS = {"float": "f32", "half": "f16", "int": "i32", "uint": "u32"}


class Parser:
    """Turns texts into nodes of one graph. Raises ValueError, with words for the user.

    `tensors` gives each tensor's node when it is first named.
    """

    def __init__(
        self, graph: Graph, shape: Shape, tensors: Mapping[str, Callable[[], Node]]
    ) -> None:
        self._graph = graph
        self._shape = shape
        self._tensors = tensors
        self._depth = 0

    def parse(self, text: str) -> Operand:
        if not text.strip():
            raise ValueError("is empty; write the output's expression, such as x * 0.5 + r")
        if len(text) > limits.EXPRESSION_CHARS:
            raise ValueError(f"a reference may have {limits.EXPRESSION_CHARS} characters")
        try:
            tree = ast.parse(f"(\n{text}\n)" if "\n" in text else text.strip(), mode="eval").body
        except SyntaxError as error:
            raise _not_an_expression(text, error) from None
        except (RecursionError, MemoryError):
            raise _too_deep() from None
        try:
            return operand(self._visit(tree, self._look_up))
        except ZeroDivisionError as error:
            raise ValueError(str(error)) from None

    def _look_up(self, name: str) -> Value:
        if name in self._tensors:
            return self._tensors[name]()
        if name in _CONSTANTS:
            return self._graph.number(_CONSTANTS[name])
        if name in ("true", "false"):
            return self._graph.truth(name == "true")
        if name == "shape":
            return self._shape
        if name in FUNCTION_NAMES:
            raise ValueError(f"{name} is a function; call it, or declare a tensor of that name")
        raise ValueError(f"{name} is not declared in tensors ({', '.join(self._tensors)})")

    def _visit(self, tree: ast.expr, names: Names) -> Value:
        self._depth += 1
        if self._depth > limits.REFERENCE_DEPTH:
            raise _too_deep()
        value = self._value(tree, names)
        self._depth -= 1
        return value

    def _operand(self, tree: ast.expr, names: Names) -> Operand:
        return operand(self._visit(tree, names))

    def _value(self, tree: ast.expr, names: Names) -> Value:
        match tree:
            case ast.Constant(value):
                return self._literal(value)
            case ast.Name(name):
                return names(name)
            case ast.Call(ast.Name(name), positional, keywords):
                named = {k.arg or "**": self._visit(k.value, names) for k in keywords}
                return self._call(name, [self._visit(x, names) for x in positional], named)
            case ast.Call(ast.Attribute(owner, name)) | ast.Attribute(owner, name):
                raise _no_attributes(owner, name)
            case ast.Tuple(items):
                return tuple(_whole(self._visit(item, names)) for item in items)
            case ast.List(items):
                return self._pick(items, self._graph.index((len(items),)), names)
            case ast.Subscript(ast.List(items), position):
                return self._pick(items, self._operand(position, names), names)
            case ast.Subscript(sequence, position):
                sizes = self._visit(sequence, names)
                if not isinstance(sizes, tuple):
                    raise ValueError("a tensor cannot be indexed; declare the part as a tensor")
                return sizes[functions.within(_whole(self._visit(position, names)), len(sizes))]
        return self._operator(tree, names)

    def _operator(self, tree: ast.expr, names: Names) -> Operand:
        graph, read = self._graph, partial(self._operand, names=names)
        match tree:
            case ast.BinOp(left, symbol, right):
                return functions.binary(graph, symbol, read(left), read(right))
            case ast.UnaryOp(ast.UAdd(), x):
                return read(x)
            case ast.UnaryOp(ast.USub(), x):
                return functions.negative(graph, read(x))
            case ast.UnaryOp(ast.Invert(), x):
                bits = read(x)
                return ~bits if isinstance(bits, int) else graph.apply("not", bits)
            case ast.UnaryOp(ast.Not(), x):
                return graph.apply("not", graph.cast(read(x), "bool"))
            case ast.BoolOp(symbol, parts):
                join = partial(graph.apply, "and" if isinstance(symbol, ast.And) else "or")
                return reduce(join, [graph.cast(read(part), "bool") for part in parts])
            case ast.Compare(first, symbols, rest):
                sides = [read(side) for side in (first, *rest)]
                tests = map(partial(functions.compare, graph), symbols, sides, sides[1:])
                return reduce(partial(graph.apply, "and"), tests)
            case ast.IfExp(condition, a, b):
                return graph.where(read(condition), read(a), read(b))
        raise ValueError(f"{ast.unparse(tree)!r} is not allowed in a reference")

    def _literal(self, value: object) -> Value:
        if isinstance(value, bool):
            return self._graph.truth(value)
        if isinstance(value, int):
            return functions.whole_number(value)
        if isinstance(value, float):
            return self._graph.number(value)
        if value is None:
            return None
        raise ValueError(f"{value!r} is not a number")

    def _pick(self, items: list[ast.expr], position: Operand, names: Names) -> Node:
        if not items:
            raise ValueError("a list cannot be empty")
        return functions.pick(self._graph, [self._operand(x, names) for x in items], position)

    def _call(self, name: str, positional: list[Value], named: dict[str, Value]) -> Value:
        name = ALIASES.get(name, name)
        if name in _DEFINED:
            signature, body = _definition(name)
            bound = _bind(name, signature, positional, named)
            arguments = {
                key: self._visit(value, self._look_up) if isinstance(value, ast.expr) else value
                for key, value in bound.arguments.items()
            }
            return self._visit(body, arguments.__getitem__)
        if name == "index":
            function: Callable[..., Value] = self._index
        elif name in PRIMITIVES:
            function = partial(PRIMITIVES[name], self._graph)
        else:
            raise _no_such_function(name)
        _bind(name, inspect.signature(function), positional, named)
        return function(*positional, **named)

    def _index(self, axis: Value = -1) -> Node:
        """Each element's place along an axis of the case's shape."""
        rank, place = len(self._shape), _whole(axis)
        if not -rank <= place < rank:
            raise ValueError(f"axis {place} is out of range for {rank} dimensions")
        return self._graph.index((self._shape[place],) + (1,) * (rank - 1 - place % rank))


@cache
def _definition(name: str) -> tuple[inspect.Signature, ast.expr]:
    head: Any = ast.parse(_DEFINED[name], mode="eval").body
    parameter = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [parameter(argument.id) for argument in head.args]
    parameters += [parameter(keyword.arg, default=keyword.value) for keyword in head.keywords]
    return inspect.Signature(parameters), ast.parse(DEFINITIONS[_DEFINED[name]], mode="eval").body


def _bind(
    name: str, signature: inspect.Signature, positional: list[Value], named: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        bound = signature.bind(*positional, **named)
    except TypeError as error:
        raise ValueError(f"{name}({', '.join(signature.parameters)}): {error}") from None
    bound.apply_defaults()
    return bound


def _whole(value: Value) -> int:
    if not isinstance(value, int):
        raise ValueError("an axis must be a whole number")
    return value


def _not_an_expression(text: str, error: SyntaxError) -> ValueError:
    advice = next((hint for habit, hint in _HABITS.items() if re.search(habit, text)), error.msg)
    return ValueError(f"{reprlib.repr(text)} is not an expression: {advice}")


def _no_such_function(name: str) -> ValueError:
    near = difflib.get_close_matches(name.lower(), FUNCTION_NAMES, n=1, cutoff=0.85)
    guess = _C_CASTS.get(name) or next(iter(near), None)
    hint = f"did you mean {guess}?" if guess else f"there are {', '.join(FUNCTION_NAMES)}"
    return ValueError(f"{name} is not a function; {hint}")


def _too_deep() -> ValueError:
    return ValueError(f"a reference may nest {limits.REFERENCE_DEPTH} levels deep")


def _no_attributes(owner: ast.expr, name: str) -> ValueError:
    prefix = ast.unparse(owner)
    if prefix.partition(".")[0] in ("np", "numpy", "torch", "F", "math", "scipy", "jnp", "tl"):
        advice = f"drop the prefix {prefix}. and write {name}"
    else:
        advice = f"write {name}({prefix})" if name in FUNCTION_NAMES else "use a function"
    return ValueError(
        f"{prefix}.{name} is attribute access, which a reference may not use; {advice}"
    )
