"""The smallest parts of a manifest: its kinds of value, and how it binds or stores one tensor."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from opgauge.base import limits
from opgauge.base.models import Request
from opgauge.kernel.expressions import parse
from opgauge.kernel.functions import Scalar
from opgauge.kernel.plan import Argument
from opgauge.tensor.dtypes import ElementType
from opgauge.tensor.layout import Order
from opgauge.tensor.view import View


def _parses(text: str) -> str:
    parse(text)
    return text


def _stays_inside(name: str) -> str:
    path = PurePosixPath(name)
    if not re.fullmatch(r"[\w .+@/-]{1,200}", name) or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} must be a relative path of plain characters, without '..'")
    if str(path) != name or name == ".":
        raise ValueError(f"{name!r} must name a file in its shortest form")
    return name


def _with_prefix(target: object) -> object:
    """`1.2` means `vulkan1.2`."""
    return "vulkan" + str(target).strip().lower().removeprefix("vulkan")


Expression = Annotated[str, AfterValidator(_parses)] | bool | int | float
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]
FileName = Annotated[str, AfterValidator(_stays_inside)]
Sizes = Annotated[list[Expression], Field(min_length=1, max_length=3)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
SpecId = Annotated[int, Field(ge=0, lt=1 << 32)]
Target = Annotated[
    Literal["vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3"], BeforeValidator(_with_prefix)
]


class Binding(Request):
    """An argument at a stated place: a Vulkan binding, or a position on OpenCL and HIP."""

    binding: int = Field(ge=0, lt=1024)
    tensor: Identifier | None = None
    i32: list[Annotated[int, Field(ge=-(1 << 31), lt=1 << 31)]] | None = Field(None, min_length=1)
    u32: list[Annotated[int, Field(ge=0, lt=1 << 32)]] | None = Field(None, min_length=1)
    f32: list[Annotated[float, Field(ge=-3.4028235e38, le=3.4028235e38)]] | None = Field(
        None, min_length=1
    )
    uniform: bool = False
    """Bind as a uniform buffer. Only Vulkan tells the two kinds apart."""

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if sum(part is not None for part in (self.tensor, self.i32, self.u32, self.f32)) != 1:
            raise ValueError(f"binding {self.binding} needs exactly one of tensor, i32, u32, f32")
        return self

    def argument(self) -> Argument:
        if self.tensor is not None:
            return Argument("buffer", name=self.tensor, binding=self.binding, uniform=self.uniform)
        type_name = "i32" if self.i32 else "u32" if self.u32 else "f32"
        data = Scalar(type_name, tuple(getattr(self, type_name))).data
        return Argument(
            "constant", type=type_name, data=data, binding=self.binding, uniform=self.uniform
        )


class ImageBinding(Request):
    """Binds a buffer's memory, row by row, as texels. They must hold exactly that memory."""

    width: Expression | None = None
    """Left out, it is what the other sizes leave."""
    height: Expression = 1
    depth: Expression = 1
    channels: Literal[1, 2, 4] = 4
    dtype: ElementType | None = None
    """Left out, it is the tensor's own, or the case's for a scratch buffer."""
    buffer: bool = False
    """Make a 2D image over a buffer, as OpenCL can."""
    sampler: Expression | None = None
    """For a Vulkan shader that takes the image and its sampler as one."""


class MemoryOrder(Request):
    """The order in which a kernel wants the elements of some tensors."""

    tensors: list[Identifier] = Field(min_length=1, max_length=limits.FUSED_TENSORS)
    shape: list[Expression] = Field(default_factory=list, max_length=limits.RANK)
    """What they are reshaped to first."""
    axes: Name
    """Names for their axes, such as `n c *area`. A star takes all that the others leave."""
    stored: Name
    """The dimensions of memory, outermost first, such as `c/4 n area c%4`."""
    pad: dict[Identifier, Expression] = Field(default_factory=dict)
    """What an axis is padded to a multiple of."""

    @property
    def order(self) -> Order:
        return Order(self.axes, self.stored)

    @model_validator(mode="after")
    def _is_an_order(self) -> Self:
        if unknown := self.pad.keys() - set(self.order.names):
            raise ValueError(f"pad names {min(unknown)}, which is not in axes")
        return self


class ViewRule(Request):
    """The views of one tensor that a kernel takes."""

    offset: bool = True
    rows: bool = True
    """Rows may be further apart than their length, all by the same distance."""
    planes: bool = False
    """Each outer axis may have a stride of its own."""
    permuted: bool = False
    """The outer axes may lie in any order."""
    columns: bool = False
    """The last stride may be other than 1, as in a transposed tensor."""
    align: int = Field(default=1, ge=1, le=4096)
    """The offset and the gaps between rows are multiples of this many elements."""

    def allows(self, view: View) -> bool:
        is_aligned = view.offset % self.align == view.row_gap % self.align == 0
        return is_aligned and all(getattr(self, kind) for kind in view.kinds())
