"""The arguments of a kernel that is a Python function."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opgauge.base.errors import BadInput
from opgauge.kernel.expressions import Scope
from opgauge.kernel.functions import Scalar
from opgauge.kernel.manifest import Variant
from opgauge.kernel.plan import Argument, Form
from opgauge.kernel.storage import Buffer
from opgauge.tensor.layout import dense_strides
from opgauge.tensor.spec import TensorSpec


def call_arguments(
    variant: Variant, scope: Scope, specs: Mapping[str, TensorSpec], in_place: Mapping[str, str]
) -> list[Argument]:
    """Those of `args`, then the tunables by name, then the outputs that are left to return."""
    arguments = [
        argument
        for index, item in enumerate(variant.args)
        for argument in _arguments(scope.evaluate(item, f"args.{index}"), item, f"args.{index}")
    ]
    passed = {argument.name for argument in arguments}
    used = re.findall(r"\w+", str([variant.args, *variant.let.values(), *variant.scratch.values()]))
    for name in variant.tune:
        value = _plain(scope.evaluate(name, "tune"))
        arguments.append(replace(value, keyword=name, is_only_keyword=name not in used))
    for name, spec in specs.items():
        if spec.role == "output" and passed.isdisjoint((name, in_place.get(name))):
            arguments.append(Argument("buffer", name=name, is_returned=True))
    homes = set(in_place.values())
    return [
        replace(each, form=_form(specs[each.name], each.name in homes))
        if each.name in specs
        else each
        for each in arguments
    ]


def _arguments(value: object, expression: object, path: str) -> Iterator[Argument]:
    match value:
        case _ if _is_plain(value):
            yield _plain(value)
        case Buffer(name, start=0):
            yield Argument("buffer", name=name)
        case Scalar():
            yield Argument("scalar", type=value.type, data=value.data)
        case tuple():
            for item in value:
                yield from _arguments(item, expression, path)
        case _:
            raise BadInput(
                f"{expression!r} is nothing that a Python function takes: a whole tensor, a "
                "number, text, None, a list, or a typed value such as i32(cols)",
                path,
            )


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _plain(value: object) -> Argument:
    # The type keeps apart two plans that differ only as 1, 1.0 and True do.
    return Argument("plain", type=type(value).__name__, value=value)


def _form(spec: TensorSpec, is_overwritten: bool) -> Form:
    """A view keeps its own shape. A packed tensor, or one of blocks, has that of its memory."""
    shape, strides = spec.stored_shape, dense_strides(spec.stored_shape)
    if spec.layout and spec.layout.padding == "gap":
        shape, strides = spec.shape, spec.layout.strides[:-1]
    dtype = "u8" if spec.block_type else spec.dtype
    return Form(dtype, shape, strides, spec.offset, is_overwritten or spec.role == "output")
