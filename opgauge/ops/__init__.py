"""The ops. Each is an op file: ours lie in builtin/, and a user's comes with its case."""

import re
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Union, cast

from pydantic import (
    ConfigDict,
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import InitErrorDetails, core_schema

from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase
from opgauge.base.validation import explain, suggest
from opgauge.ops.case import Case
from opgauge.ops.data import pattern_name
from opgauge.ops.extra_fuse import ExtraFuse
from opgauge.ops.op_file import OpField, OpFile, read_op


def _case_field(field: OpField) -> tuple[Any, Any]:
    kind: Any = type(field.default)
    rules: dict[str, Any] = {"description": field.about, "ge": field.min, "le": field.max}
    if field.type:
        kind = {"int": int, "float": Annotated[float, Field(allow_inf_nan=False)]}[field.type]
        return kind | None, Field(None, **rules)
    if kind is str:
        kind = Literal[tuple(field.values)]
        if all(value == value.lower() for value in field.values):
            kind = Annotated[kind, AnyLetterCase]
    elif kind is float:
        rules["allow_inf_nan"] = False
    return kind, Field(field.default, **rules)


def case_model(op: OpFile) -> type[Case]:
    """The model of an op's cases: `Case`, with the op's own fields."""
    for name in op.fields:
        if name in ExtraFuse.model_fields or name in (*dir(Case), "definition", "itemsize"):
            raise BadInput(f"{name} is reserved; give the field another name", f"fields.{name}")
    fields: dict[str, Any] = {name: _case_field(field) for name, field in op.fields.items()}
    fields["op"] = Literal[op.name], op.name
    fields["data"] = pattern_name(*op.patterns), op.data
    base = ExtraFuse if op.name == "extra-fuse" and not op.reference else Case
    made: Any = create_model(op.name, __base__=base, __doc__=op.about, **fields)
    model = cast(type[Case], made)
    model.definition = op
    return model


_BUILTIN = [
    read_op(tomllib.loads(path.read_text(encoding="utf-8")))
    for path in Path(__file__).with_name("builtin").glob("*.toml")
]
OPS = {op.name: case_model(op) for op in sorted(_BUILTIN, key=lambda op: (not op.axes, op.name))}
_OTHER_NAMES = {
    name: meant
    for meant, names in {
        "glu": "swiglu siluandmul silumul",
        "glu with activation = gelu": "geglu geluandmul",
        "glu with activation = relu": "reglu",
        "layernorm with rms = true": "rms rmsnorm",
        "groupnorm with a group for each channel": "instancenorm",
        "softmax with log = true": "logsoftmax",
        "argmax with mode = min": "argmin",
        "rope": "rotary rotaryembedding",
        "matmul": "gemm gemv sgemm hgemm mm bmm linear mulmat",
        "attention": "sdpa mha gqa attn flashattn flashattention",
    }.items()
    for name in names.split()
}


def op_of(name: object, op_file: object = None) -> OpFile:
    """The op that a case or a manifest names."""
    if op_file is None:
        if name is None:
            raise BadInput("is required", "op")
        if not isinstance(name, str) or name not in OPS:
            meant = _OTHER_NAMES.get(re.sub(r"[\W_]", "", str(name).lower()))
            hint = f"use {meant}" if meant else suggest(str(name), list(OPS))
            raise BadInput(f"{name!r:.60} is unknown; {hint}", "op")
        return OPS[name].definition
    try:
        if not isinstance(op_file, dict):
            raise BadInput("must be the table that an op file holds; the service opens no paths")
        op = read_op(op_file)
        if not op.reference or not op.axes:
            raise BadInput("is required", "axes" if op.reference else "reference")
        users_model(op)
    except BadInput as error:
        raise BadInput(error.message, f"op_file.{error.field}".rstrip(".")) from None
    if name not in (None, op.name):
        raise BadInput(f"is {name!r:.60}, but its op file says {op.name}", "op")
    return op


def users_model(op: OpFile) -> type[Case]:
    return _model_of(op.core_text)


@lru_cache(256)
def _model_of(op_text: str) -> type[Case]:
    return case_model(read_op(op_text))


def parse_case(fields: object) -> Case:
    """Raises a ValidationError whose findings are already in words for the user."""
    if isinstance(fields, Case):
        return fields
    try:
        if not isinstance(fields, dict):
            raise BadInput("a case is a table of fields, such as op and shape")
        op = op_of(fields.get("op"), fields.get("op_file"))
        if fields.get("op_file") is None:
            model = OPS[op.name]
        else:
            model, fields = users_model(op), fields | {"op": op.name, "op_file": op.meaning}
        return model.model_validate(fields)
    except BadInput as error:
        findings = [error]
    except ValidationError as error:
        findings = explain(error.errors(), model, fields)
    details = [InitErrorDetails(type="value_error", input=None, ctx={"error": f}) for f in findings]
    raise ValidationError.from_exception_data("case", details)


class _CaseOfAUsersOp(Case):
    """A case of an op of your own, with the fields that its op file gives it."""

    model_config = ConfigDict(extra="allow", title="own-op")

    op_file: dict[str, Any]


# The union only describes the cases in the API's schema. As part of every model that holds a case,
# it would add a second to the start of each command.
AnyCase = Annotated[
    Case,
    GetPydanticSchema(
        lambda _, build: core_schema.no_info_plain_validator_function(
            parse_case, serialization=core_schema.simple_ser_schema("any")
        ),
        lambda _, describe: describe(
            TypeAdapter(Union[*OPS.values(), _CaseOfAUsersOp]).core_schema
        ),
    ),
]
