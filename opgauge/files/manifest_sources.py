"""Puts the files that a manifest names into the manifest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opgauge.base.errors import BadInput
from opgauge.files.documents import tables
from opgauge.files.python_sources import add_python
from opgauge.files.sources import SourceTree, locate, spirv_as_base64
from opgauge.kernel.manifest import is_source_text

Table = dict[str, Any]


def with_sources(fields: Table, folder: Path, prefix: str = "") -> Table:
    """The fields are not validated yet, so whatever is amiss is left for validation to report."""
    given = fields.get("files") or {}
    if not isinstance(given, dict) or not isinstance(fields.get("variant"), list):
        return fields
    levels = _copied_levels(fields, folder, prefix)
    whole = levels[prefix]
    on_disk = [
        (level, key, place + key)
        for place, level in levels.items()
        for key in ("source", "preamble")
        if isinstance(level.get(key), str) and level[key] not in given
    ]
    folders = _include_folders(whole, folder, f"{prefix}include")
    tree = SourceTree(list(folders.values()))
    for level, key, field in on_disk:
        if is_source_text(level[key]):
            tree.add_headers(level[key], folder, field)
        else:
            tree.add(locate(folder, level[key]), field)
    functions = list(_functions_on_disk(levels, folder, given))
    for _, path, field in functions:
        add_python(tree, path, list(folders.values()), field)
    for level, path, _ in functions:
        level["python"] = f"{tree.name(path)}:{level['python'].rpartition(':')[2]}"
    for level, key, _ in on_disk:
        if is_source_text(level[key]):
            level[key] = tree.with_renamed_headers(level[key], folder)
        else:
            level[key] = tree.name(locate(folder, level[key]))
    if folders:
        others = [name for name in whole["include"] if name not in folders]
        whole["include"] = tree.include_folders() + others
    return whole | {"files": tree.files() | given}


def with_spirv(owner: Table, folder: Path, prefix: str) -> Table:
    """A copy, in which a SPIR-V file's content stands for its path."""
    owner = dict(owner)
    if str(owner.get("source")).lower().endswith(".spv") and owner.get("spirv") is None:
        owner["spirv"] = spirv_as_base64(owner.pop("source"), folder, f"{prefix}source")
    elif isinstance(owner.get("spirv"), str):
        owner["spirv"] = spirv_as_base64(owner["spirv"], folder, f"{prefix}spirv")
    return owner


def _functions_on_disk(
    levels: dict[str, Table], folder: Path, given: Table
) -> Iterator[tuple[Table, Path, str]]:
    for place, level in levels.items():
        file = level["python"].rpartition(":")[0] if isinstance(level.get("python"), str) else ""
        if file.endswith(".py") and file not in given:
            yield level, locate(folder, file), f"{place}python"


def _copied_levels(
    table: Table, folder: Path, prefix: str, below: tuple[str, ...] = ("variant", "launch")
) -> dict[str, Table]:
    """The manifest, its variants and their launches, by the prefix of their fields. They are
    copies, because YAML's aliases and a caller's own mapping may share these tables."""
    table = with_spirv(table, folder, prefix)
    levels = {prefix: table}
    if below and isinstance(table.get(key := below[0]), list):
        table[key] = list(table[key])
        for index, inner in tables(table[key]):
            place = f"{prefix}{key}.{index}."
            levels |= _copied_levels(inner, folder, place, below[1:])
            table[key][index] = levels[place]
    return levels


def _include_folders(fields: Table, folder: Path, field: str) -> dict[str, Path]:
    """Those on disk. Any other must lie among the files that the manifest holds itself."""
    names = fields.get("include")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return {}
    found = {}
    for index, name in enumerate(names):
        if any(Path(name) in Path(str(held)).parents for held in fields.get("files") or ()):
            continue
        found[name] = locate(folder, name)
        if not found[name].is_dir():
            raise BadInput(f"{found[name]} is not a folder", f"{field}.{index}")
    return found
