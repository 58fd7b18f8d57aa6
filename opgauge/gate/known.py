"""Failures that a team has looked at and accepted, for now."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from opgauge.base.models import AnyLetterCase, Backend, Request
from opgauge.base.validation import suggest, validate
from opgauge.files.jobs import parse_shape
from opgauge.gate.symptoms import Symptom, is_unsteady, symptoms_of, worsening
from opgauge.ops import OPS, parse_case
from opgauge.ops.case import Case
from opgauge.wire.comparison import Missing
from opgauge.wire.device import Device
from opgauge.wire.result import Result

_TITLE_WORDS = 64


def _spaced(text: str) -> str:
    """A name that was copied from a web page may hold no-break spaces."""
    return " ".join(text.split())


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Text = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_not_blank)]
Excusable = Literal["fail", "crash", "timeout", "compile_error", "unsupported", "missing"]
"""A verdict, or `missing` for what the baseline ran and the job did not."""
_BUILTIN = "builtin"


class KnownFailure(Request):
    """Every field that is given must match."""

    reason: Text
    kernel: Text | None = None
    """A manifest's name, a program's entry point, or `builtin`."""
    backend: Backend | None = None
    device: Text | None = None
    """A substring of the name, in any letter case."""
    driver: Text | None = None
    """Whole words, or the leading parts of a version: 580 matches 580.95.05, but not 1580."""
    op: Annotated[str, AnyLetterCase] | None = None
    case: Text | dict[str, Any] | None = None
    """One case by its title, as reports print it, or every case that has these fields."""
    verdict: Annotated[Excusable, AnyLetterCase] | None = None
    problems: tuple[Symptom, ...] | None = None
    """A failure is excused only if it has no other problems than these, and none is worse."""

    @field_validator(
        "kernel", "backend", "device", "driver", "op", "case", "verdict", "problems", mode="before"
    )
    @classmethod
    def _has_a_value(cls, value: object) -> object:
        if value in (None, {}):
            raise ValueError("is empty, which would excuse more than is meant; fill it or drop it")
        return value

    @field_validator("op")
    @classmethod
    def _is_an_op(cls, op: str | None) -> str | None:
        return op and _not_misspelt(op)

    @field_validator("driver", mode="before")
    @classmethod
    def _kept_its_digits(cls, driver: object) -> object:
        if isinstance(driver, float):
            raise ValueError("write a version in quotes; as a number, 580.10 would be 580.1")
        return driver

    @field_validator("case")
    @classmethod
    def _spelt_as_cases_are(cls, case: str | dict[str, Any] | None, info: ValidationInfo) -> object:
        if isinstance(case, dict):
            is_users = info.data.get("op") not in (None, *OPS)
            return {
                name: value
                if is_users and name not in Case.model_fields
                else _field_value(name, value)
                for name, value in case.items()
            }
        return case and _as_printed(case)

    @model_validator(mode="after")
    def _is_selective(self) -> Self:
        if not any((self.kernel, self.backend, self.device, self.driver, self.op, self.case)):
            raise ValueError("this would excuse everything; name a kernel, device, op or case")
        return self

    @classmethod
    def of(cls, result: Result) -> Self:
        """The entry that excuses just this failure."""
        device, symptoms = result.device, symptoms_of(result)
        if is_unsteady(result):
            symptoms = tuple(Symptom(kind=each.kind, tensor=each.tensor) for each in symptoms)
        return cls.model_validate(
            {
                "reason": result.reason or result.verdict,
                "kernel": result.kernel_name or _BUILTIN,
                "backend": device.backend,
                "device": device.name,
                "case": _title_without_program(result.case),
                "verdict": result.verdict,
            }
            | ({"driver": device.driver} if device.driver.strip() else {})
            | ({"problems": symptoms} if result.verdict == "fail" else {})
        )

    @classmethod
    def of_missing(cls, missing: Missing, case: Case) -> Self:
        """The entry that accepts a device's absence, or that the kernel declines this case."""
        fields = {
            "kernel": missing.kernel_name or _BUILTIN,
            "backend": missing.device.backend,
            "device": missing.device.name,
        }
        if not missing.declined:
            fields |= {"reason": "the device is missing", "verdict": "missing"}
        else:
            fields |= {"reason": "the kernel no longer takes it", "verdict": "unsupported"}
            fields["case"] = _title_without_program(case)
        return cls.model_validate(fields)

    def covers(self, case: Case, device: Device, kernel_name: str | None) -> bool:
        """Whether the entry is about this case, device and kernel, whatever came of them."""
        return (
            self.kernel in (None, kernel_name or _BUILTIN)
            and self.backend in (None, device.backend)
            and self.op in (None, case.op)
            and _spaced(self.device or "").casefold() in _spaced(device.name).casefold()
            and self._covers_driver(device.driver)
            and self._covers_case(case)
        )

    def excuses(self, result: Result) -> bool:
        return self._is_about(result) and not self._worsening(result)

    def objection(self, result: Result) -> str | None:
        """Why the entry does not excuse a failure that it is about."""
        excess = self._worsening(result) if self._is_about(result) else None
        return excess and f"worse than the known failure: {excess}"

    def accepts_missing(self, case: Case, missing: Missing) -> bool:
        verdict = "unsupported" if missing.declined else "missing"
        return self._allows(verdict) and self.covers(case, missing.device, missing.kernel_name)

    def _is_about(self, result: Result) -> bool:
        return self._allows(result.verdict) and self.covers(
            result.case, result.device, result.kernel_name
        )

    def _allows(self, verdict: str) -> bool:
        if self.verdict is not None:
            return verdict == self.verdict
        return verdict in get_args(Excusable) if self.problems is None else verdict == "fail"

    def _worsening(self, result: Result) -> str | None:
        return None if self.problems is None else worsening(self.problems, result)

    def _covers_driver(self, driver: str) -> bool:
        if self.driver is None:
            return True
        pattern = rf"(?<![\w.]){re.escape(_spaced(self.driver))}(?!\w)"
        return re.search(pattern, _spaced(driver), re.IGNORECASE) is not None

    def _covers_case(self, case: Case) -> bool:
        if isinstance(self.case, str):
            # An entry that names a kernel follows its program through edits.
            titles = [case.title(), *([_title_without_program(case)] if self.kernel else [])]
            return _spaced(self.case) in map(_spaced, titles)
        return all(getattr(case, name, None) == value for name, value in (self.case or {}).items())


class KnownFailures(Request):
    failure: list[KnownFailure] | None = None
    """YAML has null here once the last entry is deleted."""


def _title_without_program(case: Case) -> str:
    if case.has_custom_code:
        case = parse_case({name: v for name, v in case.brief().items() if name != "program"})
    return case.title()


def _not_misspelt(op: str) -> str:
    """A name that is not close to a built-in op's may be a user's own."""
    if op not in OPS and (near := get_close_matches(op[:64], OPS, n=1, cutoff=0.87)):
        raise ValueError(f"{op!r} is unknown; did you mean {near[0]}?")
    return op


@lru_cache(4096)
def _as_printed(title: str) -> str:
    """A title with a formula, a hash or a user's op can only be a copy."""
    op, *words = title.lower().split()
    if not words or len(words) > _TITLE_WORDS or not words[0][0].isdigit():
        raise ValueError(f"{title!r} is not a case's title, such as 'layernorm 8x37 f16 rms=true'")
    if "#" in title or "=" in words or _not_misspelt(op) not in OPS:
        return title
    fields: dict[str, Any] = {"op": op, "dtypes": {}}
    for word in words:
        name, _, value = word.rpartition("=")
        name = name or ("shape" if word[0].isdigit() else "dtype")
        if name.startswith("dtypes."):
            fields["dtypes"][name.removeprefix("dtypes.")] = value
        else:
            fields[name] = _field_value(name, value)
    return validate(OPS[op], fields).title()


def _field_value(name: str, value: object) -> object:
    """The value as a case would hold it, so that `float16` matches `f16`."""
    if name not in _field_types():
        raise ValueError(f"{name} is no field of a case; {suggest(name, sorted(_field_types()))}")
    if name == "shape" and isinstance(value, str):
        value = parse_shape(value)
    for field_type in _field_types()[name]:
        try:
            return field_type.validate_python(value)
        except ValidationError:
            continue
    raise ValueError(f"no case has {name} = {value!r}")


@cache
def _field_types() -> dict[str, list[TypeAdapter[Any]]]:
    types: dict[str, list[TypeAdapter[Any]]] = {}
    for op in OPS.values():
        for name, field in op.model_fields.items():
            types.setdefault(name, []).append(TypeAdapter(field.rebuild_annotation()))
    return types
