"""Bases and field types shared by everything that crosses a wire."""

import hashlib
import json
import math
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer


class Request(BaseModel):
    """What a user writes. A field that we do not know is a misspelling, so it is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


class Answer(BaseModel):
    """What we write. Unknown fields are passed over, so an older reader survives a newer writer."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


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
