"""A job as a user writes it, made ready to send."""

import hashlib
import io
import re
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.files.documents import blaming, check_size, read_as, tables
from opgauge.files.kernels import load_manifest, read_manifest, whole_manifest, whole_program
from opgauge.files.ops import with_op_file
from opgauge.files.root import reading_in, require_inside, source_root
from opgauge.files.sources import locate
from opgauge.kernel.manifest import Manifest
from opgauge.wire.job import JobSpec

Blobs = dict[str, Path | bytes]


class LocalJob(JobSpec):
    """A job, with the tensors that `Client.submit` uploads for it."""

    _blobs: Blobs = PrivateAttr(default_factory=dict)

    @property
    def blobs(self) -> Blobs:
        """Each tensor's file or bytes, by its SHA-256."""
        return self._blobs


def load_job(path: str | Path, *, root: str | Path | None = None) -> LocalJob:
    """Read a job from JSON, TOML or YAML. Paths in it are relative to the file. Only files under
    `root` are read; left out, that is the file's repository, or else its folder."""
    path = Path(path)
    with source_root(root), reading_in(path.parent, for_caller=True), blaming(path):
        return make_job(read_as(path, "a job file"), path.parent)


def make_job(
    fields: Mapping[str, Any], folder: str | Path = ".", *, root: str | Path | None = None
) -> LocalJob:
    """A job from the fields of a job file. A tensor may also be a NumPy array. Only files under
    `root` are read. Left out, the fields may name any file, and a manifest has its own root."""
    with source_root(root), reading_in(Path(folder)) if root else nullcontext():
        return _whole_job(dict(fields), Path(folder))


def _whole_job(fields: dict[str, Any], folder: Path) -> LocalJob:
    devices = fields.get("devices")
    backend = devices.get("backend") if isinstance(devices, dict) else None
    for name in ("kernel", "against"):
        kernel = fields.get(name)
        if isinstance(kernel, dict):
            fields[name] = whole_manifest(kernel, folder, f"{name}.")
        elif isinstance(kernel, str | Path) and (name, kernel) != ("against", "builtin"):
            fields[name] = _manifest_at(kernel, folder, backend, name)
            backend = fields[name].backend
    if isinstance(fields.get("only"), dict):
        fields["only"] = with_op_file(fields["only"], folder)

    blobs: Blobs = {}
    named_op = cache(lambda op: with_op_file({"op": op}, folder))
    if isinstance(fields.get("cases"), list):
        fields["cases"] = cases = list(fields["cases"])
        for index, case in tables(cases):
            named = named_op(case["op"]) if isinstance(case.get("op"), str | Path) else {}
            cases[index] = _whole_case(case | named, folder, blobs, f"cases.{index}")
    job = validate(LocalJob, fields)
    job.blobs.update(blobs)
    return job


def parse_shape(text: str, field: str = "shape") -> list[int]:
    """`8192x4096`, `8192,4096` or `[8192, 4096]`."""
    bare = text.strip().strip("[]()").strip().removesuffix(",")
    sizes = re.split(r"\s*[xX\u00d7*,]\s*|\s+", bare)
    if not all(re.fullmatch(r"[0-9]{1,19}", size) for size in sizes):
        raise BadInput(f"{text!r} is not a shape; write it as 8192x4096 or 8192,4096", field)
    # In 8,192x4,096 or 4,096 the commas group digits.
    if ("," in bare and re.search(r"[xX\u00d7*]", bare)) or re.search(r",0[0-9]", bare):
        raise BadInput(f"{text!r} is ambiguous; write sizes without thousands separators", field)
    if re.search(r"[0-9]\s+[0-9]", bare) and re.search(r"[xX\u00d7*,]", bare):
        raise BadInput(f"{text!r} is ambiguous; give one shape at a time", field)
    return [int(size) for size in sizes]


def _manifest_at(name: str | Path, folder: Path, backend: str | None, field: str) -> Manifest:
    """No file holds a Path, so one comes from the caller."""
    path = locate(folder, str(name))
    if isinstance(name, Path):
        return load_manifest(path, backend)
    require_inside(path, field, is_a_manifest=True)
    return read_manifest(path, backend)


def _whole_case(case: dict[str, Any], folder: Path, blobs: Blobs, field: str) -> dict[str, Any]:
    if isinstance(case.get("shape"), str):
        case["shape"] = parse_shape(case["shape"], f"{field}.shape")
    if isinstance(case.get("program"), dict):
        with reading_in(folder):
            case["program"] = whole_program(case["program"], folder, f"{field}.program")
    for side in ("inputs", "expected"):
        if isinstance(case.get(side), dict):
            case[side] = {
                name: _as_sent(tensor, folder, blobs, f"{field}.{side}.{name}")
                for name, tensor in case[side].items()
            }
    return case


def _as_sent(tensor: object, folder: Path, blobs: Blobs, field: str) -> object:
    if isinstance(tensor, str | Path):
        path = locate(folder, str(tensor))
        require_inside(path, field)
        check_size(path, limits.BLOB_BYTES, field)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        blobs[digest] = path
    elif isinstance(tensor, np.ndarray):
        # The .npy format lacks some narrow floats, and f32 holds all their values.
        is_unnamed = tensor.dtype.kind == "V" and np.can_cast(tensor.dtype, np.float32)
        array = tensor.astype(np.float32) if is_unnamed else tensor
        if array.dtype.kind not in "fiu":
            raise BadInput(f"a tensor holds numbers, not {array.dtype}", field)
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(array))
        digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
        blobs[digest] = buffer.getvalue()
    else:
        return tensor
    return {"blob": digest}
