"""An op at one shape and one set of fields: its sizes, its tensors and its formulas."""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.formula.evaluate import require_bounded_cost
from opgauge.formula.flops import count_flops, factor_type
from opgauge.formula.formulas import Declared, Formulas
from opgauge.formula.graph import Shape
from opgauge.kernel.expressions import Scope, parse
from opgauge.ops.data import Data
from opgauge.ops.op_file import OpFile, Tensor, read_op
from opgauge.tensor.layout import ORDERS
from opgauge.tensor.quantized import BLOCK, BLOCK_TYPES
from opgauge.tensor.spec import TensorSpec

Pairs = tuple[tuple[str, Any], ...]

_AS_THE_CASE = Tensor()


class Computation:
    """Raises BadInput where the case does not fit the op. `stated` are outputs that have values
    in place of a formula."""

    def __init__(
        self, op: OpFile, shape: Shape, fields: Mapping[str, Any], stated: tuple[str, ...]
    ) -> None:
        self._op, self._shape, self._fields = op, shape, fields
        self._dtypes, self._scope = dict(fields["dtypes"]), scope_of(op, shape, fields)
        for index, rule in enumerate(op.require):
            if not self._scope.evaluate(rule.that, f"require.{index}"):
                message = rule.message or f"{op.name} requires {rule.that}"
                raise BadInput(re.sub(r"\{(.+?)\}", self._fill_in, message), rule.field)
        named = (*(axis for axis in op.axes if axis not in op.sizes), *op.sizes)
        self.sizes = {name: self._scope.evaluate(name, f"sizes.{name}") for name in named}
        self.sizes |= {name: self._number(name) for name, x in op.fields.items() if x.type}
        self._view = self._whole_numbers(tuple(op.axes), "axes") if op.axes else shape

        written = [*stated, *op.reference]
        names = [*(name for name in op.tensors if name not in written), *written]
        declared = {name: op.tensors.get(name, _AS_THE_CASE) for name in names}
        self.tensor_names = list(declared)
        """Also of those that this case lacks."""
        if unknown := self._dtypes.keys() - declared.keys():
            raise BadInput(f"{min(unknown)} is none of {', '.join(declared)}", "dtypes")
        self._tensors = {
            name: x
            for name, x in declared.items()
            if self._scope.evaluate(x.when, f"tensors.{name}.when")
        }
        if not self._tensors.keys() & written:
            raise BadInput('must name each output, as in y = "x * 2"', "reference")
        self._seen = {name: self._as_formulas_see(name, x) for name, x in self._tensors.items()}
        self.specs = {name: self._spec(name, name in written) for name in self._tensors}
        self._tops = {n: self._top(n, x.max) for n, x in self._tensors.items() if x.max is not None}

    @cached_property
    def formulas(self) -> Formulas:
        names = {name: self._fields[name] for name in self._op.fields} | self.sizes
        return Formulas(self._view, self._seen, names, self._op.let, fills_shape=not self._op.axes)

    @cached_property
    def views(self) -> dict[str, Shape]:
        """The tensors' shapes as the formulas see them."""
        views = {name: x.shape for name, x in self._seen.items() if x.shape}
        return views | {formula.name: formula.frame for formula in self.formulas.outputs}

    @cached_property
    def data(self) -> Data:
        own = {name: x.data for name, x in self._tensors.items() if x.data}
        along = {name: x.along for name, x in self._tensors.items() if x.along is not None}
        is_named, recipes = bool(self._op.axes), self._op.patterns
        return Data(
            self.formulas, self.specs, self.views, own, is_named, recipes, along, self._tops
        )

    @cached_property
    def flops(self) -> int:
        """The size `_flop_share` says how much of the formulas' work a kernel cannot skip."""
        share = self.sizes.get("_flop_share", 1)
        whole = count_flops(formula.node for formula in self.formulas.outputs)
        return round(whole * share) if isinstance(share, int | float) and 0 <= share < 1 else whole

    def factor_type(self, arithmetic: str) -> str:
        dtypes = {name: spec.dtype for name, spec in self.specs.items()}
        return factor_type((formula.node for formula in self.formulas.outputs), dtypes, arithmetic)

    @property
    def nbytes(self) -> int:
        """What a run reads and writes, however a kernel stores it."""
        return sum(spec.nbytes for spec in self.specs.values())

    def dtype_of(self, tensor: str) -> str:
        """Also of a tensor that this case lacks."""
        declared = self._op.tensors.get(tensor, _AS_THE_CASE).dtype or self._fields["dtype"]
        return self.specs[tensor].dtype if tensor in self.specs else str(declared)

    def omitted_axes(self, tensor: str) -> int:
        """How many leading axes the tensor has in other cases, as a batch, and lacks in this."""
        own, axes = self.specs[tensor].shape, self._op.axes
        if isinstance(given := self._tensors[tensor].shape, str) and given != "shape":
            shapes = self._shapes_ending_in(own, parse(given))
            return max((len(shape) - len(own) for shape in shapes), default=0)
        if len(self._shape) != len(axes) - 1 or axes[0][0] == "_" or axes[0] in self._op.sizes:
            return 0
        return int((self._seen[tensor].shape or self.views[tensor]) == (1, *own))

    def _shapes_ending_in(self, end: Shape, choice: ast.expr) -> Iterator[Shape]:
        """Of all that an expression chooses from."""
        if isinstance(choice, ast.IfExp):
            yield from self._shapes_ending_in(end, choice.body)
            yield from self._shapes_ending_in(end, choice.orelse)
            return
        with suppress(BadInput):
            if (shape := self._whole_numbers(ast.unparse(choice), "shape"))[-len(end) :] == end:
                yield shape

    def require_every_axis(self) -> None:
        """Only a tensor's own shape may leave out a first size of 1. Any other that is too short
        was most likely meant for other axes."""
        axes = self._op.axes
        if len(self._shape) >= len(axes) or self._op.sizes.keys() >= set(axes):
            return
        inputs = (x for name, x in self._tensors.items() if self.specs[name].role == "input")
        if all(x.shape not in (None, "shape", tuple(axes)) for x in inputs):
            raise _too_few_sizes(self._op)

    def require_bounded_cost(self) -> None:
        require_bounded_cost(self.formulas.outputs, sum(x.size for x in self.specs.values()))

    def _fill_in(self, braces: re.Match[str]) -> str:
        return str(self._scope.evaluate(braces[1], "require.message"))[:100]

    def _number(self, field: str) -> float:
        """Of a field whose default is an expression."""
        path, wanted = f"fields.{field}.default", self._op.fields[field].type
        value = self._scope.evaluate(field, path)
        if not isinstance(value, int if wanted == "int" else int | float):
            raise BadInput(f"gives {value!r:.60}, which is no {wanted}", path)
        return value if wanted == "int" else float(value)

    def _top(self, name: str, given: int | str) -> int:
        field, spec = f"tensors.{name}.max", self.specs[name]
        top = self._scope.evaluate(given, field)
        if type(top) is not int or not (spec.is_float or 0 <= top <= spec.value_type.range[1]):
            raise BadInput(f"gives {top!r:.60}, not a whole number that {spec.dtype} holds", field)
        return top

    def _whole_numbers(self, sizes: tuple[int | str, ...] | str, field: str) -> Shape:
        if isinstance(sizes, str):
            found = self._scope.evaluate(sizes, field)
        else:
            found = tuple(self._scope.evaluate(size, field) for size in sizes)
        if not isinstance(found, tuple) or not all(type(n) is int and n > 0 for n in found):
            raise BadInput(f"gives {found}, not a list of whole numbers from 1 up", field)
        return found

    def _as_formulas_see(self, name: str, x: Tensor) -> Declared:
        text, shape = self._op.reference.get(name), None
        if x.shape is not None:
            shape = self._whole_numbers(x.shape, f"tensors.{name}.shape")
        if x.shape == "shape" or (shape is None and text is None):
            shape = self._view
        dtype = self._dtypes.get(name, x.dtype)
        dtype = "f32" if dtype in BLOCK_TYPES else dtype
        may_be_integer = bool(self._op.axes) and dtype is None and shape is None
        return Declared(dtype or self._fields["dtype"], shape, text, may_be_integer)

    def _spec(self, name: str, is_output: bool) -> TensorSpec:
        x, seen = self._tensors[name], self._seen[name]
        shape, dtype = seen.shape, seen.dtype
        if shape is None:
            shape, dtype = next((f.shape, f.dtype) for f in self.formulas.outputs if f.name == name)
        # What was folded for the formulas is whole again for users and kernels.
        if x.shape in (None, "shape") and shape == self._view:
            if math.prod(shape) != math.prod(self._shape):
                raise BadInput(f"the axes {shape} do not hold the case's shape", f"tensors.{name}")
            shape = self._shape
        elif isinstance(x.shape, tuple) and x.shape[0] in self._op.axes[:1] - self._op.sizes.keys():
            shape = self._shape[: len(self._shape) - len(self._op.axes) + 1] + shape[1:] or (1,)

        layout = self._fields.get(x.layout or "", x.layout or "plain")
        if layout not in ORDERS:
            raise BadInput(f"{layout!r} is none of {', '.join(ORDERS)}", f"tensors.{name}.layout")
        if layout != "plain" and len(shape) < 2:
            raise BadInput(f"{layout} needs a shape of two or more dimensions", "layout")
        if (size := math.prod(shape)) > limits.TENSOR_ELEMENTS:
            raise BadInput(
                f"{name} has {size} elements; the limit is {limits.TENSOR_ELEMENTS}", "shape"
            )
        if (named := self._dtypes.get(name, x.dtype)) in BLOCK_TYPES:
            self._require_blocks(name, named, shape, may_be=layout == "plain" and not is_output)
            dtype = named
        stored = order.layout(shape) if (order := ORDERS[layout]) else None
        return TensorSpec(shape, dtype, "output" if is_output else "input", stored)

    def _require_blocks(self, name: str, dtype: str, shape: Shape, may_be: bool) -> None:
        x = self._tensors[name]
        rule = x.dtype in BLOCK_TYPES or x.quantizable
        if not (may_be and self._scope.evaluate(rule, f"tensors.{name}.quantizable")):
            unless = f" unless {rule} holds" if isinstance(rule, str) else ""
            raise BadInput(f"{name} cannot be {dtype}{unless}", "dtypes")
        if shape[-1] % BLOCK:
            raise BadInput(
                f"{dtype} needs rows that are a multiple of {BLOCK}; {name}'s are {shape[-1]}",
                "shape",
            )


def axis_sizes(op: OpFile, shape: Shape) -> dict[str, Any]:
    """The shape, and the axes that it gives."""
    if op.sizes.keys() >= set(op.axes):
        return {"shape": shape}
    leading = len(shape) - len(op.axes) + 1
    if leading < 0:
        raise _too_few_sizes(op)
    sizes = (math.prod(shape[:leading]), *shape[leading:])
    return dict(zip(op.axes, sizes, strict=True), shape=shape)


def _too_few_sizes(op: OpFile) -> BadInput:
    return BadInput(f"{op.name} needs a size for each of {', '.join(op.axes)}", "shape")


def scope_of(op: OpFile, shape: Shape, fields: Mapping[str, Any]) -> Scope:
    """What the op file's expressions see."""
    derived = {name: x for name, x in op.derived.items() if fields.get(name) is None}
    return Scope({**fields, **axis_sizes(op, shape)}, derived)


@lru_cache(4096)
def computation_of(
    op_text: str, shape: Shape, fields: Pairs, stated: tuple[str, ...]
) -> Computation:
    return Computation(read_op(op_text), shape, dict(fields), stated)
