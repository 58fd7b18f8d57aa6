"""The built-in kernels: one prelude, and a folder for each op, with a manifest like any user's."""

from functools import cache
from pathlib import Path

from opgauge.base.models import Backend
from opgauge.files import load_manifest
from opgauge.files.sources import SourceTree
from opgauge.formula.generate import SOURCE_NAME, generate
from opgauge.kernel.manifest import Manifest
from opgauge.ops import case_model
from opgauge.ops.case import Case
from opgauge.ops.op_file import OpFile, Tensor

_FOLDER = Path(__file__).parent
_OPS = {path.parent.name for path in _FOLDER.glob("*/manifest.toml")}

Copy = case_model(
    OpFile(
        name="copy",
        sizes={"vectors": "shape[0] // 4"},
        tensors={"x": Tensor(dtype="u32"), "y": Tensor(shape="shape", dtype="u32")},
        reference={"y": "x"},
    )
)
"""The yardstick of every timing. It is no op that a job can name."""


def builtin_kernel(case: Case, backend: Backend) -> Manifest:
    """What runs a case when its job brings no kernel."""
    if is_generated(case):
        return generated_kernel(case, backend)
    return case.own_kernel(backend) or _load(case.op, backend)


def is_generated(case: Case) -> bool:
    """Whether the case has neither a program of its own nor a folder here."""
    return not case.has_custom_code and (case.op_file is not None or case.op not in _OPS)


def generated_kernel(case: Case, backend: Backend) -> Manifest:
    """Raises BadInput unless the case's formulas are element-wise."""
    source, variant = generate(case.computation.formulas.outputs, case.tensor_specs())
    return Manifest(
        name="generated",
        op=case.op,
        op_file=case.op_file,
        backend=backend,
        variant=[variant],
        files={SOURCE_NAME: source} | prelude("fused.h"),
    )


@cache
def prelude(header: str) -> dict[str, str]:
    """One of the prelude's headers and those that it includes, as a manifest's `files`."""
    tree = SourceTree()
    tree.add(_FOLDER / "prelude" / header, "prelude")
    return tree.files()


@cache
def _load(op: str, backend: Backend) -> Manifest:
    return load_manifest(_FOLDER / op / "manifest.toml", backend)
