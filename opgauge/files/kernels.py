"""A manifest or an extra-fuse program as a user writes it, made whole."""

from pathlib import Path
from typing import Any

from opgauge.base.validation import validate
from opgauge.files.documents import blaming, read_document, tables
from opgauge.files.sources import SourceTree, locate, read_source, spirv_as_base64
from opgauge.kernel.manifest import Manifest, is_source_text


def load_manifest(path: str | Path, backend: str | None = None) -> Manifest:
    """Read a manifest from JSON, TOML or YAML, with its sources and the headers beside them.

    `backend` serves a portable manifest, which names none itself.
    """
    path = Path(path)
    with blaming(path):
        fields = ({"backend": backend} if backend else {}) | read_document(path)
        return validate(Manifest, whole_manifest(fields, path.parent))


def whole_manifest(fields: dict[str, Any], folder: Path, prefix: str = "") -> dict[str, Any]:
    if isinstance(fields.get("op"), str):
        fields = fields | {"op": fields["op"].strip().lower()}
    given = fields.get("files", {})
    if not isinstance(given, dict) or not isinstance(fields.get("variant"), list):
        return fields
    # Copies, because YAML's aliases and a caller's own mapping may share these tables.
    variants = list(fields["variant"])
    owners: dict[str, dict[str, Any]] = {}
    for index, variant in tables(variants):
        field = f"{prefix}variant.{index}"
        variants[index] = owners[field] = variant = _with_spirv(variant, folder, field)
        if isinstance(variant.get("launch"), list):
            variant["launch"] = launches = list(variant["launch"])
            for position, launch in tables(launches):
                launches[position] = owners[f"{field}.launch.{position}"] = dict(launch)
    on_disk = {
        f"{field}.source": owner
        for field, owner in owners.items()
        if isinstance(owner.get("source"), str) and owner["source"] not in given
    }
    return fields | {"variant": variants, "files": _gather(on_disk, folder) | given}


def whole_program(program: dict[str, Any], folder: Path, field: str) -> dict[str, Any]:
    program = _with_spirv(program, folder, field)
    for language in ("glsl", "opencl", "hip"):
        source = program.get(language)
        if not isinstance(source, str) or "files" in program:
            continue
        if not is_source_text(source):
            path = locate(folder, source)
            source, folder = read_source(path, f"{field}.{language}"), path.parent
        tree = SourceTree()
        tree.add_headers(source, folder, f"{field}.{language}")
        program |= {language: tree.with_renamed_headers(source, folder), "files": tree.files()}
    return program


def _with_spirv(owner: dict[str, Any], folder: Path, field: str) -> dict[str, Any]:
    owner = dict(owner)
    if str(owner.get("source")).lower().endswith(".spv") and "spirv" not in owner:
        owner["spirv"] = spirv_as_base64(owner.pop("source"), folder, f"{field}.source")
    elif isinstance(owner.get("spirv"), str):
        owner["spirv"] = spirv_as_base64(owner["spirv"], folder, f"{field}.spirv")
    return owner


def _gather(owners: dict[str, dict[str, Any]], folder: Path) -> dict[str, str]:
    """The files that the owners' sources need. Each `source` is set to its name among them."""
    tree = SourceTree()
    for field, owner in owners.items():
        if is_source_text(owner["source"]):
            tree.add_headers(owner["source"], folder, field)
        else:
            tree.add(locate(folder, owner["source"]), field)
    for owner in owners.values():
        if is_source_text(owner["source"]):
            owner["source"] = tree.with_renamed_headers(owner["source"], folder)
        else:
            owner["source"] = tree.name(locate(folder, owner["source"]))
    return tree.files()
