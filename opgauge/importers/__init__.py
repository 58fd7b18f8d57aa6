"""Turns the ops of a model into a job file."""

from pathlib import Path

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.files.documents import blaming, check_size
from opgauge.importers.draft import Choices, Draft, require_known
from opgauge.importers.mnn import read_mnn
from opgauge.importers.onnx import read_onnx

__all__ = ["Choices", "Draft", "read_model"]

_READERS = {".json": read_mnn, ".onnx": read_onnx}


def read_model(path: Path, choices: Choices) -> Draft:
    draft, suffix = Draft(choices), path.suffix.lower()
    with blaming(path):
        if suffix == ".mnn":
            raise BadInput(
                "dump it as JSON first: MNNConvert -f MNN --modelFile FILE --JsonFile DUMP.json"
            )
        if suffix not in _READERS:
            raise BadInput("the name must end in .json (an MNN dump) or .onnx")
        check_size(path, limits.MODEL_BYTES)
        _READERS[suffix](path, draft)
        outputs = [name for entry in draft.entries for name in entry.case.get("reference", ())]
        require_known(list(choices.references), outputs, "--reference")
    return draft
