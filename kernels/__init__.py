"""The built-in kernels: a folder for each op, with a manifest like any user's."""

from functools import cache
from pathlib import Path

from opgauge.base.models import Backend
from opgauge.files import load_manifest
from opgauge.kernel import portable
from opgauge.kernel.manifest import Manifest
from opgauge.ops import case_model
from opgauge.ops.case import Case
from opgauge.ops.op_file import OpFile, Tensor

_FOLDER = Path(__file__).parent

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
    if case.op_file is None and (_FOLDER / case.op).is_dir():
        return _load(case.op, backend)
    return case.own_kernel(backend) or case.generated_kernel(backend)


@cache
def _load(op: str, backend: Backend) -> Manifest:
    manifest = load_manifest(_FOLDER / op / "manifest.toml", backend)
    prelude = {f"{op}/{name}": text for name, text in portable.FILES.items()}
    return manifest.model_copy(update={"files": manifest.files | prelude})
