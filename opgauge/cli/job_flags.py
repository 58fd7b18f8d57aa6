"""A job from a file or a stored job, with the flags of `opgauge run` laid over it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from opgauge.base.errors import BadInput
from opgauge.base.models import Backend
from opgauge.base.notation import case_fields, pairs
from opgauge.base.validation import validate
from opgauge.cli.options import given, listed
from opgauge.client.api import Client
from opgauge.files import LocalJob, make_job
from opgauge.files.documents import blaming, read_as
from opgauge.files.jobs import parse_shape
from opgauge.files.ops import with_op_file
from opgauge.files.root import reading_in
from opgauge.gate.ci import ci_labels
from opgauge.kernel.manifest import Manifest
from opgauge.ops import OPS, op_of
from opgauge.ops.case import Case
from opgauge.wire.device import DeviceKind, DeviceSelector
from opgauge.wire.job import JobSpec
from opgauge.wire.job_cases import SuitePart

_FLAGS = {
    "devices.name": "device",
    "devices.id": "device-id",
    "devices.tags": "tag",
    "labels": "label",
    "timeout_s": "timeout",
    "deadline_s": "deadline",
    "explore_s": "explore",
}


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
        return self._over(read_as(path, "a job file") if path else {}, path)

    def over_stored(self, client: Client, job_id: str, index: int | None) -> LocalJob:
        spec = client.spec(job_id)
        fields = dict(spec) | {"labels": {}, "devices": spec.devices.model_dump()}
        if index is not None:
            result = next(client.results(job_id, index=index), None)
            if result is None:
                raise BadInput(f"job {job_id} has no result for a case {index}", "--case")
            fields |= {"cases": [result.case], "suite": None, "explore_s": None}
        if self.shapes:
            fields |= {"set": {}, "only": {}, "explore_s": None}
        return self._over(fields, None)

    def _over(self, fields: dict[str, Any], path: Path | None) -> LocalJob:
        labels = pairs(self.labels, "--label")
        # Checked apart from the file, so that the file is not blamed for a flag.
        with _blaming_flags():
            validate(
                JobSpec, {"suite": "smoke", "devices": self.devices, "labels": labels} | self.plain
            )
        named = self._named_op(fields.get("cases"))
        if self.shapes:
            # The flags' cases come last, when the kernel has named its op.
            fields |= {"cases": [], "suite": "smoke"}
        elif not (path or fields or self.plain.keys() & {"suite", "explore_s"}):
            raise BadInput("there are no cases; give a job file, --suite, or --op and --shape")
        fields |= self.plain | self._kernels()
        fields["devices"] = _laid_over(fields.get("devices") or {}, self.devices)
        fields["labels"] = _laid_over(
            _laid_over(ci_labels(os.environ), fields.get("labels") or {}), labels
        )
        if self.assignments and not self.shapes:
            fields["set"] = _laid_over(fields.get("set") or {}, case_fields(self.assignments))
        if path:
            with blaming(path), reading_in(path.parent):
                job = make_job(fields, path.parent)
        else:
            job = make_job(fields)
        if not (self.op or self.dtypes or self.shapes):
            return job
        return self._narrowed(job, named or self._named_op([*job.manifests, *job.cases], True))

    def _kernels(self) -> dict[str, Any]:
        against = (
            self.against if self.against in (None, "builtin") else Path(self.against).absolute()
        )
        return given(kernel=self.kernel and self.kernel.absolute(), against=against)

    def _named_op(self, owners: object, is_last_chance: bool = False) -> dict[str, Any]:
        """`--op` is a path, the name of a user's op that the job has, or a built-in op."""
        known = (
            [x for x in owners if isinstance(x, Case | Manifest)]
            if isinstance(owners, list)
            else []
        )
        if not self.op:
            return next(
                ({"op": x.op, "op_file": x.op_file} for x in known if isinstance(x, Manifest)), {}
            )
        named = with_op_file({"op": self.op}, Path())
        for owner in known:
            if owner.op == named["op"]:
                named.setdefault("op_file", owner.op_file)
        if "op_file" not in named and not is_last_chance:
            return {}
        with _blaming_flags():
            op_of(named["op"], named.get("op_file"))
        return named

    def _narrowed(self, job: LocalJob, op: dict[str, Any]) -> LocalJob:
        with _blaming_flags():
            dtypes = validate(SuitePart, {"dtype": listed(self.dtypes)}).dtype
        only = dict(job.only) | op | ({"dtype": dtypes} if dtypes else {})
        suite = job.suite if "suite" in self.plain or not self.shapes else None
        cases: list[object] = [
            case
            for case in job.cases
            if op.get("op", case.op) == case.op and case.dtype in (dtypes or [case.dtype])
        ]
        if self.shapes and not op:
            raise BadInput(f"needs --op: one of {', '.join(OPS)}, or an op file", "--shape")
        cases += [
            op | given(shape=parse_shape(shape, "--shape"), dtype=dtype or None)
            for shape in self.shapes
            for dtype in dtypes or [""]
        ]
        has_more = suite or (job.explore_s and not job.cases)
        if not (cases or has_more):
            raise BadInput("--op and --dtype leave no case of the job")
        narrowed = make_job(
            dict(job)
            | {
                "cases": cases,
                "suite": suite,
                "only": only if has_more else {},
                "set": job.set | case_fields(self.assignments),
            }
        )
        narrowed.blobs.update(job.blobs)
        return narrowed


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
