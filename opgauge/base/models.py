"""Bases and field types shared by everything that crosses a wire."""

import ast
import hashlib
import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise
from types import NoneType
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainSerializer,
    model_validator,
)
from pydantic_core import CoreSchema

from opgauge.base import bounded, limits


class _Documented(BaseModel):
    """The string below a field describes it in the API's schema. Pydantic's own option for this
    reads each class's source at import, which would slow the start of every command."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, describe: GetJsonSchemaHandler) -> Any:
        schema = describe(core)
        properties = describe.resolve_ref_schema(schema).get("properties", {})
        for model in cls.__mro__[: cls.__mro__.index(_Documented)]:
            for name, text in _field_docstrings(model).items():
                alias = name in cls.model_fields and cls.model_fields[name].alias
                properties.get(alias or name, {}).setdefault("description", text)
        return schema


@cache
def _field_docstrings(model: type) -> dict[str, str]:
    found = {}
    # A model that was made at run time has no source.
    with suppress(OSError):
        definition: Any = ast.parse(inspect.getsource(model)).body[0]
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


class Request(_Documented):
    """What a user writes. A field that we do not know is a misspelling, so it is an error.
    Null stands for a field's default. However much is wrong, only a few mistakes are found."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        schema = build(source)
        bounded.stop_after_a_few_mistakes(build.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _tidied(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        null_is_default = _null_is_default(cls)
        fields = {
            name: value
            for name, value in given.items()
            if name in null_is_default and not (value is None and null_is_default[name])
        }
        unknown = (pair for pair in given.items() if pair[0] not in null_is_default)
        is_refused = cls.model_config["extra"] == "forbid"
        fields.update(islice(unknown, limits.MISTAKES if is_refused else None))
        return fields


@cache
def _null_is_default(model: type[Request]) -> dict[str, bool]:
    """For each name of each field. One that can hold None gets its null, and may refuse it."""
    return {
        spelling: not field.is_required() and NoneType not in get_args(field.annotation)
        for name, field in model.model_fields.items()
        for spelling in (name, field.alias or name)
    }


class Answer(_Documented):
    """What we write. Unknown fields are passed over, so an older reader survives a newer writer."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, build: GetCoreSchemaHandler) -> CoreSchema:
        # A worker's answers reach the service as requests.
        schema = build(source)
        bounded.stop_at_first_mistake(build.resolve_ref_schema(schema))
        return schema


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _spell_nonfinite(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


AnyLetterCase = BeforeValidator(_lower)

Backend = Annotated[Literal["opencl", "vulkan", "hip"], AnyLetterCase]

# JSON has no NaN or infinity, so they travel as "nan", "inf" and "-inf".
Number = Annotated[float, PlainSerializer(_spell_nonfinite, when_used="json")]

TunableValue = bool | int | float | str
Config = dict[str, TunableValue]


def fingerprint(value: object) -> str:
    """A short, stable name for JSON-like data. Stores keep these, so the recipe is fixed."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
