"""The built-in kernels: a folder for each op, with a manifest like any user's."""

from functools import cache
from pathlib import Path

from opgauge.base.models import Backend
from opgauge.files import load_manifest
from opgauge.kernel import portable
from opgauge.kernel.manifest import Manifest
from opgauge.ops.case import Case
from opgauge.tensor.spec import TensorSpec


class Copy(Case):
    """The yardstick of every timing. It is no op that a job can name."""

    op: str = "copy"

    def tensor_specs(self) -> dict[str, TensorSpec]:
        return {
            "x": TensorSpec(self.shape, "u32", "input"),
            "y": TensorSpec(self.shape, "u32", "output"),
        }

    def variables(self) -> dict[str, int | bool]:
        return {"vectors": self.shape[0] // 4}


def builtin_kernel(case: Case, backend: Backend) -> Manifest:
    """What runs a case when its job brings no kernel."""
    return case.own_kernel(backend) or _load(case.op, backend)


@cache
def _load(op: str, backend: Backend) -> Manifest:
    manifest = load_manifest(Path(__file__).parent / op / "manifest.toml", backend)
    prelude = {f"{op}/{name}": text for name, text in portable.FILES.items()}
    return manifest.model_copy(update={"files": manifest.files | prelude})
