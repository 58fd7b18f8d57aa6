"""What an op file holds. docs/ops.md teaches it."""

import json
import keyword
import re
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Request
from opgauge.base.validation import validate
from opgauge.kernel.manifest_parts import Expression
from opgauge.ops.data import PatternName
from opgauge.tensor.dtypes import ElementType


def _not_reserved(name: str) -> str:
    if keyword.iskeyword(name) or name == "device":
        raise ValueError(f"{name} is a reserved word, and can name nothing")
    return name


def _spelt(pattern: str, rule: str) -> AfterValidator:
    def check(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"{name!r} must begin with a letter, and hold only {rule}")
        return name

    return AfterValidator(check)


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(
        lambda given: given if isinstance(given, dict | Request) else {key: given}
    )


_NAME = (Field(max_length=64), AfterValidator(_not_reserved))
_FEW_ITEMS = Field(max_length=limits.FUSED_TENSORS)
_FEW: Any = Field(default_factory=dict, max_length=limits.FUSED_TENSORS)
Name = Annotated[str, *_NAME, _spelt(r"[A-Za-z][A-Za-z0-9_]*", "letters, digits and _")]
SizeName = Annotated[str, *_NAME, _spelt(r"_?[A-Za-z][A-Za-z0-9_]*", "letters, digits and _")]
_OpName = Annotated[
    str, Field(max_length=64), AnyLetterCase, _spelt(r"[a-z][\w.-]*", "letters, digits and _ . -")
]
Size = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Fields = dict[str, Any]
Entries = Annotated[tuple[Annotated[Fields, _short_for("shape")], ...], Field(max_length=256)]
_WITHOUT_EFFECT: Any = {"about": True, "suites": True, "fields": {"__all__": {"about"}}}


class OpField(Request):
    """A field of the op's cases. It has the type of its default."""

    default: bool | int | float | str
    type: Literal["int", "float"] | None = None
    """With this, the default is an expression of the sizes, such as `1 / sqrt(dim)`."""
    values: list[str] = Field(default_factory=list, max_length=64)
    """What a text may be."""
    min: float | None = None
    max: float | None = None
    about: str | None = None

    @model_validator(mode="after")
    def _lists_its_choices(self) -> Self:
        if isinstance(self.default, str) and not self.type and self.default not in self.values:
            raise ValueError(
                f"a text needs its choices, as in {{ default = {self.default!r}, values = [...] }}"
            )
        return self


class Tensor(Request):
    """A declared tensor. What is left out follows the case."""

    shape: (
        Annotated[tuple[Size | str, ...], Field(min_length=1, max_length=limits.RANK)] | str | None
    ) = None
    """Sizes, or expressions of them. An output that has none takes its reference's."""
    dtype: ElementType | None = None
    data: PatternName | None = None
    when: Expression = True
    """The cases that have this tensor."""
    layout: str | None = None
    """A layout's name, or the field that holds one."""
    quantizable: Expression = False
    """The cases in which `dtypes` may give this input a block type."""
    along: Annotated[int, Field(ge=-limits.RANK, lt=limits.RANK)] | None = None
    """The axis along which its patterns' rows run."""
    max: int | str | None = None
    """It holds whole numbers from 0 up to this, whatever the pattern."""


class Requirement(Request):
    that: Expression
    field: str = "shape"
    """The field of the case to blame."""
    message: str | None = None
    """May hold expressions in braces."""


class Suites(Request):
    """An entry is a case without its op. A list stands for each of its values, and `shapes` for
    several shapes, of which `each` picks some for every type and combination."""

    smoke: Entries = ()
    conformance: Entries = ()
    """Added to the cases that follow from the op."""
    derived: bool = True
    """False leaves those out, for an op that takes only large shapes or few."""
    models: Entries = ()
    huge: Entries = ()
    forms: Entries = ()
    """The combinations of fields that every kernel meets, besides the default one."""
    builtin_forms: Entries = ()
    """Those that only the built-in kernels meet unasked."""
    cycle: dict[Name, list[float]] = _FEW
    """Values that the forms' cases take in turn."""
    around: dict[Name, Size] = _FEW
    """For an op in which every axis matters: their sizes while one of them is varied."""
    up_to: dict[Name, Size] = _FEW
    """The largest sizes worth a case that follows from the op."""
    any_rank: bool = False
    """Its kernels must expect shapes with more or fewer sizes than it has axes."""


class OpFile(Request):
    name: _OpName
    about: str = ""
    axes: list[SizeName] = Field(default_factory=list, max_length=limits.RANK)
    """A case's shape gives them in order, and further leading sizes fold into the first."""
    fields: dict[Name, Annotated[OpField, _short_for("default")]] = _FEW
    sizes: dict[SizeName, Expression] = _FEW
    """Derived from the shape and the fields. One may take the place of an axis."""
    require: list[Annotated[Requirement, _short_for("that")]] = Field(
        default_factory=list, max_length=64
    )
    tensors: dict[Name, Annotated[Tensor, _short_for("shape")]] = _FEW
    let: dict[Name, Text] = _FEW
    reference: dict[Name, Text] = _FEW
    data: PatternName = "normal"
    """The pattern of a case that names none."""
    patterns: dict[Name, Annotated[dict[Name, PatternName], _FEW_ITEMS]] = _FEW
    """The op's own, each made of a pattern for some of the inputs."""
    suites: Suites = Suites()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if len(self.text) > limits.OP_FILE_CHARS:
            raise ValueError(f"an op may have {limits.OP_FILE_CHARS} characters")
        sizes = [*self.axes, *self.sizes.keys() - self.axes]
        values = [*sizes, *self.let, *self.tensors.keys() | self.reference.keys()]
        for names in ([*values, "shape", "dtype"], [*sizes, *self.let, *self.fields]):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"{twice[0]} names two things")
        if self.suites.around and self.suites.around.keys() != set(self.axes):
            raise ValueError(f"suites.around needs a size for each of {', '.join(self.axes)}")
        if unknown := self.suites.up_to.keys() - self.axes:
            raise ValueError(f"suites.up_to names {min(unknown)}, which is no axis")
        for name, parts in self.patterns.items():
            if unknown := parts.keys() - self.tensors.keys():
                raise ValueError(f"the pattern {name} fills {min(unknown)}, which is no tensor")
        return self

    def is_worth_a_case(self, shape: tuple[int, ...]) -> bool:
        sizes = zip(reversed(self.axes), reversed(shape), strict=False)
        return all(size <= self.suites.up_to.get(axis, size) for axis, size in sizes)

    @cached_property
    def derived(self) -> dict[str, Any]:
        """The expressions of its sizes, and of the fields whose defaults follow the sizes."""
        return self.sizes | {name: x.default for name, x in self.fields.items() if x.type}

    @cached_property
    def defaults(self) -> Fields:
        """As a case holds them: None where the default follows the sizes."""
        return {name: None if x.type else x.default for name, x in self.fields.items()}

    @cached_property
    def text(self) -> str:
        """Stands for the op as the key of a cache."""
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def meaning(self) -> Fields:
        """What a case carries: all that bears on its results."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=_WITHOUT_EFFECT)

    @cached_property
    def core_text(self) -> str:
        return json.dumps(self.meaning)


def read_op(given: object) -> OpFile:
    """From an op file's table, or from its `text`."""
    try:
        return _read(given if isinstance(given, str) else json.dumps(given))
    except TypeError as error:
        raise BadInput(str(error)) from None


@lru_cache(512)
def _read(text: str) -> OpFile:
    return validate(OpFile, json.loads(text))
