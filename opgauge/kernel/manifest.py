"""A kernel manifest: sources, and the expressions that launch them for a case."""

import math
import re
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Base64Bytes, BeforeValidator, Field, model_validator

from opgauge.base import limits
from opgauge.base.models import Backend, Request, TunableValue, fingerprint
from opgauge.kernel import float_controls
from opgauge.kernel.manifest_parts import (
    Binding,
    Expression,
    FileName,
    Identifier,
    ImageBinding,
    MemoryOrder,
    Name,
    Sizes,
    SpecId,
    Target,
    ViewRule,
)

POW = re.compile(r"\b(?:native_|half_|__)?pow[nrf]?\b", re.ASCII)
_COMMENT_OR_POW = re.compile(rf"^[ \t]*//.*|({POW.pattern})", re.ASCII | re.MULTILINE)
_NOT_EXPRESSIONS = ("files", "source", "spirv", "preamble", "op_file")


def _names_a_function(text: str) -> str:
    if not re.fullmatch(r".+\.py:[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", text, re.ASCII):
        raise ValueError(f"{text!r} must name a file and a function, as in 'kernel.py:run'")
    return text


def _by_tensor(views: object) -> object:
    """A list of names gives each the usual rule."""
    if isinstance(views, list) and all(isinstance(name, str) for name in views):
        return {name: {} for name in views}
    return views


_PER_TENSOR = Field(max_length=limits.FUSED_TENSORS)


class Shared(Request):
    """What a manifest may say for all its variants, a variant for all its launches, or a launch
    for itself. The innermost counts, and tables and `flags` add up."""

    source: str | None = None
    """A name in the manifest's `files`, or the text itself."""
    spirv: Base64Bytes | None = None
    """A compiled module, in place of `source`."""
    preamble: str | None = None
    """Like `source`, and compiled ahead of it; in GLSL, after its `#version` line."""
    let: dict[Identifier, Expression | Annotated[list[Expression], Field(max_length=256)]] = Field(
        default_factory=dict
    )
    defines: dict[Identifier, Expression] = Field(default_factory=dict)
    flags: list[Name] = Field(default_factory=list, max_length=64)
    """Passed to the compiler as they are."""
    args: list[Expression | Binding] = Field(default_factory=list, max_length=256)
    images: dict[Identifier, ImageBinding] = Field(default_factory=dict)
    """The tensors and scratch buffers that are passed as images."""
    local: Sizes | None = None
    """Left out, OpenCL lets the driver choose and Vulkan takes the shader's own."""
    spec: dict[SpecId, Expression] = Field(default_factory=dict)
    """Vulkan's specialization constants, by id."""
    target: Target | None = None
    """The Vulkan version that GLSL is compiled for; 1.1 unless given."""
    robust: bool | None = None
    """Vulkan's robust buffer access, for a shader that relies on it; off unless given."""

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if self.source is not None and self.spirv is not None:
            raise ValueError("it takes source or spirv, not both")
        return self

    @property
    def program(self) -> str | bytes | None:
        return self.source or self.spirv


Inner = TypeVar("Inner", bound=Shared)


def _inheriting(inner: Inner, outer: Shared) -> Inner:
    """With what it leaves to the level above."""
    taken: dict[str, Any] = {}
    for name in Shared.model_fields:
        own, offered = getattr(inner, name), getattr(outer, name)
        if isinstance(own, dict):
            taken[name] = offered | own
        elif name == "flags":
            taken[name] = offered + own
        elif own in (None, []) and not (name in ("source", "spirv") and inner.program):
            taken[name] = offered
    return inner.model_copy(update=taken)


class Launch(Shared):
    """One dispatch, or several that differ in an index."""

    entry: Identifier = "main"
    global_size: Sizes | None = Field(default=None, alias="global")
    """Threads, rounded up to `local`."""
    groups: Sizes | None = None
    """Work groups, in place of `global`."""
    fold: bool = False
    """Wrap a one-dimensional grid into rows of groups where it is past the device's limit."""
    when: Expression = True
    """The launch is left out when this is false."""
    repeat: dict[Identifier, Expression] = Field(default_factory=dict, max_length=3)
    """How often it runs, under the name of an index that counts from 0. Several nest."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.global_size is None) == (self.groups is None):
            raise ValueError("a launch needs exactly one of global and groups")
        if self.fold and len(self.global_size or self.groups or ()) > 1:
            raise ValueError("fold needs a grid of one dimension")
        return self


class Variant(Shared):
    """One way to compute the op, and the cases that it can take."""

    name: Name | None = None
    when: Expression = True
    tune: dict[Identifier, Annotated[list[TunableValue], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    rank: Expression | None = None
    """Orders this variant's candidates, lowest first, so that the default can follow the shape."""
    scratch: dict[Identifier, Expression] = Field(default_factory=dict)
    zeroed: Annotated[list[Identifier], _PER_TENSOR] = Field(default_factory=list)
    """The scratch buffers that hold zeros before a run, and must hold zeros again after it."""
    in_place: Annotated[dict[Identifier, Identifier], _PER_TENSOR] = Field(default_factory=dict)
    """Outputs, each with the input in whose buffer it lives."""
    may_alias: Annotated[dict[Identifier, Identifier], _PER_TENSOR] = Field(default_factory=dict)
    """Like `in_place`, where a caller has the choice. The suite tries it both ways."""
    views: Annotated[
        dict[Identifier, ViewRule],
        _PER_TENSOR,
        BeforeValidator(_by_tensor, json_schema_input_type=list[str] | dict[str, ViewRule]),
    ] = Field(default_factory=dict)
    """The tensors that may be parts of larger ones. The suite also gives them as such."""
    orders: Annotated[list[MemoryOrder], _PER_TENSOR] = Field(default_factory=list)
    unspecified_padding: Annotated[list[Identifier], _PER_TENSOR] = Field(default_factory=list)
    """The padding of these tensors may hold anything. Otherwise it is 0."""
    launch: list[Launch] = Field(default_factory=list, max_length=limits.LAUNCHES)
    python: Annotated[str, Field(max_length=400), AfterValidator(_names_a_function)] | None = None
    """`file.py:function`, in place of a source and launches. It is called with `args`."""
    arrays: Literal["cupy", "torch"] | None = None
    """What such a function gets its tensors as on HIP; CuPy's unless given."""

    @model_validator(mode="after")
    def _has_launches_or_a_function(self) -> Self:
        if self.python is None:
            if not self.launch:
                raise ValueError("a variant needs a launch, or a function in python")
            if self.arrays:
                raise ValueError("arrays is for a function in python")
            return self
        for name in ("launch", *Shared.model_fields):
            if name not in ("let", "args") and getattr(self, name):
                raise ValueError(f"a function in python takes no {name}: it launches for itself")
        if any(isinstance(item, Binding) for item in self.args):
            raise ValueError("a function in python takes its args in order, with no binding")
        return self

    @model_validator(mode="after")
    def _stores_each_tensor_one_way(self) -> Self:
        if twice := self.in_place.keys() & self.may_alias.keys():
            raise ValueError(f"{min(twice)} is in both in_place and may_alias")
        placed = [*self.views, *(name for order in self.orders for name in order.tensors)]
        if again := [name for name in placed if placed.count(name) > 1]:
            raise ValueError(f"{again[0]} may have views or one memory order, not both or several")
        return self

    @model_validator(mode="after")
    def _zeroes_only_scratch(self) -> Self:
        if unknown := {*self.zeroed} - self.scratch.keys():
            raise ValueError(f"{min(unknown)} is in zeroed, but not in scratch")
        return self

    @model_validator(mode="after")
    def _has_each_name_once(self) -> Self:
        lets = {*self.let, *(name for launch in self.launch for name in launch.let)}
        if twice := self.tune.keys() & lets:
            raise ValueError(f"{min(twice)} is in both tune and let")
        for launch in self.launch:
            if twice := launch.repeat.keys() & (self.tune.keys() | launch.let.keys()):
                raise ValueError(f"{min(twice)} is an index of repeat, and is also in tune or let")
        return self


class Manifest(Shared):
    """A kernel for one op on one back end. It is whole: no path in it is ever opened."""

    name: Name
    op: Name
    op_file: dict[str, Any] | None = None
    """What a user's own op file holds. The client fills this in when `op` is such a file's path."""
    backend: Backend
    variant: list[Variant] = Field(min_length=1, max_length=limits.VARIANTS)
    set: dict[Identifier, Any] = Field(default_factory=dict, max_length=64)
    """Fields for the suite's cases, and defaults for others. A list means each of its values."""
    when: Expression = True
    """Must hold beside each variant's own."""
    include: list[FileName | Literal["."]] = Field(default_factory=list, max_length=32)
    """Folders among `files` in which headers and Python modules are looked for."""
    files: dict[FileName, str] = Field(default_factory=dict, max_length=limits.SOURCE_FILES)
    """Sources and headers by relative path. The client fills this in from a manifest file."""

    @model_validator(mode="before")
    @classmethod
    def _is_quick_to_parse(cls, given: object) -> object:
        if _expression_chars(given) > limits.MANIFEST_CHARS:
            raise ValueError(
                f"apart from its sources, a manifest may hold {limits.MANIFEST_CHARS} characters"
            )
        return given

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for level in self.levels():
            for field in ("spirv", "spec", "target", "robust"):
                if getattr(level, field) and self.backend != "vulkan":
                    raise ValueError(f"{field} runs on vulkan, not on {self.backend}")
            if level.images and self.backend == "hip":
                raise ValueError("images run on opencl and vulkan; on hip, pass tensors as buffers")
            for field, text in (("source", level.source), ("preamble", level.preamble)):
                if text is not None and text not in self.files and not is_source_text(text):
                    raise ValueError(
                        f"{field} {text!r} is not in files; the service opens no paths, so "
                        "send its text"
                    )
        if len(set(self.variant_names)) < len(self.variant):
            raise ValueError("two variants have the same name")
        return self

    @model_validator(mode="after")
    def _can_call(self) -> Self:
        for variant in (variant for variant in self.variant if variant.python):
            if self.backend == "vulkan":
                raise ValueError("a function in python runs on opencl or hip, not on vulkan")
            if variant.arrays and self.backend != "hip":
                raise ValueError("arrays is for hip; on opencl a function gets pyopencl's buffers")
            if (file := _call_of(variant).source) not in self.files:
                raise ValueError(
                    f"python {file!r} is not in files; the service opens no paths, so send its text"
                )
        return self

    @model_validator(mode="after")
    def _can_launch(self) -> Self:
        for name, variant in self.whole_variants.items():
            for launch in () if variant.python else variant.launch:
                if not launch.program:
                    raise ValueError(f"variant {name} needs source or spirv")
                if launch.local:
                    continue
                if launch.fold:
                    raise ValueError("fold needs local")
                if self.backend == "hip":
                    raise ValueError("a launch on hip needs local")
                if self.backend == "opencl" and launch.groups:
                    raise ValueError("a launch by groups on opencl needs local")
        return self

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        parts = (p for x in self.levels() for p in (x.source, x.spirv, x.preamble) if p)
        size = sum(map(len, (*self.files.values(), *parts)))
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
    def may_be_generated(self) -> bool:
        """Whether it reads a name that begins with `_`. Those are costly to work out."""
        return bool(re.search(r"\b_[a-z]", repr(self.model_dump(exclude={"files", "op_file"}))))

    def levels(self) -> Iterator[Shared]:
        """Itself, its variants and their launches, as they were written."""
        yield self
        for variant in self.variant:
            yield variant
            yield from variant.launch

    @cached_property
    def whole_variants(self) -> dict[str, Variant]:
        """By name. Each of them, and each of its launches, holds all that it inherits."""
        whole = {}
        for name, written in zip(self.variant_names, self.variant, strict=True):
            variant = _inheriting(written, self)
            # A variant's `let` is in its scope already.
            outer = variant.model_copy(update={"let": {}})
            launches = [_inheriting(launch, outer) for launch in variant.launch]
            launches = launches or [_call_of(variant)]
            whole[name] = variant.model_copy(update={"launch": launches})
        return whole

    @cached_property
    def sources_with_pow(self) -> frozenset[str | bytes]:
        """The modules that call it, and the texts that may. Most kernels have none."""
        inline = (x for level in self.levels() for x in (level.program, level.preamble) if x)
        given = (str(x) for level in self.levels() for x in (*level.defines.values(), *level.flags))
        return frozenset(
            x
            for x in (*self.files.values(), *inline, *given)
            if (
                any(_COMMENT_OR_POW.findall(x)) if isinstance(x, str) else float_controls.has_pow(x)
            )
        )

    @cached_property
    def hash(self) -> str:
        """Changes with anything that could change a result or a timing, and so not with `name`."""
        return fingerprint(self.model_dump(mode="json", exclude_defaults=True, exclude={"name"}))

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Its fields. Pydantic would add the cached properties."""
        return ((name, getattr(self, name)) for name in Manifest.model_fields)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Without what was worked out from the old fields."""
        other = super().model_copy(update=update, deep=deep)
        for name in vars(other).keys() - Manifest.model_fields.keys():
            del vars(other)[name]
        return other


def _call_of(variant: Variant) -> Launch:
    """A function's call counts as one launch, whose grid means nothing."""
    source, _, entry = str(variant.python).rpartition(":")
    return Launch.model_construct(source=source, entry=entry, args=variant.args, global_size=[1])


def _expression_chars(value: object, key: str = "") -> int:
    if isinstance(value, dict):
        # In these tables the keys are the user's own, and may spell a field's name.
        code = () if key in ("let", "defines", "scratch", "repeat", "images") else _NOT_EXPRESSIONS
        return sum(_expression_chars(v, k) for k, v in value.items() if k not in code)
    if isinstance(value, list):
        return sum(_expression_chars(v) for v in value if isinstance(v, str | dict | list))
    return len(value) + 8 if isinstance(value, str) else 0


def is_source_text(source: str) -> bool:
    """Tells code from a file's name, by a brace, a second line, a directive or a statement."""
    return "{" in source or "\n" in source or source.startswith("#") or source.endswith(";")
