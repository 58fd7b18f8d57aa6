"""Reads a reference. Python's parser gives the syntax; nothing is ever executed."""

import ast
import difflib
import inspect
import math
import operator
import re
import reprlib
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple

from opgauge.base import limits
from opgauge.formula import functions, moves
from opgauge.formula.functions import PRIMITIVES
from opgauge.formula.graph import Graph, Node, Operand, Shape
from opgauge.formula.library import ALIASES, DEFINITIONS
from opgauge.formula.moves import Value, operand, whole

Names = Callable[[str], Value]

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
_DEFINED = {head.partition("(")[0]: head for head in DEFINITIONS}
FUNCTION_NAMES = sorted({*PRIMITIVES, *_DEFINED, *ALIASES, "index"})

# What people bring along when they paste a line of a kernel.
_ADVICE = {
    r"^\s*\w+\s*=[^=]": "write only what stands right of the =",
    r"\b\d[\d.]*(e[-+]?\d+)?[fFuU]\b": "a number takes no suffix; write 0.5 for 0.5f",
    r"&&|\|\||!(?!=)": "write and, or, not for && || !",
    r"\?.*:": "write where(c, a, b) for c ? a : b",
    r";\s*$": "drop the semicolon",
}
_ELSEWHERE = {
    "float": "f32",
    "half": "f16",
    "int": "i32",
    "uint": "u32",
    **dict.fromkeys(("unsqueeze", "expand_dims"), "x[:, None]"),
    "tril": "where(index(-1) <= index(-2), x, 0)",
    "flip": "x[:, ::-1]",
    "sort": "topk",
    "argsort": "argtopk",
}
"""What takes the place of a function that C, NumPy or PyTorch has."""
_KEYWORDS: dict[str | None, str] = {"dim": "axis", "keepdim": "keepdims"}

_ON_FIELDS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# A list among their arguments is a list of tensors or of sizes, and no row of constants.
_TAKE_LISTS = ("concatenate", "stack", "reshape", "transpose", "pad")


class Use(NamedTuple):
    """A function that a reference calls by name, and what it is applied to."""

    function: str
    operand: Node
    axis: Value


class Parser:
    """Turns texts into nodes of one graph. Raises ValueError, with words for the user.

    `known` gives the value of each tensor, field and size when it is first named.
    """

    def __init__(
        self, graph: Graph, shape: Shape, known: Mapping[str, Callable[[], Value | float]]
    ) -> None:
        self.uses: list[Use] = []
        self._graph = graph
        self._shape = shape
        self._known = known
        self._depth = 0

    def parse(self, text: str) -> Operand:
        if not text.strip():
            raise ValueError("is empty; write the output's expression, such as x * 0.5 + r")
        if len(text) > limits.EXPRESSION_CHARS:
            raise ValueError(f"a reference may have {limits.EXPRESSION_CHARS} characters")
        try:
            tree = _syntax(text)
        except SyntaxError as error:
            raise _not_an_expression(text, error) from None
        except (RecursionError, MemoryError):
            raise _too_deep() from None
        try:
            return self._operand(tree, self._look_up)
        except ZeroDivisionError as error:
            raise ValueError(str(error)) from None

    def value_of(self, given: Value | float) -> Value:
        """A field's or a parameter's value, as an expression would give it."""
        return self._graph.number(given) if isinstance(given, float) else given

    def _look_up(self, name: str) -> Value:
        if name in self._known:
            return self.value_of(self._known[name]())
        if name in _CONSTANTS:
            return self._graph.number(_CONSTANTS[name])
        if name in ("true", "false"):
            return name == "true"
        if name == "shape":
            return self._shape
        if name in FUNCTION_NAMES:
            raise ValueError(f"{name} is a function; call it, or declare a tensor of that name")
        raise ValueError(f"{name} is not declared; there are {', '.join(self._known)}")

    def _visit(self, tree: ast.expr, names: Names) -> Value:
        self._depth += 1
        if self._depth > limits.REFERENCE_DEPTH:
            raise _too_deep()
        value = self._value(tree, names)
        self._depth -= 1
        return value

    def _operand(self, tree: ast.expr, names: Names) -> Operand:
        return self._as_operand(self._visit(tree, names))

    def _as_operand(self, value: Value) -> Operand:
        return self._graph.truth(value) if isinstance(value, bool) else operand(value)

    def _value(self, tree: ast.expr, names: Names) -> Value:
        match tree:
            case ast.Constant(value):
                return self._literal(value)
            case ast.Name(name):
                return names(name)
            case ast.Call(ast.Name(name), positional, keywords):
                return self._call(ALIASES.get(name, name), positional, keywords, names)
            case ast.Attribute(owner, "T"):
                return moves.swapaxes(self._graph, self._visit(owner, names), -1, -2)
            case ast.Call(ast.Attribute(owner, name)) | ast.Attribute(owner, name):
                raise _no_attributes(owner, name)
            case ast.Tuple(items):
                return tuple(self._visit(item, names) for item in items)
            case ast.List(items):
                return self._pick(items, self._graph.index((len(items),)), names)
            case ast.Slice(start, stop, step):
                return slice(*(x and whole(self._visit(x, names)) for x in (start, stop, step)))
            case ast.Subscript(ast.List(items), position):
                return self._pick(items, self._operand(position, names), names)
            case ast.Subscript(x, position):
                return moves.subscript(
                    self._graph, self._visit(x, names), self._visit(position, names)
                )
        return self._choice(tree, names)

    def _choice(self, tree: ast.expr, names: Names) -> Value:
        """What fields and sizes alone decide is decided here, so that the branch which is not
        taken may name a tensor that the case lacks."""
        graph, visit = self._graph, partial(self._visit, names=names)

        def truth(value: Value) -> Node:
            return graph.cast(operand(value), "bool")

        match tree:
            case ast.UnaryOp(ast.Not(), x):
                value = visit(x)
                return not value if isinstance(value, int) else graph.apply("not", truth(value))
            case ast.BoolOp(symbol, parts):
                values, is_and = [visit(part) for part in parts], isinstance(symbol, ast.And)
                if all(isinstance(value, int) for value in values):
                    return all(values) if is_and else any(values)
                return reduce(partial(graph.apply, "and" if is_and else "or"), map(truth, values))
            case ast.Compare(first, symbols, rest):
                sides = [visit(side) for side in (first, *rest)]
                tests = list(map(self._compare, symbols, sides, sides[1:]))
                if all(isinstance(test, bool) for test in tests):
                    return all(tests)
                return reduce(partial(graph.apply, "and"), map(truth, tests))
            case ast.IfExp(condition, a, b):
                if isinstance(value := visit(condition), int):
                    return visit(a if value else b)
                return graph.where(operand(value), self._operand(a, names), self._operand(b, names))
        return self._operator(tree, names)

    def _compare(self, symbol: ast.cmpop, a: Value, b: Value) -> Value:
        if type(symbol) in _ON_FIELDS and any(
            isinstance(a, t) and isinstance(b, t) for t in (int, str)
        ):
            return _ON_FIELDS[type(symbol)](a, b)
        return functions.compare(self._graph, symbol, self._as_operand(a), self._as_operand(b))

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
        raise ValueError(f"{ast.unparse(tree)!r} is not allowed in a reference")

    def _literal(self, value: object) -> Value:
        if isinstance(value, int):
            return functions.whole_number(value)
        if isinstance(value, float):
            return self._graph.number(value)
        if value is None or value is ... or isinstance(value, str):
            return value
        raise ValueError(f"{value!r} is not a number")

    def _pick(self, items: list[ast.expr], position: Operand, names: Names) -> Node:
        if not items:
            raise ValueError("a list cannot be empty")
        return functions.pick(self._graph, [self._operand(x, names) for x in items], position)

    def _call(
        self, name: str, positional: list[ast.expr], keywords: list[ast.keyword], names: Names
    ) -> Value:
        visit = partial(self._visit, names=names)

        def argument(tree: ast.expr) -> Value:
            if name in _TAKE_LISTS and isinstance(tree, ast.List):
                return tuple(map(argument if name == "pad" else visit, tree.elts))
            return visit(tree)

        if name not in FUNCTION_NAMES:
            raise _no_such_function(name)
        signature = _signature(name)
        try:
            named = {_KEYWORDS.get(k.arg, k.arg or "**"): argument(k.value) for k in keywords}
            bound = signature.bind(*map(argument, positional), **named)
        except TypeError as error:
            raise ValueError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        bound.apply_defaults()
        arguments = bound.arguments
        if names == self._look_up and isinstance(arguments.get("x"), Node):
            self.uses.append(Use(name, arguments["x"], arguments.get("axis", -1)))
        if name in _DEFINED:
            return self._visit(
                _syntax(DEFINITIONS[_DEFINED[name]]), lambda key: self.value_of(arguments[key])
            )
        if name == "index":
            return self._index(arguments["axis"])
        return PRIMITIVES[name](self._graph, *bound.args, **bound.kwargs)

    def _index(self, axis: Value) -> Node:
        """Each element's place along an axis of the case's shape."""
        rank, place = len(self._shape), whole(axis)
        if not -rank <= place < rank:
            raise ValueError(f"axis {place} is out of range for {rank} dimensions")
        return self._graph.index((self._shape[place],) + (1,) * (rank - 1 - place % rank))


@cache
def _signature(name: str) -> inspect.Signature:
    if name in PRIMITIVES:
        return inspect.signature(partial(PRIMITIVES[name], None))
    head: Any = ast.parse(_DEFINED.get(name, "index(axis=-1)"), mode="eval").body
    parameter = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [parameter(argument.id) for argument in head.args]
    parameters += [parameter(k.arg, default=ast.literal_eval(k.value)) for k in head.keywords]
    return inspect.Signature(parameters)


@lru_cache(1024)
def _syntax(text: str) -> ast.expr:
    return ast.parse(f"(\n{text}\n)" if "\n" in text else text.strip(), mode="eval").body


def _not_an_expression(text: str, error: SyntaxError) -> ValueError:
    advice = next((hint for form, hint in _ADVICE.items() if re.search(form, text)), error.msg)
    return ValueError(f"{reprlib.repr(text)} is not an expression: {advice}")


def _no_such_function(name: str) -> ValueError:
    near = difflib.get_close_matches(name.lower(), FUNCTION_NAMES, n=1, cutoff=0.85)
    guess = _ELSEWHERE.get(name) or next(iter(near), None)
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
