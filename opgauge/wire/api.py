"""The service's small answers: errors, uploads, and what it knows of ops, suites and devices."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.wire.device import Device

ErrorCode = Literal[
    "bad_input",
    "unauthorized",
    "forbidden",
    "not_found",
    "conflict",
    "no_device",
    "too_large",
    "too_many_jobs",
    "unavailable",
    "internal",
]


class FieldError(Answer):
    field: str = Field(examples=["cases.0.shape"])
    """A dotted path into the body, or a parameter's name. Empty for the request as a whole."""
    message: str


class ErrorBody(Answer):
    """The body of every 4xx and 5xx answer."""

    code: ErrorCode
    detail: str
    """For people: a line for each field, with its cause."""
    errors: list[FieldError] = Field(default_factory=list)


class Health(Answer):
    status: Literal["ok"] = "ok"
    version: str


class Blob(Answer):
    id: str
    """The SHA-256 of the bytes."""
    size: int


class OpInfo(Answer):
    name: str
    description: str
    case_schema: dict[str, Any]
    """The JSON Schema of this op's cases."""
    builtin: bool = True
    op_file: dict[str, Any] = Field(default_factory=dict)
    """Its axes, fields, tensors and formulas."""


class SuiteInfo(Answer):
    name: str
    cases: dict[str, int]
    """How many cases each op has in it."""


class DeviceStatus(Device):
    online: bool
    """A worker stands ready for it."""
    healthy: bool
    """False while it is set aside, having failed the health check after a crash or time-out."""
    custom_code: bool
    """Its worker runs code that users submit."""
    last_seen: datetime


class Pruned(Answer):
    samples: int
    """Results that lost their timing samples."""
    blobs: int
    blob_bytes: int
    devices: int
    """Those forgotten, having been offline so long. Their results stay."""
