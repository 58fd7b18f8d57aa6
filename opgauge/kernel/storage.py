"""How one variant wants a case's tensors stored: their memory orders, views and shared buffers."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.expressions import Scope
from opgauge.kernel.manifest import Variant
from opgauge.kernel.manifest_parts import MemoryOrder
from opgauge.kernel.plan import Storage
from opgauge.tensor.layout import Layout, Shape, dense_strides
from opgauge.tensor.spec import TensorSpec
from opgauge.tensor.view import View


class Case(Protocol):
    """What a manifest may know of a case."""

    @property
    def views(self) -> Mapping[str, View]: ...

    @property
    def in_place(self) -> Mapping[str, str]: ...

    def names(self) -> Mapping[str, object]: ...

    def generator_names(self) -> Mapping[str, object]: ...

    def tensor_specs(self) -> Mapping[str, TensorSpec]: ...

    def omitted_axes(self, name: str) -> int: ...

    def tensor_names(self) -> Collection[str]: ...


@dataclass(frozen=True)
class Buffer:
    """A tensor or a scratch buffer, as an expression's value."""

    name: str
    stored_by: "VariantStorage | None" = field(default=None, compare=False, repr=False)
    start: int = 0
    """The elements that a pointer has been moved on by."""

    def __add__(self, elements: object) -> "Buffer":
        if self.stored_by is None or not isinstance(elements, int) or elements < 0:
            raise TypeError("a pointer is a tensor plus a whole number of elements")
        return replace(self, start=self.start + elements)

    @property
    def start_bytes(self) -> int:
        if not (self.start and self.stored_by):
            return 0
        spec = self.stored_by.spec(self.name)
        if (nbytes := self.start * spec.numpy_type.itemsize) >= spec.nbytes:
            raise BadInput(f"{self.name} + {self.start} points past the tensor", "args")
        return nbytes

    def fact(self, name: str) -> object:
        if self.stored_by is None:
            raise ValueError(f"{self.name} is no tensor, and has no {name}")
        spec = self.stored_by.spec(self.name)
        strides = dense_strides(spec.shape)
        if layout := spec.layout:
            strides = layout.strides[:-1] if layout.padding == "gap" else layout.strides
        facts = {"shape": spec.shape, "stored_shape": spec.stored_shape, "strides": strides}
        return (facts | {"offset": spec.offset})[name]


class VariantStorage:
    """Nothing is worked out before it is needed, so that `when` can guard a memory order."""

    def __init__(self, variant: Variant, case: Case, names: Mapping[str, object]) -> None:
        self._variant, self._case, self._names = variant, case, names
        self._dense = case.tensor_specs()
        self._specs: dict[str, TensorSpec] = {}
        pairs = {**case.in_place, **variant.in_place}
        self.in_place = {output: home for output, home in pairs.items() if output in self._dense}
        """The input in whose buffer each such output lives."""

    def names(self) -> dict[str, object]:
        """All that the variant's expressions know."""
        tensors = {name: Buffer(name, self) for name in self._dense}
        return {"in_place": tuple(self.in_place), **self._names, **tensors}

    def spec(self, name: str) -> TensorSpec:
        if name not in self._specs:
            layout = self._layout(name)
            if layout and layout.padding != "gap" and name in self._variant.unspecified_padding:
                layout = replace(layout, padding="unspecified")
            self._specs[name] = replace(self._dense[name], layout=layout)
        return self._specs[name]

    @cached_property
    def planned(self) -> Storage:
        """Raises Unsupported if the variant does not take tensors that lie as the case's do."""
        self._require_known_names()
        for output, home in self._case.in_place.items():
            if (self._variant.may_alias | self._variant.in_place).get(output) != home:
                raise Unsupported(f"the kernel does not say that {output} may live in {home}")
        for output, home in self.in_place.items():
            self._require_room(output, home)
        for name, view in self._case.views.items():
            self._require_view(name, view)
        layouts = ((name, self.spec(name).layout) for name in self._dense)
        return Storage(
            tuple((name, own) for name, own in layouts if own and own != self._dense[name].layout),
            tuple(sorted(self.in_place.items())),
        )

    def _layout(self, name: str) -> Layout | None:
        """Tensors in one buffer lie alike, unless they differ in form or each has its own order."""
        dense = self._dense[name]
        for each in self._alike(name):
            for index, order in enumerate(self._variant.orders):
                if each in order.tensors:
                    return self._ordered(name, order, f"orders.{index}")
            if view := self._case.views.get(each):
                return view.layout(dense.shape)
        return dense.layout

    def _sharing(self, name: str) -> list[str]:
        """It, and the other tensor of its buffer."""
        return [name, *(b if a == name else a for a, b in self.in_place.items() if name in (a, b))]

    def _alike(self, name: str) -> list[str]:
        def form(spec: TensorSpec) -> object:
            return spec.shape, spec.numpy_type.itemsize, spec.layout

        present = (each for each in self._sharing(name) if each in self._dense)
        return [each for each in present if form(self._dense[each]) == form(self._dense[name])]

    def _ordered(self, name: str, given: MemoryOrder, path: str) -> Layout:
        scope, spec = Scope(self._names, self._variant.let), self._dense[name]
        if spec.block_type:
            raise Unsupported(f"{name} is {spec.dtype}, whose blocks have an order of their own")

        def number(expression: object) -> int:
            if type(value := scope.evaluate(expression, path)) is not int or value < 1:
                raise BadInput(
                    f"{expression!r} gives {value!r}, not a whole number from 1 up", path
                )
            return value

        shape = tuple(map(number, given.shape)) or self._shape_for(given, name)
        if math.prod(shape) != spec.size:
            raise BadInput(f"gives {shape}, but {name} has {spec.shape}", f"{path}.shape")
        multiples = {axis: number(multiple) for axis, multiple in given.pad.items()}
        try:
            return given.order.layout(shape, number, multiples)
        except BadInput:
            raise
        except ValueError as error:
            raise BadInput(str(error), f"{path}.stored") from None

    def _shape_for(self, given: MemoryOrder, name: str) -> Shape:
        """A case may leave out a tensor's first axes. An order that names them still means them."""
        shape = self._dense[name].shape
        whole = (1,) * self._case.omitted_axes(name) + shape
        return whole if "*" not in given.axes and len(given.order.names) == len(whole) else shape

    def _require_known_names(self) -> None:
        variant, known = self._variant, self._case.tensor_names()
        named = {
            "in_place": [*variant.in_place, *variant.in_place.values()],
            "may_alias": [*variant.may_alias, *variant.may_alias.values()],
            "views": list(variant.views),
            "orders": [name for order in variant.orders for name in order.tensors],
            "unspecified_padding": variant.unspecified_padding,
        }
        for path, names in named.items():
            if unknown := [name for name in names if name not in known]:
                raise BadInput(f"{unknown[0]} is none of the tensors {', '.join(known)}", path)
        roles = {name: spec.role for name, spec in self._dense.items()}
        for path, pairs in (("in_place", variant.in_place), ("may_alias", variant.may_alias)):
            for output, home in pairs.items():
                if roles.get(output) == "input" or roles.get(home) == "output":
                    raise BadInput('names an output and then its input, as in { y = "x" }', path)

    def _require_room(self, output: str, home: str) -> None:
        if home not in self._dense:
            raise Unsupported(f"{output} is to live in {home}, which this case lacks")
        if len(self._sharing(home)) > 2:
            raise Unsupported(f"two outputs are to live in {home}")
        inner, outer = self.spec(output), self.spec(home)
        if inner.nbytes > outer.nbytes:
            raise Unsupported(
                f"{output} is to live in {home}, but needs {inner.nbytes:,} bytes where that has "
                f"{outer.nbytes:,}"
            )
        if self._case.views.keys() & {output, home} and inner.layout != outer.layout:
            raise Unsupported(f"{output} is to live in {home}, so it must be the same view")

    def _require_view(self, name: str, view: View) -> None:
        rules = [rule for each in self._sharing(name) if (rule := self._variant.views.get(each))]
        layout = self.spec(name).layout
        if not rules or not layout or layout.padding != "gap":
            raise Unsupported(f"the kernel takes no view of {name}")
        if not all(rule.allows(view) for rule in rules):
            raise Unsupported(f"the kernel's `views` do not allow this view of {name}")
