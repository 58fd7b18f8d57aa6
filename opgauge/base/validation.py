"""Turns pydantic's findings into the few lines that a user needs: each field, and its cause."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from opgauge.base import limits
from opgauge.base.errors import BadInput

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]

_MOST_SUGGESTED = 60
_LONGEST_QUOTE = 60
_KINDS = {
    "bool_type": "true or false",
    "int_type": "a number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "named fields",
    "model_type": "named fields",
}


def validate(model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first, *others = explain(error.errors(), model, fields)
        lines = [first.message, *map(str, others)]
        raise BadInput("\n".join(lines), first.field) from None


def explain(
    errors: Sequence[Mapping[str, Any]], model: type[BaseModel], fields: object
) -> list[BadInput]:
    """One finding for each wrong field, up to the limit. Of a union, only the member that was
    meant is heard."""
    placed = [(_place(error, fields), error) for error in errors]
    # A misspelt name also leaves a field missing, so it goes first.
    placed.sort(key=lambda pair: (pair[1]["type"] != "extra_forbidden", _is_vague(pair[1])))
    parents = {place[:length] for place, _ in placed for length in range(len(place))}
    findings: dict[Location, BadInput] = {}
    for place, error in placed:
        if place not in findings and not (place in parents and _is_vague(error)):
            kinds = [_KINDS.get(other["type"]) for at, other in placed if at == place]
            cause = _cause(_of_any_kind(error, kinds), model)
            findings[place] = BadInput(cause, ".".join(map(str, place)))
        if len(findings) == limits.MISTAKES:
            break
    return list(findings.values())


def suggest(name: str, known: Sequence[str]) -> str:
    # Both may come from a user, and a comparison costs the product of two lengths.
    offered = [each for each in known[:_MOST_SUGGESTED] if len(each) <= _LONGEST_QUOTE]
    if near := difflib.get_close_matches(name[:_LONGEST_QUOTE].lower(), offered, n=1):
        return f"did you mean {near[0]}?"
    return f"use one of {', '.join(offered)}{', ...' if len(offered) < len(known) else ''}"


def _of_any_kind(error: Mapping[str, Any], kinds: list[str | None]) -> Mapping[str, Any]:
    """A value that is of no member's kind is told all of them, and not only the first."""
    if len(kinds) < 2 or None in kinds:
        return error
    return {**error, "msg": f"should be {', or '.join(map(str, dict.fromkeys(kinds)))}"}


def _is_vague(error: Mapping[str, Any]) -> bool:
    """Whether it may only echo a finding further in, or come from the wrong member of a union."""
    return bool(error["type"].endswith(("_type", "_parsing", "literal_error", "too_short")))


def _raised(error: Mapping[str, Any]) -> BadInput | None:
    """A model's own validator may name the field that it blames."""
    raised = error.get("ctx", {}).get("error")
    return raised if isinstance(raised, BadInput) else None


def _place(error: Mapping[str, Any], fields: Any) -> Location:
    """The error's location without the names of union members, which the user never wrote."""
    place = []
    for depth, part in enumerate(error["loc"], start=1):
        if isinstance(fields, Mapping):
            found = part in fields
        else:
            is_index = isinstance(fields, list | tuple) and isinstance(part, int)
            found = is_index and part in range(len(fields))
        if found:
            fields = fields[part]
        if found or (error["type"] == "missing" and depth == len(error["loc"])):
            place.append(part)
    if (raised := _raised(error)) and raised.field:
        place.append(raised.field)
    return tuple(place)


def _cause(error: Mapping[str, Any], model: type[BaseModel]) -> str:
    match error["type"]:
        case "extra_forbidden":
            *parent, name = error["loc"]
            return f"no such field; {suggest(str(name), _field_names(model, parent))}"
        case "missing":
            return "is required"
        case "model_type":
            error = {**error, "msg": error["msg"].partition(" or instance of")[0]}
        case "value_error":
            raised = _raised(error)
            return raised.message if raised else str(error["msg"]).removeprefix("Value error, ")
    cause = str(error["msg"]).removeprefix("Input ")
    given = error.get("input")
    if isinstance(given, str | int | float | None):
        cause += f", not {repr(given)[:_LONGEST_QUOTE]}"
    return cause[:1].lower() + cause[1:]


def _field_names(model: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    models = [model]
    for part in location:
        members = [m for m in models if part == m.__name__]
        annotations = [a for m in models for name, a in _annotations(m).items() if name == part]
        models = members or [inner for a in annotations for inner in _models_in(a)] or models
    return list(dict.fromkeys(name for m in models for name in _annotations(m)))


def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
