"""Keeps pydantic from making an error for each of a million wrong items."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import (
    ErrorDetails,
    InitErrorDetails,
    PydanticCustomError,
    ValidationError,
    core_schema,
)

from opgauge.base import limits

Schema = dict[str, Any]

# A wrong value makes one error for each member of its union.
_ENOUGH_ERRORS = 2 * limits.MISTAKES
_INNER_SCHEMAS = ("schema", "items_schema", "values_schema", "extras_schema", "choices", "fields")


def stop_at_first_mistake(schema: Any) -> None:
    """Makes each list, tuple, set and dict of a core schema give up at its first wrong item."""
    for collection in list(_unbounded_collections(schema)):
        collection["fail_fast"] = True


def stop_after_a_few_mistakes(schema: Any) -> None:
    """The same, but each goes on past a wrong item until it has enough to tell."""
    for collection in list(_unbounded_collections(schema)):
        inner: Any = collection | {"fail_fast": True}
        usual = limits.NAMES_PER_TABLE if inner["type"] == "dict" else None
        check = partial(_check_items, inner.get("max_length", usual))
        collection.clear()
        collection |= core_schema.no_info_wrap_validator_function(check, inner)


def _unbounded_collections(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from _unbounded_collections(member)
    elif isinstance(schema, dict) and not schema.get("fail_fast"):
        for part in _INNER_SCHEMAS:
            inner = schema.get(part)
            is_by_name = part in ("choices", "fields") and isinstance(inner, dict)
            yield from _unbounded_collections(list(schema[part].values()) if is_by_name else inner)
        if (
            schema["type"] in ("list", "set", "frozenset", "dict")
            or "variadic_item_index" in schema
        ):
            yield schema


def _check_items(
    most: int | None, given: object, validate: core_schema.ValidatorFunctionWrapHandler
) -> object:
    if not isinstance(given, list | tuple | dict):
        return validate(given)
    if most is not None and len(given) > most:
        raise ValueError(f"should have at most {most} items, not {len(given)}")
    # Every error further in would carry a copy of the name.
    if isinstance(given, dict) and any(len(str(name)) > limits.NAME_CHARS for name in given):
        raise ValueError(f"a name is longer than the limit of {limits.NAME_CHARS} characters")
    try:
        return validate(given)
    except ValidationError as error:
        found = error.errors(include_url=False)
    while len(found) < _ENOUGH_ERRORS and (later := _errors_after(found[-1], given, validate)):
        found += later
    raise ValidationError.from_exception_data("items", [_raisable(each) for each in found])


def _errors_after(
    last: ErrorDetails,
    given: list[Any] | tuple[Any, ...] | dict[Any, Any],
    validate: core_schema.ValidatorFunctionWrapHandler,
) -> list[ErrorDetails]:
    """Those of the next wrong item."""
    places = list(given) if isinstance(given, dict) else range(len(given))
    if not last["loc"] or last["loc"][0] not in places:
        return []
    start = places.index(last["loc"][0]) + 1  # type: ignore[arg-type]
    try:
        validate(
            dict(islice(given.items(), start, None)) if isinstance(given, dict) else given[start:]
        )
    except ValidationError as error:
        # An error with no location is about the length of what is left.
        later = [each for each in error.errors(include_url=False) if each["loc"]]
        if not isinstance(given, dict):
            for each in later:
                each["loc"] = (start + int(each["loc"][0]), *each["loc"][1:])
        return later
    return []


def _raisable(error: ErrorDetails) -> InitErrorDetails:
    kind = PydanticCustomError(error["type"], error["msg"], error.get("ctx"))
    return InitErrorDetails(type=kind, loc=error["loc"], input=error["input"])
