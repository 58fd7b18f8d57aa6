"""The files that a manifest's programs are compiled from."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from opgauge.kernel.manifest import Manifest

INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)(["<])([^">\n]+)[">]', re.MULTILINE)
"""The directive, the opening quote or bracket, and the header's name."""

_SUFFIXES = {"opencl": ".cl", "vulkan": ".comp", "hip": ".hip"}


def source_tree(manifest: Manifest) -> dict[str, bytes]:
    """Every file that the manifest's plans name, inline programs included."""
    files: dict[str, str | bytes] = {name: text for text, name in inline_names(manifest).items()}
    files = manifest.files | files
    # A Python function builds its texts itself, and tells the compiler where the headers are.
    folders = [] if all(variant.python for variant in manifest.variant) else manifest.include
    return {
        name: text
        if isinstance(text, bytes)
        else _with_found_headers(name, text, files, folders).encode()
        for name, text in files.items()
    }


def inline_names(manifest: Manifest) -> dict[str | bytes, str]:
    """A file name for each program or preamble that the manifest holds itself."""
    names: dict[str | bytes, str] = {}
    for level in manifest.levels():
        for program in (level.source, level.spirv, level.preamble):
            if program is not None and program not in manifest.files:
                stem = "preamble" if program is level.preamble else "inline"
                suffix = ".spv" if isinstance(program, bytes) else _SUFFIXES[manifest.backend]
                count = sum(name.startswith(stem) for name in names.values())
                names.setdefault(program, f"{stem}{count or ''}{suffix}")
    return names


def _with_found_headers(
    name: str, text: str, files: Mapping[str, object], folders: Sequence[str]
) -> str:
    """Names each header of an include folder by its path, so that every compiler finds the same
    one. glslang has no search for names in angle brackets at all."""
    here = posixpath.dirname(name)

    def by_path(include: re.Match[str]) -> str:
        directive, quote, header = include.groups()
        for folder in (here, *folders) if quote == '"' else folders:
            if (path := posixpath.normpath(posixpath.join(folder, header))) in files:
                return f'{directive}"{posixpath.relpath(f"/{path}", f"/{here}")}"'
        return include[0]

    return INCLUDE.sub(by_path, text) if folders else text
