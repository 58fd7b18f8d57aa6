"""Turns the ops of a model into a job file."""

import json
from importlib.util import find_spec
from pathlib import Path

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.files.documents import blaming, check_size, read_document
from opgauge.importers.draft import Choices, JobDraft, require_known
from opgauge.importers.mnn.reader import read_mnn
from opgauge.importers.transformer.hugging_face import read_config

__all__ = ["Choices", "JobDraft", "read_model"]


def read_model(path: Path, choices: Choices) -> JobDraft:
    if path.is_dir():
        path /= "config.json"
    draft, suffix = JobDraft(choices), path.suffix.lower()
    with blaming(path):
        if not path.exists():
            raise BadInput("there is no such file")
        if suffix == ".onnx":
            _require_extra("onnx")
            from opgauge.importers.onnx.reader import read_onnx

            read_onnx(path, draft)
        elif suffix == ".gguf":
            _require_extra("gguf")
            from opgauge.importers.transformer.gguf import read_gguf

            read_gguf(path, draft)
        elif suffix == ".json":
            _read_json(path, draft)
        elif suffix == ".mnn":
            raise BadInput(
                "dump it as JSON first: MNNConvert -f MNN --modelFile FILE --JsonFile DUMP.json"
            )
        else:
            raise BadInput("the name must end in .onnx, .gguf or .json (a config or an MNN dump)")
        require_known(list(choices.dims), list(draft.open_sizes), "--dim")
        programs = [entry.case for entry in draft.entries if "program" in entry.case]
        outputs = [name for case in programs for name in case["reference"]]
        require_known(list(choices.references), outputs, "--reference")
    return draft


def _read_json(path: Path, draft: JobDraft) -> None:
    check_size(path, limits.MODEL_BYTES)
    # A dump with weights is larger than any file that people edit.
    is_large = path.stat().st_size > limits.BODY_BYTES
    try:
        document = json.loads(path.read_bytes()) if is_large else read_document(path)
    except BadInput:
        raise
    except (ValueError, RecursionError) as error:
        raise BadInput(f"is not JSON: {error}") from None
    if isinstance(document, dict) and "oplists" in document:
        read_mnn(document, draft)
    elif isinstance(document, dict) and "model_type" in document:
        read_config(document, draft)
    else:
        raise BadInput("has no model_type, as a config has, and no oplists, as MNN's dump has")


def _require_extra(name: str) -> None:
    if not find_spec(name):
        raise BadInput(f"reading it needs an extra: pip install 'opgauge[{name}]'")
