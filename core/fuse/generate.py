"""The kernel of an element-wise reference."""

from collections.abc import Mapping, Sequence

from opgauge.errors import Unsupported
from opgauge.fuse.formulas import Formula
from opgauge.manifest import Manifest
from opgauge.models import Backend
from opgauge.tensors import TensorSpec


def generate(
    op: str, formulas: Sequence[Formula], inputs: Mapping[str, TensorSpec], backend: Backend
) -> Manifest:
    raise Unsupported("the kernel generator is not in place")
