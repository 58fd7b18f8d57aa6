"""A manifest or an extra-fuse program as a user writes it, made whole."""

from pathlib import Path
from typing import Any

from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.files.documents import blaming, read_as
from opgauge.files.manifest_sources import with_sources, with_spirv
from opgauge.files.ops import with_op_file
from opgauge.files.root import reading_in, source_root
from opgauge.files.sources import SourceTree, locate, read_source
from opgauge.kernel.manifest import Manifest, is_source_text

_CODE = (".cl", ".comp", ".glsl", ".spv", ".hip", ".cu", ".py")


def load_manifest(
    path: str | Path, backend: str | None = None, *, root: str | Path | None = None
) -> Manifest:
    """Read a manifest from JSON, TOML or YAML, with its sources and the headers beside them.

    `backend` serves a portable manifest, which names none itself. Only files under `root` are read;
    left out, that is the manifest's repository, or else its folder.
    """
    path = Path(path)
    with source_root(root), reading_in(path.parent, for_caller=True):
        return read_manifest(path, backend)


def read_manifest(path: Path, backend: str | None) -> Manifest:
    with blaming(path):
        if path.suffix.lower() in _CODE:
            raise BadInput("is code; name the manifest that says how to launch it")
        fields = read_as(path, "a manifest")
        if backend and fields.get("backend") is None:
            fields["backend"] = backend
        return validate(Manifest, whole_manifest(fields, path.parent))


def whole_manifest(fields: dict[str, Any], folder: Path, prefix: str = "") -> dict[str, Any]:
    with reading_in(folder):
        return with_sources(with_op_file(fields, folder), folder, prefix)


def whole_program(program: dict[str, Any], folder: Path, field: str) -> dict[str, Any]:
    program = with_spirv(program, folder, f"{field}.")
    for language in ("glsl", "opencl", "hip"):
        source = program.get(language)
        if not isinstance(source, str) or program.get("files") is not None:
            continue
        if not is_source_text(source):
            path = locate(folder, source)
            source, folder = read_source(path, f"{field}.{language}"), path.parent
        tree = SourceTree()
        tree.add_headers(source, folder, f"{field}.{language}")
        program |= {language: tree.with_renamed_headers(source, folder), "files": tree.files()}
    return program
