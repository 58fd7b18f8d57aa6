"""The built-in kernels: one prelude, and a folder for each op, with a manifest like any user's."""

import json
import re
from functools import cache, lru_cache
from pathlib import Path

from opgauge.base.models import Backend
from opgauge.files import load_manifest
from opgauge.files.sources import SourceTree
from opgauge.formula.cpu import generate_for_cpu
from opgauge.formula.generate import SOURCE_NAME, generate
from opgauge.kernel.manifest import Manifest
from opgauge.ops import case_model
from opgauge.ops.case import Case
from opgauge.ops.computation import Computation
from opgauge.ops.op_file import OpField, OpFile, Tensor

_FOLDER = Path(__file__).parent
# A folder's manifest.toml takes all of its op's cases, and one named after a layout only those.
# On a CPU's OpenCL, cpu.toml comes first and portable.toml is left out. The rest is generated.
_MANIFESTS = {(path.parent.name, path.stem): path for path in _FOLDER.glob("*/*.toml")}

Copy = case_model(
    OpFile(
        name="copy",
        sizes={"vectors": "shape[0] // 4"},
        tensors={"x": Tensor(dtype="u32"), "y": Tensor(shape="shape", dtype="u32")},
        reference={"y": "x"},
    )
)
"""The yardstick of every timing. It is no op that a job can name."""

Peak = case_model(
    OpFile(
        name="peak",
        fields={"factors": OpField(default="f32", values=["f32", "tf32", "f16", "bf16"])},
        reference={"y": "0.0"},
    )
)
"""The second yardstick, for cases that arithmetic binds."""

Leftovers = case_model(
    OpFile(name="leftovers", fields={"word": OpField(default=0)}, reference={"y": "0.0"})
)
"""Fills shared memory ahead of a kernel under test."""


def builtin_kernel(case: Case, backend: Backend, kind: str = "gpu") -> Manifest:
    """What runs a case, on a device `programmed_as` that kind, when its job brings no kernel."""
    if path := _written_for(case, _is_for_cpu(backend, kind)):
        return _load(path, backend)
    return case.own_kernel(backend) or generated_kernel(case, backend, kind)


def is_generated(case: Case) -> bool:
    """Whether the case has neither a program of its own nor a manifest here."""
    return not case.has_custom_code and _written_for(case) is None


def generated_kernel(case: Case, backend: Backend, kind: str = "gpu") -> Manifest:
    """Raises BadInput unless the case's formulas are element-wise, or reduce rows."""
    name = "generated" if case.op_file or not (_FOLDER / case.op).is_dir() else case.op
    named = {"name": name, "op": case.op, "op_file": case.op_file, "backend": backend}
    return _with_prelude(
        json.dumps(named), *_generated(case.computation, _is_for_cpu(backend, kind))
    )


# A host's devices take a job's slices in turn, and many cases have the same source.
@lru_cache(256)
def _generated(computation: Computation, is_for_cpu: bool) -> tuple[str, str]:
    generator = generate_for_cpu if is_for_cpu else generate
    source, fields = generator(computation.formulas.outputs, computation.specs)
    return source, json.dumps(fields)


@lru_cache(256)
def _with_prelude(named: str, source: str, launching: str) -> Manifest:
    fields, files = json.loads(named) | json.loads(launching), {SOURCE_NAME: source}
    for name in re.findall(r'^#include "(.+)"', source, re.MULTILINE):
        files |= prelude(name)
    return Manifest(files=files, **fields)


@cache
def prelude(name: str) -> dict[str, str]:
    """One of the prelude's files and the headers that it includes, as a manifest's `files`."""
    tree = SourceTree()
    tree.add(_FOLDER / "prelude" / name, "prelude")
    return tree.files()


def _is_for_cpu(backend: Backend, kind: str) -> bool:
    return (backend, kind) == ("opencl", "cpu")


def _written_for(case: Case, is_for_cpu: bool = False) -> Path | None:
    general = ["cpu", "manifest"] if is_for_cpu else ["manifest", "portable"]
    names = [] if case.op_file else [*general, getattr(case, "layout", "")]
    return next(filter(None, (_MANIFESTS.get((case.op, name)) for name in names)), None)


@cache
def _load(path: Path, backend: Backend) -> Manifest:
    return load_manifest(path, backend, root=_FOLDER)
