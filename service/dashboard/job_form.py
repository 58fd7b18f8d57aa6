"""From the new-job form to a job, and from whatever is wrong back to the field that caused it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.notation import case_fields, pairs
from opgauge.base.validation import explain
from opgauge.files.documents import parse_document, parse_json, parse_toml, tables
from opgauge.files.jobs import parse_shape
from opgauge.kernel.manifest import is_source_text
from opgauge.wire.job import JobSpec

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
    source: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)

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

    def spec(self) -> JobSpec:
        found: list[BadInput] = []
        job = _given(
            bench=bool(self.bench),
            sanitize=bool(self.sanitize),
            against=self.against and "builtin",
            tune=self.tune,
            devices=_given(backend=self.backend, id=self.device),
        )
        with _noting(found, "labels"):
            job["labels"] = pairs(_lines(self.labels), "labels")
        with _noting(found, "manifest"):
            job |= _given(kernel=self._kernel())
        op = self.op or str(job.get("kernel", {}).get("op", ""))
        if self.shapes or not found:
            with _noting(found, "shapes"):
                job |= self._cases(op)
        if not found:
            try:
                return JobSpec.model_validate(job)
            except ValidationError as error:
                found = explain(error.errors(), JobSpec, job)
        raise FormErrors(self.placed(found))

    def placed(self, errors: Iterable[BadInput]) -> dict[str, str]:
        """By the form's field; under "" what belongs to none."""
        lines: dict[str, list[str]] = {}
        for error in errors:
            places = (to for path, to in _PLACES.items() if re.fullmatch(path, error.field))
            place = error.field if error.field in vars(self) else next(places, "")
            # A job that is wrong as a whole has a kernel that does not fit the rest.
            if self.manifest and (not error.field or (place == "op" and not self.op)):
                place = "manifest"
            inner = re.sub(r"^(cases\.\d+(\.shape[.\d]*)?|kernel|labels)\.?", "", error.field)
            line = error.message if inner in ("", place) else f"{inner}: {error.message}"
            lines.setdefault(place, []).append(line)
        return {place: "\n".join(list(dict.fromkeys(own))[:8]) for place, own in lines.items()}

    def _cases(self, op: str) -> dict[str, Any]:
        shapes = _lines(self.shapes)
        if not shapes and self.fields:
            raise BadInput("describe the cases that shapes make; give a shape too", "fields")
        if not shapes and not self.suite:
            raise BadInput("give a shape, or pick a suite")
        if shapes and not op:
            raise BadInput("a shape needs an op", "op")
        if len(shapes) > limits.CASES_PER_JOB:
            raise BadInput(f"the limit is {limits.CASES_PER_JOB} cases")
        if (len(shapes) - 1) * len(self.fields) > limits.MIB:
            raise BadInput("are too long to repeat for so many shapes; use a job file", "fields")
        shared = _given(op=op, dtype=self.dtype) | case_fields(_lines(self.fields), "fields")
        own = [shared | {"shape": parse_shape(shape, "shapes")} for shape in shapes]
        only = self.suite and _given(op=self.op, dtype=self.dtype and [self.dtype])
        return _given(cases=own, suite=self.suite, only=only)

    def _kernel(self) -> dict[str, Any] | None:
        if not self.manifest:
            if self.source or self.headers:
                raise BadInput("a source needs a manifest that says how to launch it")
            return None
        is_json = self.manifest.lstrip().startswith(("{", "//", "/*"))
        manifest = parse_document(self.manifest, parse_json if is_json else parse_toml)
        if isinstance(manifest.get("op"), str):
            manifest["op"] = manifest["op"].strip().lower()
        files = dict(self.headers)
        if "" in files or len(files) < len(self.headers):
            raise BadInput("each file needs a name of its own", "headers")
        if not isinstance(inline := manifest.get("files") or {}, dict):
            return manifest
        files = inline | files
        missing = [name for name in _source_names(manifest) if name not in files]
        if missing and not self.source:
            raise BadInput(f"the manifest names {missing[0]}; paste its text here", "source")
        if self.source and not missing:
            raise BadInput('the manifest must name it, as in source = "kernel.cl"', "source")
        if missing[1:]:
            raise BadInput(f"the manifest also names {missing[1]}; add it here", "headers")
        pasted = dict.fromkeys(missing, self.source)
        return _given(backend=self.backend) | manifest | {"files": pasted | files}


def _source_names(manifest: dict[str, Any]) -> list[str]:
    variants = [variant for _, variant in tables(manifest.get("variant"))]
    launches = [launch for variant in variants for _, launch in tables(variant.get("launch"))]
    sources = [owner.get("source") for owner in (manifest, *variants, *launches)]
    return list(dict.fromkeys(s for s in sources if isinstance(s, str) and not is_source_text(s)))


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
