"""Failures that a team has looked at and accepted, for now."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from opgauge.base.models import AnyLetterCase, Backend, Request
from opgauge.base.validation import suggest, validate
from opgauge.files.jobs import parse_shape
from opgauge.ops import OPS
from opgauge.ops.case import Case
from opgauge.wire.result import Result


def _spaced(text: str) -> str:
    """A name that was copied from a web page may hold no-break spaces."""
    return " ".join(text.split())


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Text = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_not_blank)]
Excusable = Literal["fail", "crash", "timeout", "compile_error"]


class KnownFailure(Request):
    """Every field that is given must match."""

    reason: Text
    backend: Backend | None = None
    device: Text | None = None
    """A substring of the name, in any letter case."""
    driver: Text | None = None
    """Whole words, or the leading parts of a version: 580 matches 580.95.05, but not 1580."""
    op: Annotated[str, AnyLetterCase] | None = None
    case: Text | dict[str, Any] | None = None
    """One case by its title, as reports print it, or every case that has these fields."""
    verdict: Annotated[Excusable, AnyLetterCase] | None = None

    @field_validator("backend", "device", "driver", "op", "case", "verdict", mode="before")
    @classmethod
    def _has_a_value(cls, value: object) -> object:
        if value in (None, {}):
            raise ValueError("is empty, which would excuse more than is meant; fill it or drop it")
        return value

    @field_validator("op")
    @classmethod
    def _is_an_op(cls, op: str | None) -> str | None:
        if op is not None and op not in OPS:
            raise ValueError(f"{op!r} is unknown; {suggest(op, list(OPS))}")
        return op

    @field_validator("driver", mode="before")
    @classmethod
    def _kept_its_digits(cls, driver: object) -> object:
        if isinstance(driver, float):
            raise ValueError("write a version in quotes; as a number, 580.10 would be 580.1")
        return driver

    @field_validator("case")
    @classmethod
    def _spelt_as_cases_are(cls, case: str | dict[str, Any] | None) -> object:
        if isinstance(case, dict):
            return {name: _field_value(name, value) for name, value in case.items()}
        return case and _as_printed(case)

    @model_validator(mode="after")
    def _is_selective(self) -> Self:
        if not any((self.backend, self.device, self.driver, self.op, self.case)):
            raise ValueError("this would excuse everything; name a backend, device, op or case")
        return self

    @classmethod
    def of(cls, result: Result) -> Self:
        """The entry that excuses just this failure."""
        device = result.device
        return cls.model_validate(
            {
                "reason": result.reason or result.verdict,
                "backend": device.backend,
                "device": device.name,
                "case": result.case.title(),
                "verdict": result.verdict,
            }
            | ({"driver": device.driver} if device.driver.strip() else {})
        )

    def covers(self, result: Result) -> bool:
        """Whether the entry is about this case and device, whatever the verdict."""
        device = result.device
        return (
            self.backend in (None, device.backend)
            and self.op in (None, result.case.op)
            and _spaced(self.device or "").casefold() in _spaced(device.name).casefold()
            and self._covers_driver(device.driver)
            and self._covers_case(result.case)
        )

    def excuses(self, result: Result) -> bool:
        excused = get_args(Excusable) if self.verdict is None else (self.verdict,)
        return result.verdict in excused and self.covers(result)

    def _covers_driver(self, driver: str) -> bool:
        if self.driver is None:
            return True
        pattern = rf"(?<![\w.]){re.escape(_spaced(self.driver))}(?!\w)"
        return re.search(pattern, _spaced(driver), re.IGNORECASE) is not None

    def _covers_case(self, case: Case) -> bool:
        if isinstance(self.case, str):
            return _spaced(self.case) == _spaced(case.title())
        return all(getattr(case, name, None) == value for name, value in (self.case or {}).items())


class KnownFailures(Request):
    failure: list[KnownFailure] | None = None
    """YAML has null here once the last entry is deleted."""


def _as_printed(title: str) -> str:
    """A title with a formula, or with a `#` and a hash, can only be a copy."""
    op, *words = title.lower().split()
    if "#" in title or (op == "extra-fuse" and "=" in words):
        return title
    fields: dict[str, object] = {"op": op}
    for word in words:
        name, _, value = word.rpartition("=")
        name = name or ("shape" if word[0].isdigit() else "dtype")
        fields[name] = _field_value(name, value)
    if op not in OPS or "shape" not in fields:
        raise ValueError(f"{title!r} is not a case's title, such as 'layernorm 8x37 f16 rms=true'")
    return validate(OPS[op], fields).title()


def _field_value(name: str, value: object) -> object:
    """The value as a case would hold it, so that `float16` matches `f16`."""
    fields = [op.model_fields[name] for op in OPS.values() if name in op.model_fields]
    if not fields:
        known = sorted({field for op in OPS.values() for field in op.model_fields})
        raise ValueError(f"{name} is no field of a case; {suggest(name, known)}")
    if name == "shape" and isinstance(value, str):
        value = parse_shape(value)
    for field in fields:
        try:
            return TypeAdapter(field.rebuild_annotation()).validate_python(value)
        except ValidationError:
            continue
    raise ValueError(f"no case has {name} = {value!r}")
