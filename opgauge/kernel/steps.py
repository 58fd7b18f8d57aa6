"""What a variant's launches come to, for one case and one choice of its tunables."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.device_limits import Limits
from opgauge.kernel.expressions import Scope
from opgauge.kernel.functions import Constant, LocalMemory, Null, Scalar, spliced
from opgauge.kernel.image import Sampler
from opgauge.kernel.image_planning import as_image
from opgauge.kernel.manifest import Launch, Manifest, Variant
from opgauge.kernel.manifest_parts import Binding, Expression
from opgauge.kernel.plan import (
    Argument,
    Extent,
    Grid,
    Program,
    Scratch,
    SpecValue,
)
from opgauge.kernel.python_call import call_arguments
from opgauge.kernel.source_tree import source_tree as source_tree
from opgauge.kernel.storage import Buffer
from opgauge.tensor.spec import TensorSpec

_MOST_STEPS = 256


@dataclass(frozen=True)
class Steps:
    """`specs` are the tensors as the variant stores them."""

    manifest: Manifest
    variant: Variant
    specs: Mapping[str, TensorSpec]
    in_place: Mapping[str, str]
    limits: Limits
    inline_names: Mapping[str | bytes, str]
    mind_the_time: Callable[[], None]

    def launches(self, scope: Scope) -> Iterator[tuple[str, Launch, Scope]]:
        """Each dispatch that takes place, with the scope of its expressions."""
        total = 0
        for index, launch in enumerate(self.variant.launch):
            path = f"launch.{index}"
            outer = scope.inner({}, launch.let) if launch.let else scope
            counts = [
                _whole(outer, count, f"{path}.repeat.{name}", least=0)
                for name, count in launch.repeat.items()
            ]
            if 0 in counts:
                continue
            if (total := total + math.prod(counts)) > _MOST_STEPS:
                raise Unsupported(f"{total} launches are past the limit of {_MOST_STEPS} a run")
            for turn in itertools.product(*map(range, counts)):
                self.mind_the_time()
                indices = dict(zip(launch.repeat, turn, strict=True))
                own = outer.inner(indices, {}) if indices else outer
                if own.evaluate(launch.when, f"{path}.when"):
                    yield path, launch, own

    def scratch(self, scope: Scope, arguments: Iterable[Argument]) -> tuple[Scratch, ...]:
        """Only the buffers that some launch is given."""
        used = {argument.name for argument in arguments} if self.variant.scratch else set()
        sizes = []
        for name, expression in self.variant.scratch.items():
            if name in self.specs:
                raise BadInput("the case has a tensor of that name", f"scratch.{name}")
            if name not in used:
                continue
            nbytes = _whole(scope, expression, f"scratch.{name}", least=0)
            if nbytes > self.limits.max_buffer:
                raise Unsupported(f"scratch {name} of {nbytes} bytes is past the device's limit")
            sizes.append(Scratch(name, max(nbytes, 4), name in self.variant.zeroed))
        return tuple(sizes)

    def grid(self, launch: Launch, scope: Scope, path: str) -> Grid:
        sizes = launch.groups or launch.global_size or []
        grid = Grid(
            _extent(scope, sizes, f"{path}.{'groups' if launch.groups else 'global'}"),
            "groups" if launch.groups else "threads",
            _extent(scope, launch.local, f"{path}.local") if launch.local else None,
            max(len(sizes), len(launch.local or ())),
        )
        if not launch.fold or grid.local is None:
            return grid
        groups = grid.groups(grid.local)[0]
        rows = -(-groups // self.limits.most_groups(0, grid.local[0]))
        return Grid((-(-groups // rows), rows, 1), "groups", grid.local, max(grid.dimensions, 2))

    def program(self, launch: Launch, scope: Scope) -> Program:
        if self.variant.python:
            return Program(
                str(launch.source),
                launch.entry,
                python=self.variant.arrays
                or ("cupy" if self.manifest.backend == "hip" else "pyopencl"),
                include=tuple(self.manifest.include),
            )
        defines = []
        for name, expression in launch.defines.items():
            value = scope.evaluate(expression, f"defines.{name}")
            if value is not False and value is not None:
                defines.append((name, _define_text(value, f"defines.{name}")))
        is_only_shader = len({each.program for each in self.variant.launch}) == 1
        spec = tuple(
            SpecValue(
                key, value, required=is_only_shader or self.variant.spec.get(key) != expression
            )
            for key, expression in sorted(launch.spec.items())
            if (value := _number(scope, expression, f"spec.{key}")) is not None
        )
        return Program(
            self._file(launch.program or ""),
            launch.entry,
            tuple(defines),
            tuple(launch.flags),
            preamble=launch.preamble and self._file(launch.preamble),
            target=launch.target,
            spec=spec,
            robust=bool(launch.robust),
        )

    def _file(self, program: str | bytes) -> str:
        return self.inline_names.get(program) or str(program)

    def arguments(self, launch: Launch, scope: Scope, path: str) -> tuple[Argument, ...]:
        if self.variant.python:
            called = call_arguments(
                self.variant, scope, self.specs, {**self.in_place, **self.variant.in_place}
            )
            if self.manifest.backend == "hip":
                return tuple(called)
            # A pyopencl buffer has no shape or type, so a function cannot return one either.
            return tuple(replace(x, form=None) for x in called if not x.is_returned)
        arguments = []
        for index, item in enumerate(launch.args):
            place = f"{path}.args.{index}"
            if not isinstance(item, Binding):
                values = spliced([scope.evaluate(item, place)])
                arguments += [_argument(v, item, place) for v in values if v is not None]
            elif item.tensor is None or item.tensor in {*self.specs, *self.variant.scratch}:
                arguments.append(item.argument())
            else:
                known = ", ".join([*self.specs, *self.variant.scratch])
                raise BadInput(f"{item.tensor} is none of {known}", f"{place}.tensor")
        if self.manifest.backend != "hip" and any(each.start for each in arguments):
            raise BadInput("only on hip can a pointer be moved on; pass the offset too", path)
        return tuple(self._with_image(each, launch, scope) for each in arguments)

    def _with_image(self, argument: Argument, launch: Launch, scope: Scope) -> Argument:
        if (given := launch.images.get(name := argument.name)) is None:
            return argument
        if spec := self.specs.get(name):
            nbytes, dtype = spec.nbytes, spec.dtype
        else:
            nbytes = _whole(scope, self.variant.scratch[name], f"scratch.{name}", least=1)
            dtype = str(scope.evaluate("dtype", "images"))
        return as_image(argument, given, scope, nbytes, dtype, self.limits)


def _argument(value: object, expression: Expression, path: str) -> Argument:
    match value:
        case Buffer(name):
            return Argument("buffer", name=name, start=value.start_bytes)
        case Scalar():
            return Argument("scalar", type=value.type, data=value.data)
        case Constant(data, uniform):
            return Argument("constant", data=data, uniform=uniform)
        case Null():
            return Argument("null")
        case Sampler():
            return Argument("sampler", sampler=value)
        case LocalMemory(nbytes) if nbytes > 0:
            return Argument("local", nbytes=nbytes)
    raise BadInput(
        f"{expression!r} gives {value!r}; an argument is a tensor, None, or a typed value such "
        "as i32(cols)",
        path,
    )


def _define_text(value: object, path: str) -> str:
    if value is True or isinstance(value, Buffer):
        return "1"
    if isinstance(value, int | float) or (isinstance(value, str) and value.isprintable()):
        return str(value)
    raise BadInput(f"{value!r} is neither a number nor one line of text", path)


def _number(scope: Scope, expression: Expression, path: str) -> float | None:
    match value := scope.evaluate(expression, path):
        case None | int() | float():
            return value
        case Scalar(_, (single,)):
            return single
    raise BadInput(f"{expression!r} gives {value!r}, not a number, true, false or None", path)


def _whole(scope: Scope, expression: Expression, path: str, least: int) -> int:
    value: Any = scope.evaluate(expression, path)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or value < least:
        raise BadInput(f"{expression!r} gives {value!r}, not a whole number from {least} up", path)
    return int(value)


def _extent(scope: Scope, expressions: list[Expression], path: str) -> Extent:
    x, y, z, *_ = [*(_whole(scope, item, path, least=1) for item in expressions), 1, 1]
    return x, y, z
