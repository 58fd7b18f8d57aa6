"""A kernel manifest: sources, and the expressions that launch them for a case."""

import math
import re
from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Base64Bytes, Field, model_validator

from opgauge.base import limits
from opgauge.base.models import Backend, Request, TunableValue, fingerprint
from opgauge.kernel.expressions import parse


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


Expression = Annotated[str, AfterValidator(_parses)] | bool | int | float
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]
FileName = Annotated[str, AfterValidator(_stays_inside)]
Sizes = Annotated[list[Expression], Field(min_length=1, max_length=3)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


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


class Launch(Request):
    """One dispatch."""

    entry: Identifier = "main"
    args: list[Expression | Binding] = Field(default_factory=list, max_length=256)
    global_size: Sizes | None = Field(default=None, alias="global")
    """Threads, rounded up to `local`."""
    groups: Sizes | None = None
    """Work groups, in place of `global`."""
    local: Sizes | None = None
    """Left out, OpenCL lets the driver choose and Vulkan takes the shader's own."""
    fold: bool = False
    """Wrap a one-dimensional grid into rows of groups where it is past the device's limit."""
    when: Expression = True
    """The launch is left out when this is false."""
    source: str | None = None
    """A source of its own, in place of the variant's."""
    defines: dict[Identifier, Expression] = Field(default_factory=dict)
    """Added to the variant's."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.global_size is None) == (self.groups is None):
            raise ValueError("a launch needs exactly one of global and groups")
        if self.fold and (self.local is None or len(self.global_size or self.groups or ()) > 1):
            raise ValueError("fold needs local, and a grid of one dimension")
        return self


class Variant(Request):
    """One way to compute the op, and the cases that it can take."""

    name: Name | None = None
    source: str | None = None
    """A name in the manifest's `files`, or the text itself."""
    spirv: Base64Bytes | None = None
    when: Expression = True
    tune: dict[Identifier, Annotated[list[TunableValue], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    rank: Expression | None = None
    """Orders this variant's candidates, lowest first, so that the default can follow the shape."""
    let: dict[Identifier, Expression] = Field(default_factory=dict)
    defines: dict[Identifier, Expression] = Field(default_factory=dict)
    flags: list[Name] = Field(default_factory=list, max_length=64)
    """Passed to the compiler as they are."""
    scratch: dict[Identifier, Expression] = Field(default_factory=dict)
    launch: list[Launch] = Field(min_length=1, max_length=limits.LAUNCHES)

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if self.source is not None and self.spirv is not None:
            raise ValueError("a variant takes source or spirv, not both")
        if self.source is None and self.spirv is None and not all(x.source for x in self.launch):
            raise ValueError("a variant needs source or spirv")
        if twice := self.tune.keys() & self.let.keys():
            raise ValueError(f"{min(twice)} is in both tune and let")
        return self

    @property
    def sources(self) -> list[str]:
        return [s for s in (self.source, *(x.source for x in self.launch)) if s is not None]


class Manifest(Request):
    """A kernel for one op on one back end. It is whole: no path in it is ever opened."""

    name: Name
    op: Name
    op_file: dict[str, Any] | None = None
    """What a user's own op file holds. The client fills this in when `op` is such a file's path."""
    backend: Backend
    variant: list[Variant] = Field(min_length=1, max_length=limits.VARIANTS)
    files: dict[FileName, str] = Field(default_factory=dict, max_length=limits.SOURCE_FILES)
    """Sources and headers by relative path. The client fills this in from a manifest file."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for variant in self.variant:
            if variant.spirv is not None and self.backend != "vulkan":
                raise ValueError(f"spirv runs on vulkan, not on {self.backend}")
            if self.backend == "hip" and not all(x.local for x in variant.launch):
                raise ValueError("a launch on hip needs local")
            if self.backend == "opencl" and any(x.groups and not x.local for x in variant.launch):
                raise ValueError("a launch by groups on opencl needs local")
            for source in variant.sources:
                if source not in self.files and not is_source_text(source):
                    raise ValueError(
                        f"source {source!r} is not in files; the service opens no paths, so "
                        "send its text"
                    )
        if len(set(self.variant_names)) < len(self.variant):
            raise ValueError("two variants have the same name")
        return self

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        texts = [*self.files.values(), *(s for v in self.variant for s in v.sources)]
        size = sum(map(len, texts)) + sum(len(v.spirv or b"") for v in self.variant)
        if size > limits.SOURCE_BYTES:
            raise ValueError(f"the sources hold {size} bytes; the limit is {limits.SOURCE_BYTES}")
        space = sum(math.prod(map(len, v.tune.values())) for v in self.variant)
        if space > limits.TUNING_SPACE:
            raise ValueError(f"tune spans {space} candidates; the limit is {limits.TUNING_SPACE}")
        return self

    @property
    def variant_names(self) -> list[str]:
        return [variant.name or str(index) for index, variant in enumerate(self.variant)]

    @cached_property
    def hash(self) -> str:
        """Changes with anything that could change a result or a timing, and so not with `name`."""
        return fingerprint(self.model_dump(mode="json", exclude_defaults=True, exclude={"name"}))


def is_source_text(source: str) -> bool:
    """Tells a program from a file's name: every program has a brace or a second line."""
    return "{" in source or "\n" in source
