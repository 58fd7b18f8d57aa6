"""From the new-job form to a job, and from whatever is wrong back to the field that caused it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from starlette.datastructures import ImmutableMultiDict

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.notation import case_fields, pairs
from opgauge.base.validation import validate
from opgauge.files import LocalJob, make_job
from opgauge.files.jobs import parse_shape
from opgauge.files.kernels import read_manifest, whole_manifest
from opgauge.files.ops import with_op_file
from opgauge.files.sources import locate
from opgauge.kernel.manifest import Manifest
from opgauge.service.dashboard.given_files import GivenFiles, given_files

Fields = dict[str, Any]

_CHECKBOXES = ("bench", "sanitize", "against")
_FUSED_FIELDS = """extra-fuse needs its inputs and a formula for each output, such as:
tensors.x={}
reference.y=x * 2"""
# The first pattern that fits a job's field names the form's.
_PLACES = {
    r"cases\.\d+\.op": "op",
    r"cases\.\d+\.dtype": "dtype",
    r"cases(\.\d+\.shape.*)?": "shapes",
    r"cases\.\d+.*": "fields",
    r"kernel\.files.*": "headers",
    r"kernel.*": "manifest",
    r"devices.*": "device",
    r"labels.*": "labels",
    r"only\.op": "op",
    r"only\.dtype.*": "dtype",
    r"suite|only": "suite",
    r"tune": "tune",
}


class FormErrors(Exception):
    def __init__(self, by_field: dict[str, str]) -> None:
        self.by_field = by_field


@dataclass(frozen=True)
class JobForm:
    """The fields as they were typed."""

    suite: str = ""
    op: str = ""
    dtype: str = ""
    shapes: str = ""
    fields: str = ""
    backend: str = ""
    device: str = ""
    bench: str = ""
    sanitize: str = ""
    against: str = ""
    tune: str = ""
    labels: str = ""
    manifest: str = ""
    """A manifest, a job file or an op file."""
    source: str = ""
    """The one source that those name, and `headers` lacks."""
    headers: list[tuple[str, str]] = field(default_factory=list)
    """Any other files, pasted or uploaded, with their names."""

    @classmethod
    def of(cls, sent: ImmutableMultiDict[str, Any]) -> Self:
        def texts(name: str) -> list[str]:
            # Browsers send CRLF, which would give a kernel another hash than its file has.
            return [
                text.replace("\r\n", "\n").removeprefix("\ufeff") for text in sent.getlist(name)
            ]

        named = zip(map(str.strip, texts("header_name")), texts("header_text"), strict=False)
        plain = {each.name: texts(each.name) for each in fields(cls) if each.name != "headers"}
        return cls(
            **{name: given[-1] for name, given in plain.items() if given and given[-1].strip()},
            headers=[(name, text) for name, text in named if name or text.strip()],
        )

    def job(self) -> LocalJob:
        """With the bytes of its tensors."""
        found: list[BadInput] = []
        labels, shapes = {}, []
        with _noting(found, "labels"):
            labels = pairs(_lines(self.labels), "labels")
        with _noting(found, "shapes"):
            shapes = self._shapes()
        with _noting(found, ""), given_files(self.manifest, self.source, self._files()) as files:
            written, folder, op = self._written(files)
            if not found:
                asked = self._options(labels) | self._cases(written, op, shapes)
                job = make_job(_joined(written, asked), folder)
                files.require_all_used()
                job.blobs.update({key: _bytes(blob) for key, blob in job.blobs.items()})
                return job
        raise FormErrors(self.placed(found))

    def placed(self, errors: Iterable[BadInput]) -> dict[str, str]:
        """By the form's field; under "" what belongs to none."""
        lines: dict[str, list[str]] = {}
        for error in errors:
            places = (to for path, to in _PLACES.items() if re.fullmatch(path, error.field))
            is_ours = error.field in vars(self) and error.field not in _CHECKBOXES
            place = error.field if is_ours else next(places, "")
            inner = re.sub(r"^(cases\.\d+(\.shape[.\d]*)?|kernel|labels)\.?", "", error.field)
            if self._has_files and error.field.startswith("cases") and not self.shapes:
                place, inner = "manifest", error.field
            # A job that is wrong as a whole has files that do not fit the rest.
            elif self._has_files and (not place or (place == "op" and not self.op)):
                place = "manifest"
            line = error.message if inner in ("", place) else f"{inner}: {error.message}"
            lines.setdefault(place, []).append(line)
        return {place: "\n".join(list(dict.fromkeys(own))[:8]) for place, own in lines.items()}

    @property
    def _has_files(self) -> bool:
        return bool(self.manifest or self.source or self.headers)

    def _files(self) -> dict[str, str]:
        """Of two with one name the later counts, so that an upload replaces a file."""
        if any(not name for name, _ in self.headers):
            raise BadInput("each file needs a name", "headers")
        if len(self.headers) > limits.SOURCE_FILES:
            raise BadInput(f"the limit is {limits.SOURCE_FILES} files", "headers")
        return dict(self.headers)

    def _written(self, files: GivenFiles) -> tuple[Fields, Path, Fields]:
        """What the files say of the job, where their paths start, and the op that they are for."""
        name = files.name_of("job file")
        written, folder = files.take(name) if name else ({}, files.home)
        devices, kernel = written.get("devices"), written.get("kernel")
        backend = self.backend or (devices.get("backend") if isinstance(devices, dict) else None)
        if isinstance(kernel, str):
            kernel = read_manifest(locate(folder, kernel), backend)
        elif kernel is None and (manifest := files.name_of("manifest")):
            kernel = _manifest(*files.take(manifest), backend)
        if isinstance(kernel, Manifest):
            op = _given(op=kernel.op, op_file=kernel.op_file)
            return written | {"kernel": kernel}, folder, op
        if name:
            return written, folder, {}
        if op_file := files.name_of("op file"):
            return written, folder, with_op_file({"op": op_file}, folder)
        if self._has_files:
            raise BadInput("a source needs a manifest that says how to launch it")
        return written, folder, {}

    def _options(self, labels: dict[str, str]) -> Fields:
        return _given(
            bench=bool(self.bench),
            sanitize=bool(self.sanitize),
            against=self.against and "builtin",
            tune=self.tune != "none" and self.tune,
            devices=_given(backend=self.backend, id=self.device),
            labels=labels,
        )

    def _shapes(self) -> list[list[int]]:
        shapes = _lines(self.shapes)
        if len(shapes) > limits.CASES_PER_JOB:
            raise BadInput(f"the limit is {limits.CASES_PER_JOB} cases")
        if (len(shapes) - 1) * len(self.fields) > limits.MIB:
            raise BadInput("are too long to repeat for so many shapes; use a job file", "fields")
        return [parse_shape(shape, "shapes") for shape in shapes]

    def _cases(self, written: Fields, op: Fields, shapes: list[list[int]]) -> Fields:
        has_suite = self.suite or written.get("suite") or written.get("explore_s")
        if not shapes and self.fields:
            raise BadInput("describe the cases that shapes make; give a shape too", "fields")
        if not (shapes or has_suite or written.get("cases")):
            raise BadInput("give a shape, or pick a suite", "shapes")
        if shapes and written.get("cases"):
            raise BadInput("the job file has cases of its own; add the shapes there", "shapes")
        if not (shapes or has_suite) and (self.op or self.dtype):
            raise BadInput("the job file's cases have their own", "op" if self.op else "dtype")
        if op and self.op not in ("", op["op"]):
            raise BadInput(f"the files are for {op['op']}", "op")
        op = op or _given(op=self.op)
        # A kernel narrows the suite to its op by itself.
        part = {} if "kernel" in written else op
        only = has_suite and part | _given(dtype=self.dtype and [self.dtype])
        shared = self._shared(op) if shapes else {}
        cases = [shared | {"shape": shape} for shape in shapes]
        return _given(cases=cases, suite=self.suite, only=only)

    def _shared(self, op: Fields) -> Fields:
        """The fields of every shape's case."""
        listed = op | _given(dtype=self.dtype)
        others = case_fields(_lines(self.fields), "fields")
        if "shape" in others:
            raise BadInput("shape: write it under Shapes", "fields")
        for name in others.keys() & listed.keys():
            if others[name] != listed[name]:
                raise BadInput(f"{name}: it is {listed[name]} already; give it once", "fields")
        shared = listed | others
        if "op" not in shared:
            raise BadInput("a shape needs an op", "op")
        if shared["op"] == "extra-fuse" and not {"tensors", "reference"} <= shared.keys():
            raise BadInput(_FUSED_FIELDS, "fields")
        return shared


def _manifest(own: Fields, folder: Path, backend: str | None) -> Manifest:
    whole = whole_manifest(_given(backend=backend) | own, folder)
    try:
        return validate(Manifest, whole)
    except BadInput as error:
        # Some of its fields have the same names as the form's.
        raise BadInput(str(error), "manifest") from None


def _joined(written: Fields, asked: Fields, prefix: str = "") -> Fields:
    """A job file and the form's fields. Neither overrides the other."""
    joined = dict(written)
    for name, value in asked.items():
        other = written.get(name)
        if isinstance(value, dict) and isinstance(other, dict):
            value = _joined(other, value, f"{prefix}{name}.")
        elif other not in (None, [], value):
            raise BadInput(f"the job file says {other}; give it once", f"{prefix}{name}")
        joined[name] = value
    return joined


def _bytes(blob: Path | bytes) -> bytes:
    return blob.read_bytes() if isinstance(blob, Path) else blob


@contextmanager
def _noting(found: list[BadInput], place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        found.append(BadInput(error.message, error.field or place))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
