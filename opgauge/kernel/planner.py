"""Turns a manifest, a case and a device into candidates, and a candidate into a plan."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from opgauge.base.errors import BadInput, Unsupported
from opgauge.base.models import Config
from opgauge.kernel.choice import Choice
from opgauge.kernel.device_limits import Limits
from opgauge.kernel.expressions import Scope
from opgauge.kernel.functions import Constant, LocalMemory, Scalar, spliced
from opgauge.kernel.image import Sampler
from opgauge.kernel.image_planning import as_image
from opgauge.kernel.manifest import Binding, Expression, Launch, Manifest, Variant
from opgauge.kernel.plan import (
    Argument,
    Extent,
    Grid,
    PastGridLimit,
    Plan,
    Program,
    SpecValue,
    Step,
)
from opgauge.kernel.python_call import call_arguments
from opgauge.kernel.source_tree import inline_names
from opgauge.kernel.source_tree import source_tree as source_tree
from opgauge.kernel.storage import Buffer, Case, VariantStorage
from opgauge.tensor.spec import TensorSpec

_DEVICE_FACTS = {"kind", "name", "vendor", "backend", "runtime", "features"}
_MOST_STEPS = 256

Specs = Mapping[str, TensorSpec]


class Device(Protocol):
    """What a manifest may know of a device."""

    @property
    def kind(self) -> str: ...

    @property
    def limits(self) -> Limits: ...

    def model_dump(self, *, include: set[str]) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Candidate:
    variant: str
    config: Config = field(compare=False)
    position: tuple[int, ...]
    """The place of each tunable's value in its list."""
    ranked: bool = field(compare=False)

    @property
    def choice(self) -> Choice:
        return Choice(variant=self.variant, config=self.config)


class Planner:
    """Raises BadInput for a wrong manifest, and Unsupported where there is no candidate."""

    def __init__(self, manifest: Manifest, case: Case, device: Device) -> None:
        self.manifest = manifest
        self._limits = device.limits
        self._specs = case.tensor_specs()
        self._in_place = case.in_place
        self._inline_names = inline_names(manifest)
        self._variants = manifest.whole_variants()
        self._no_room: Unsupported | None = None
        self._give_up_at = math.inf
        self._past_grid: Candidate | None = None
        self.names = names = {
            **case.names(),
            **{name: Buffer(name) for name in self._specs},
            "device": device.model_dump(include=_DEVICE_FACTS) | device.limits.model_dump(),
        }
        self._storage = {
            name: VariantStorage(variant, case, names) for name, variant in self._variants.items()
        }
        self._scopes = {
            name: Scope(self._storage[name].names() | _scratch_names(variant), variant.let)
            for name, variant in self._variants.items()
        }

    def check(self, give_up_at: float = math.inf) -> None:
        """Raise BadInput now, if planning this case later would. Past `give_up_at` on the monotonic
        clock, it returns with no finding."""
        with suppress(Unsupported):
            self.plan_by(give_up_at)

    def plan_by(self, give_up_at: float) -> Plan | None:
        """The default's plan, or None past that time on the monotonic clock."""
        self._give_up_at = give_up_at
        try:
            return self.plan(self.default())
        except TimeoutError:
            return None
        finally:
            self._give_up_at = math.inf

    def default(self) -> Candidate:
        return next(self.candidates())

    def find(self, choice: Choice) -> Candidate | None:
        """The candidate with these values, if it is one for this case and device."""
        variant = self._variants.get(choice.variant)
        if variant is None or variant.tune.keys() != choice.config.keys():
            return None
        if any(choice.config[name] not in values for name, values in variant.tune.items()):
            return None
        position = tuple(values.index(choice.config[key]) for key, values in variant.tune.items())
        candidate = self._candidate(choice.variant, position)
        applies = self._applies(variant, self._scope(candidate))
        return candidate if applies and self._has_room(candidate) else None

    def candidates(self) -> Iterator[Candidate]:
        """The default first."""
        self._require_buffers(self._specs)
        found = False
        for name in self._variants:
            for candidate in filter(self._has_room, self._applicable(name)):
                found = True
                yield candidate
        if not found and self._past_grid:
            # The back end has the last word, since a program may fix a local size of its own.
            yield self._past_grid
        elif not found:
            own = " | ".join(str(v.when) for v in self._variants.values() if v.when is not True)
            parts = (part for part in (self.manifest.when, own) if part not in (True, ""))
            conditions = ", and ".join(map(str, parts))
            raise self._no_room or Unsupported(f"no variant takes this case: when {conditions}")

    def plan(self, candidate: Candidate) -> Plan:
        variant, scope = self._variants[candidate.variant], self._scope(candidate)
        storage = self._storage[candidate.variant].planned
        specs = storage.applied_to(self._specs)
        steps = tuple(
            Step(
                self._program(variant, launch, own),
                self._arguments(variant, launch, own, path, specs),
                self._grid(launch, own, path),
            )
            for path, launch, own in self._launches(variant, scope)
        )
        if not steps:
            raise BadInput("no launch's `when` holds for this case", "launch")
        arguments = (argument for step in steps for argument in step.arguments)
        return Plan(self.manifest.hash, steps, self._scratch(variant, scope, arguments), storage)

    def _candidate(self, name: str, position: tuple[int, ...]) -> Candidate:
        variant = self._variants[name]
        places = zip(variant.tune.items(), position, strict=True)
        config = {tunable: values[place] for (tunable, values), place in places}
        return Candidate(name, config, position, ranked=variant.rank is not None)

    def _scope(self, candidate: Candidate) -> Scope:
        self._mind_the_time()
        scope = self._scopes[candidate.variant]
        scope.assign(candidate.config)
        return scope

    def _mind_the_time(self) -> None:
        if time.monotonic() > self._give_up_at:
            raise TimeoutError

    def _applies(self, variant: Variant, scope: Scope) -> bool:
        return all(scope.evaluate(level.when, "when") for level in (self.manifest, variant))

    def _applicable(self, name: str) -> Iterator[Candidate]:
        variant = self._variants[name]
        ranked: list[tuple[float, Candidate]] = []
        for position in itertools.product(*(range(len(v)) for v in variant.tune.values())):
            candidate = self._candidate(name, position)
            scope = self._scope(candidate)
            if not self._applies(variant, scope):
                if not scope.read_a_tunable:
                    return
            elif variant.rank is None:
                yield candidate
            elif isinstance(rank := scope.evaluate(variant.rank, "rank"), int | float):
                ranked.append((rank, candidate))
            else:
                raise BadInput(f"{variant.rank!r} must give a number", "rank")
        yield from (candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0]))

    def _has_room(self, candidate: Candidate) -> bool:
        variant, scope = self._variants[candidate.variant], self._scope(candidate)
        try:
            specs = self._storage[candidate.variant].planned.applied_to(self._specs)
            self._require_buffers(specs)
            launches = list(self._launches(variant, scope))
            # A value may not fit its type, and a device may lack what an image needs.
            arguments = [
                argument
                for path, launch, own in launches
                for argument in self._arguments(variant, launch, own, path, specs)
            ]
            self._scratch(variant, scope, arguments)
            for path, launch, own in launches:
                grid = self._grid(launch, own, path)
                if grid.local is not None or grid.unit == "groups":
                    grid.require_room(grid.local or (1, 1, 1), self._limits)
        except PastGridLimit:
            self._past_grid = self._past_grid or candidate
            return False
        except Unsupported as error:
            self._no_room = self._no_room or error
            return False
        return True

    def _require_buffers(self, specs: Specs) -> None:
        for name, spec in specs.items():
            if spec.nbytes > self._limits.max_buffer:
                raise Unsupported(
                    f"{name} holds {spec.nbytes} bytes; the device's largest buffer holds "
                    f"{self._limits.max_buffer}"
                )

    def _launches(self, variant: Variant, scope: Scope) -> Iterator[tuple[str, Launch, Scope]]:
        """Each dispatch that takes place, with the scope of its expressions."""
        total = 0
        for index, launch in enumerate(variant.launch):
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
                self._mind_the_time()
                indices = dict(zip(launch.repeat, turn, strict=True))
                own = outer.inner(indices, {}) if indices else outer
                if own.evaluate(launch.when, f"{path}.when"):
                    yield path, launch, own

    def _scratch(
        self, variant: Variant, scope: Scope, arguments: Iterable[Argument]
    ) -> tuple[tuple[str, int], ...]:
        """Only the buffers that some launch is given."""
        used = {argument.name for argument in arguments} if variant.scratch else set()
        sizes = []
        for name, expression in variant.scratch.items():
            if name in self._specs:
                raise BadInput("the case has a tensor of that name", f"scratch.{name}")
            if name not in used:
                continue
            nbytes = _whole(scope, expression, f"scratch.{name}", least=0)
            if nbytes > self._limits.max_buffer:
                raise Unsupported(f"scratch {name} of {nbytes} bytes is past the device's limit")
            sizes.append((name, max(nbytes, 4)))
        return tuple(sizes)

    def _grid(self, launch: Launch, scope: Scope, path: str) -> Grid:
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
        rows = -(-groups // self._limits.most_groups(0, grid.local[0]))
        return Grid((-(-groups // rows), rows, 1), "groups", grid.local, max(grid.dimensions, 2))

    def _program(self, variant: Variant, launch: Launch, scope: Scope) -> Program:
        if variant.python:
            return Program(
                str(launch.source),
                launch.entry,
                python=variant.arrays or ("cupy" if self.manifest.backend == "hip" else "pyopencl"),
                include=tuple(self.manifest.include),
            )
        defines = []
        for name, expression in launch.defines.items():
            value = scope.evaluate(expression, f"defines.{name}")
            if value is not False and value is not None:
                defines.append((name, _define_text(value, f"defines.{name}")))
        is_only_shader = len({each.program for each in variant.launch}) == 1
        spec = tuple(
            SpecValue(key, value, required=is_only_shader or variant.spec.get(key) != expression)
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
        return self._inline_names.get(program) or str(program)

    def _arguments(
        self, variant: Variant, launch: Launch, scope: Scope, path: str, specs: Specs
    ) -> tuple[Argument, ...]:
        if variant.python:
            called = call_arguments(variant, scope, specs, {**self._in_place, **variant.in_place})
            # A pyopencl buffer has no shape or type, so only on HIP can a function return one.
            return tuple(x for x in called if self.manifest.backend == "hip" or not x.is_returned)
        arguments = []
        for index, item in enumerate(launch.args):
            place = f"{path}.args.{index}"
            if not isinstance(item, Binding):
                values = spliced([scope.evaluate(item, place)])
                arguments += [_argument(v, item, place) for v in values if v is not None]
            elif item.tensor is None or item.tensor in {*self._specs, *variant.scratch}:
                arguments.append(item.argument())
            else:
                known = ", ".join([*self._specs, *variant.scratch])
                raise BadInput(f"{item.tensor} is none of {known}", f"{place}.tensor")
        if self.manifest.backend != "hip" and any(each.start for each in arguments):
            raise BadInput("only on hip can a pointer be moved on; pass the offset too", path)
        return tuple(self._with_image(each, variant, launch, scope, specs) for each in arguments)

    def _with_image(
        self, argument: Argument, variant: Variant, launch: Launch, scope: Scope, specs: Specs
    ) -> Argument:
        if (given := launch.images.get(name := argument.name)) is None:
            return argument
        if spec := specs.get(name):
            nbytes, dtype = spec.nbytes, spec.dtype
        else:
            nbytes = _whole(scope, variant.scratch[name], f"scratch.{name}", least=1)
            dtype = str(scope.evaluate("dtype", "images"))
        return as_image(argument, given, scope, nbytes, dtype, self._limits)


def _scratch_names(variant: Variant) -> dict[str, object]:
    return {name: Buffer(name) for name in variant.scratch}


def _argument(value: object, expression: Expression, path: str) -> Argument:
    match value:
        case Buffer(name):
            return Argument("buffer", name=name, start=value.start_bytes)
        case Scalar():
            return Argument("scalar", type=value.type, data=value.data)
        case Constant(data, uniform):
            return Argument("constant", data=data, uniform=uniform)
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
