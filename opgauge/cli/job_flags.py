"""A job from a file or a stored job, with the flags of `opgauge run` laid over it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from opgauge.base.errors import BadInput
from opgauge.base.models import Backend, Request
from opgauge.base.notation import case_fields, pairs
from opgauge.base.validation import suggest, validate
from opgauge.cli.options import given, listed
from opgauge.client.api import Client
from opgauge.files import LocalJob, make_job
from opgauge.files.documents import blaming, read_document
from opgauge.files.jobs import parse_shape
from opgauge.gate.ci import ci_labels
from opgauge.ops import OPS, suites
from opgauge.tensor.dtypes import FloatType
from opgauge.wire.device import DeviceKind, DeviceSelector
from opgauge.wire.job import JobSpec

_FLAGS = {
    "devices.name": "device",
    "devices.id": "device-id",
    "devices.tags": "tag",
    "labels": "label",
    "timeout_s": "timeout",
    "deadline_s": "deadline",
}


class _Dtypes(Request):
    dtype: list[FloatType]


@dataclass(frozen=True)
class JobFlags:
    op: str | None
    shapes: list[str]
    dtypes: list[str]
    assignments: list[str]
    kernel: Path | None
    against: str | None
    devices: dict[str, Any]
    labels: list[str]
    plain: dict[str, Any]
    """Job fields that a flag sets as it is."""

    def over_file(self, path: Path | None) -> LocalJob:
        fields = read_document(path) if path else {}
        if "variant" in fields:
            raise BadInput(f"{path} is a kernel's manifest; run it with --kernel and a --suite")
        return self._over(fields, path)

    def over_stored(self, client: Client, job_id: str, index: int | None) -> LocalJob:
        spec = client.spec(job_id)
        fields = dict(spec) | {"labels": {}, "devices": spec.devices.model_dump()}
        if index is not None:
            result = next(client.results(job_id, index=index), None)
            if result is None:
                raise BadInput(f"job {job_id} has no result for a case {index}", "--case")
            fields |= {"cases": [result.case], "suite": None}
        return self._over(fields, None)

    def _over(self, fields: dict[str, Any], path: Path | None) -> LocalJob:
        labels = pairs(self.labels, "--label")
        # Checked apart from the file, so that the file is not blamed for a flag.
        with _blaming_flags():
            validate(
                JobSpec, {"suite": "smoke", "devices": self.devices, "labels": labels} | self.plain
            )
        if self.shapes:
            # The flags' cases come last, when the kernel has named its op.
            fields |= {"cases": [], "suite": "smoke"}
        elif self.assignments:
            raise BadInput("describes the case that --shape makes; give that too", "--set")
        elif not (path or fields or "suite" in self.plain):
            raise BadInput("there are no cases; give a job file, --suite, or --op and --shape")
        fields |= self.plain | self._kernels()
        fields["devices"] = _laid_over(fields.get("devices", {}), self.devices)
        fields["labels"] = _laid_over(
            _laid_over(ci_labels(os.environ), fields.get("labels", {})), labels
        )
        with blaming(path) if path else nullcontext():
            job = make_job(fields, path.parent if path else ".")
        if not self.shapes:
            return self._narrowed(job)
        suite = self._narrowed(job).cases if "suite" in self.plain else []
        return make_job(dict(job) | {"cases": [*self._cases(job), *suite], "suite": None})

    def _kernels(self) -> dict[str, Any]:
        against = (
            self.against if self.against in (None, "builtin") else Path(self.against).absolute()
        )
        return given(kernel=self.kernel and self.kernel.absolute(), against=against)

    def _op(self, job: JobSpec) -> str | None:
        return op_named(self.op) if self.op else next((k.op for k in job.manifests), None)

    def _cases(self, job: JobSpec) -> list[dict[str, Any]]:
        if (op := self._op(job)) is None:
            raise BadInput(f"needs --op, one of {', '.join(OPS)}", "--shape")
        return [
            given(op=op, shape=parse_shape(shape, "--shape"), dtype=dtype)
            | case_fields(self.assignments)
            for shape in self.shapes
            for dtype in self._dtypes() or [None]
        ]

    def _dtypes(self) -> list[Any]:
        with _blaming_flags():
            return validate(_Dtypes, {"dtype": listed(self.dtypes)}).dtype

    def _narrowed(self, job: LocalJob) -> LocalJob:
        if not (self.op or self.dtypes or self.shapes):
            return job
        op, dtypes = self._op(job), self._dtypes()
        cases = [
            case
            for case in [*job.cases, *(suites.expand(job.suite, op) if job.suite else [])]
            if op in (None, case.op) and (not dtypes or case.dtype in dtypes)
        ]
        if not cases:
            raise BadInput("--op and --dtype leave no case of the job")
        narrowed = make_job(dict(job) | {"cases": cases, "suite": None})
        narrowed.blobs.update(job.blobs)
        return narrowed


def op_named(text: str) -> str:
    op = text.strip().lower()
    if op not in OPS:
        raise BadInput(f"{op!r} is unknown; {suggest(op, list(OPS))}", "--op")
    return op


def required_device(text: str) -> DeviceSelector:
    """A back end, a kind, a part of a name, or fields such as `backend=vulkan,name=H200`."""
    fields: dict[str, Any] = (
        pairs(text.split(","), "--require") if "=" in text else {_field_of(text): text.strip()}
    )
    if not all(fields.values()):
        raise BadInput(f"{text!r} would match any device; is a variable unset?", "--require")
    if "tags" in fields:
        fields["tags"] = fields["tags"].split("+")
    try:
        return validate(DeviceSelector, fields)
    except BadInput as error:
        raise BadInput(str(error), "--require") from None


def _field_of(word: str) -> str:
    for field, words in (("backend", Backend), ("kind", DeviceKind)):
        if word.strip().lower() in get_args(get_args(words)[0]):
            return field
    return "name"


@contextmanager
def _blaming_flags() -> Iterator[None]:
    """The user wrote `--timeout`, and has never heard of `timeout_s`."""
    try:
        yield
    except BadInput as error:
        field = re.sub(r"(?<=^labels)\..*|\.[0-9]+$", "", error.field, flags=re.DOTALL)
        flag = _FLAGS.get(field, field.removeprefix("devices."))
        raise BadInput(error.message, f"--{flag}") from None


def _laid_over(lower: object, upper: object) -> object:
    """What is not a table is passed on, for validation to name."""
    if not isinstance(lower, dict):
        return lower
    return lower | upper if isinstance(upper, dict) else upper
