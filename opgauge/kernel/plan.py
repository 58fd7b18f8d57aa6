"""A plan: the launches of one candidate, worked out down to numbers. It names no op."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.device_limits import Limits
from opgauge.kernel.image import Image, Sampler
from opgauge.tensor.layout import Layout
from opgauge.tensor.spec import TensorSpec

Extent = tuple[int, int, int]
FixedSize = tuple[int | None, ...]
"""The local size that a program sets for itself; None in each dimension that it leaves open."""


class PastGridLimit(Unsupported):
    """A launch asks for more work groups than the device allows. Another candidate may fit; where
    none does, the kernel took a case that it cannot run."""


class GroupTooLarge(Unsupported):
    """The compiled kernel allows fewer threads in a work group than its device does."""


def resized(local: Extent, fixed: FixedSize) -> Extent:
    x, y, z = (own or asked for own, asked in zip(fixed, local, strict=True))
    return x, y, z


@dataclass(frozen=True)
class SpecValue:
    """The value for one specialization constant. The shader says which type it has."""

    id: int
    value: float
    required: bool = True
    """False where it is offered to several shaders, of which some may lack it."""


@dataclass(frozen=True)
class Program:
    """One thing to compile. `source` and `preamble` are paths in the manifest's source tree."""

    source: str
    entry: str
    defines: tuple[tuple[str, str], ...] = ()
    flags: tuple[str, ...] = ()
    preamble: str | None = None
    target: str | None = None
    spec: tuple[SpecValue, ...] = ()
    robust: bool = False
    python: Literal["pyopencl", "cupy", "torch"] | None = None
    """Set where `entry` is a Python function: the library whose tensors it takes."""
    include: tuple[str, ...] = ()
    """Further folders that such a function imports from."""


@dataclass(frozen=True)
class Form:
    """A tensor as an array library sees it. `strides` and `offset` count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_written: bool = False


@dataclass(frozen=True)
class Argument:
    """A tensor or scratch buffer by `name`, numbers in `data`, or `nbytes` of local memory.

    A `scalar` goes by value and a `constant` in a buffer. A `plain` one is a `value` for a Python
    function."""

    kind: Literal["buffer", "scalar", "constant", "local", "sampler", "null", "plain"]
    name: str = ""
    type: str = ""
    data: bytes = b""
    nbytes: int = 0
    start: int = 0
    """The bytes by which a tensor's pointer is moved on."""
    binding: int | None = None
    uniform: bool | None = None
    """None takes the kind of buffer that the shader declares."""
    image: Image | None = None
    """Set where a buffer is passed as an image."""
    sampler: Sampler | None = None
    value: object = None
    keyword: str | None = None
    """A tunable's name. A Python function gets it if it has such a parameter."""
    is_only_keyword: bool = False
    """No expression uses that tunable, so the function must have the parameter."""
    form: Form | None = None
    is_returned: bool = False
    """An output that a Python function is not given, and so must return."""

    def as_image(self, declared: str) -> Image:
        """`declared` says where the kernel takes an image."""
        if self.image is None:
            advice = f"; list {self.name} in `images`" if self.kind == "buffer" else ""
            raise InterfaceMismatch(f"{declared}, but is given {self}{advice}")
        return self.image

    def __str__(self) -> str:
        if self.image:
            return f"the image {self.name}"
        if self.kind == "sampler":
            return "a sampler"
        if self.kind == "buffer":
            return f"the tensor {self.name}"
        if self.kind == "null":
            return "a null pointer"
        if self.kind == "local":
            return "local memory"
        return f"{len(self.data)} bytes of {self.type or 'constants'}"


@dataclass(frozen=True)
class Grid:
    """A launch's size, counted in threads or in work groups."""

    size: Extent
    unit: Literal["threads", "groups"]
    local: Extent | None
    dimensions: int

    def groups(self, local: Extent) -> Extent:
        if self.unit == "groups":
            return self.size
        x, y, z = (-(-threads // each) for threads, each in zip(self.size, local, strict=True))
        return x, y, z

    def require_room(self, local: Extent, limits: Limits) -> None:
        threads = local[0] * local[1] * local[2]
        if threads > limits.max_local_size:
            raise Unsupported(
                f"a work group of {threads} threads is past the device's {limits.max_local_size}"
            )
        for axis, most in enumerate(limits.max_local_dims):
            if local[axis] > most:
                raise Unsupported(f"local[{axis}] is {local[axis]}; the device allows {most}")
        for axis, groups in enumerate(self.groups(local)):
            if groups > (most := limits.most_groups(axis, local[axis])):
                raise PastGridLimit(
                    f"the launch asks for {groups:,} work groups in dimension {axis}, and the "
                    f"device allows {most:,}"
                )


@dataclass(frozen=True)
class Step:
    program: Program
    arguments: tuple[Argument, ...]
    grid: Grid


@dataclass(frozen=True)
class Storage:
    """Where a plan's tensors do not lie as their op has them."""

    layouts: tuple[tuple[str, Layout], ...] = ()
    in_place: tuple[tuple[str, str], ...] = ()
    """Outputs, each with the input in whose buffer it lives."""

    def applied_to(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        return {**specs, **{name: replace(specs[name], layout=own) for name, own in self.layouts}}


AS_THE_OP_HAS_IT = Storage()


class Scratch(NamedTuple):
    name: str
    nbytes: int
    is_zeroed: bool = False


@dataclass(frozen=True)
class Plan:
    kernel_hash: str
    steps: tuple[Step, ...]
    scratch: tuple[Scratch, ...]
    storage: Storage = AS_THE_OP_HAS_IT
    calls_pow: bool = False

    @property
    def is_python(self) -> bool:
        return self.steps[0].program.python is not None
