"""A first manifest for a kernel on disk."""

import base64
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from opgauge.base.errors import BadInput, InterfaceMismatch
from opgauge.files.ops import with_op_file
from opgauge.files.sources import SourceTree, locate, spirv_as_base64
from opgauge.kernel import spirv
from opgauge.kernel.drafting import signature as signatures
from opgauge.kernel.drafting.draft import Draft, quoted
from opgauge.kernel.drafting.matching import plain_name
from opgauge.kernel.drafting.preprocessor import Preprocessed
from opgauge.kernel.drafting.signature import Signature
from opgauge.kernel.drafting.vocabulary import Vocabulary
from opgauge.ops import op_of, parse_case
from opgauge.ops.op_file import OpFile
from opgauge.suite import suites


def draft_manifest(kernel: Path, op: str, entry: str | None, folder: Path) -> str:
    """As TOML, to be saved in `folder`."""
    named = with_op_file({"op": op}, Path())
    definition = op_of(named["op"], named.get("op_file"))
    backend, found = _signatures(locate(Path(), str(kernel)), entry)
    names = [each.entry for each in found]
    if entry is not None and entry not in names:
        raise BadInput(f"{kernel} has no kernel {entry!r}; it has: {', '.join(names)}", "--entry")
    likely = (name for name in names if definition.name in plain_name(name).replace("_", ""))
    signature = found[names.index(entry or next(likely, names[0]))]
    settings = _settings(definition, signature)
    draft = Draft(signature, _vocabulary(definition, signature, settings), backend, kernel.stem)
    lines = [
        f"name = {quoted(kernel.stem)}",
        f"op = {quoted(os.path.relpath(op, folder) if 'op_file' in named else definition.name)}",
        f"backend = {quoted(backend)}",
        *(f"set.{name} = {json.dumps(value)}" for name, value in settings.items()),
        *draft.lines(os.path.relpath(kernel, folder)),
    ]
    if others := [name for name in names if name != signature.entry]:
        lines.append(f"# TODO: the file also has {', '.join(others)}; add the launches it needs.")
    return "\n".join([*lines, ""])


def _signatures(path: Path, entry: str | None) -> tuple[str, list[Signature]]:
    if path.suffix.lower() == ".py":
        raise BadInput(f"{path} is Python, so copy a manifest from examples/python instead")
    if path.suffix.lower() == ".spv":
        code = base64.b64decode(spirv_as_base64(str(path), path.parent, "KERNEL"))
        try:
            shader = spirv.reflect(code, entry or "main")
        except InterfaceMismatch as error:
            raise BadInput(f"{path}: {error}") from None
        return "vulkan", [signatures.spirv_signature(shader, entry or "main")]
    tree = SourceTree()
    tree.add(path, "KERNEL")
    files, source = tree.files(), Preprocessed()
    source.read(files.pop(tree.name(path)), {Path(name).name: files[name] for name in files})
    if found := signatures.c_signatures(source.code):
        backend = "hip" if "__global__" in source.code else "opencl"
    elif "layout" in source.code:
        backend, found = "vulkan", [signatures.glsl_signature(source.code, entry or "main")]
    else:
        raise BadInput(f"{path} has no OpenCL or HIP kernel, and no GLSL `layout`")
    return backend, [replace(each, switches=tuple(source.switches)) for each in found]


def _settings(op: OpFile, signature: Signature) -> dict[str, Any]:
    """The fields that add a tensor which the kernel names, and which no suite has unasked."""
    if not op.reference:
        return {}
    suite = suites.expand("conformance", op, builtin=False)
    buffers = (each.name for each in signature.parameters if each.kind == "buffer")
    wanted = {word for name in buffers for word in (name, *plain_name(name).split("_"))}
    wanted -= {name for case in suite for name in case.tensor_specs()}
    settings = {}
    for name, field in op.fields.items():
        for value in (True, False) if isinstance(field.default, bool) else field.values:
            changed = suite[0].variations([{name: value}])
            if added := wanted & {tensor for case in changed for tensor in case.tensor_specs()}:
                settings[name] = value
                wanted -= added
    return settings


def _vocabulary(op: OpFile, signature: Signature, settings: dict[str, Any]) -> Vocabulary:
    if not op.reference:
        # Its cases name their own tensors, so the kernel's names will do.
        buffers = [each for each in signature.parameters if each.kind == "buffer"]
        inputs = [each.name for each in buffers if each.is_readonly]
        return Vocabulary(inputs, [b.name for b in buffers if not b.is_readonly], "rows", "cols")
    suite = suites.expand("conformance", op, settings, builtin=False)
    return Vocabulary.of(parse_case(suite[0].work()), suite)
