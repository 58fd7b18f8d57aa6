"""Loads an ONNX model, and turns it into cases."""

from pathlib import Path

import onnx.inliner
from google.protobuf.message import DecodeError

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.files.documents import check_size
from opgauge.importers.draft import JobDraft
from opgauge.importers.onnx.graph import Match
from opgauge.importers.onnx.matching import add_cases
from opgauge.importers.onnx.tracing import trace

_FAULTS = (DecodeError, RuntimeError, TypeError, ValueError, KeyError, onnx.checker.ValidationError)


def read_onnx(path: Path, draft: JobDraft) -> list[Match]:
    check_size(path, limits.MODEL_BYTES)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node or not model.opset_import:
            raise BadInput("is not a whole ONNX model: it has no nodes, or no opset")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        nodes = trace(model, draft)
    except BadInput:
        raise
    except _FAULTS as error:
        raise BadInput(f"is not a valid ONNX model: {error}") from None
    return add_cases(nodes, draft)
