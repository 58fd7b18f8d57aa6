"""Kernel sources on disk, gathered with the headers that they include."""

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.files.documents import check_size
from opgauge.files.root import redirected, require_inside
from opgauge.kernel.source_tree import INCLUDE

_SPIRV_MAGIC_IN_BASE64 = "AwIjB"


def locate(folder: Path, name: str) -> Path:
    """Links are not followed, so that a file keeps the name that its includers know."""
    return redirected(Path(os.path.normpath(folder.absolute() / name.replace("\\", "/"))))


def read_source(path: Path, field: str) -> str:
    require_inside(path, field)
    check_size(path, limits.SOURCE_BYTES, field)
    # A comment in another encoding means nothing to a compiler.
    return path.read_text(encoding="utf-8-sig", errors="replace")


def spirv_as_base64(value: str, folder: Path, field: str) -> str:
    if value.startswith(_SPIRV_MAGIC_IN_BASE64):
        return value
    if re.fullmatch(r"[A-Za-z0-9+/]{256,}=*|", value):
        raise BadInput("is neither a path nor a SPIR-V binary in base64", field)
    path = locate(folder, value)
    require_inside(path, field)
    check_size(path, limits.SOURCE_BYTES, field)
    encoded = base64.b64encode(path.read_bytes()).decode()
    if not encoded.startswith(_SPIRV_MAGIC_IN_BASE64):
        raise BadInput(f"{path} is not a SPIR-V binary", field)
    return encoded


class SourceTree:
    """Files are named from the deepest folder that holds them all. So a `../` header stays inside,
    and a kernel's hash does not depend on where it is checked out."""

    def __init__(self, include_folders: Sequence[Path] = ()) -> None:
        self._include_folders = include_folders
        self._texts: dict[Path, str] = {}
        self._searched: set[Path] = set()

    def add(self, path: Path, field: str, folders: Sequence[Path] = ()) -> None:
        """Its headers may also be in `folders`."""
        self._add(path, path.parent, folders, field)

    def add_headers(self, text: str, folder: Path, field: str) -> None:
        """For a source that travels as bare text, and stood in `folder`."""
        self._follow(text, folder, folder, (), field)

    def keep_folder(self, folder: Path) -> None:
        """Files are found from it, so it must lie inside the tree."""
        self._searched.add(folder)

    def name(self, path: Path) -> str:
        root = os.path.commonpath([*self._searched, *(known.parent for known in self._texts)])
        return path.relative_to(root).as_posix()

    def include_folders(self) -> list[str]:
        """Those in which a header was found."""
        return [self.name(f) for f in self._include_folders if f in self._searched]

    def files(self) -> dict[str, str]:
        return {self.name(path): text for path, text in self._texts.items()}

    def with_renamed_headers(self, text: str, folder: Path) -> str:
        """Bare text has no place in the tree, so it must include its headers by their new names."""

        def rename(include: re.Match[str]) -> str:
            directive, quote, name = include.groups()
            header = locate(folder, name)
            is_ours = quote == '"' and header in self._texts
            return f'{directive}"{self.name(header)}"' if is_ours else include[0]

        return INCLUDE.sub(rename, text)

    def _add(self, path: Path, source_folder: Path, others: Sequence[Path], field: str) -> None:
        if path in self._texts:
            return
        if len(self._texts) == limits.SOURCE_FILES:
            raise BadInput(f"a kernel may have {limits.SOURCE_FILES} sources and headers", field)
        self._texts[path] = read_source(path, field)
        self._follow(self._texts[path], path.parent, source_folder, others, field)

    def _follow(
        self, text: str, folder: Path, source_folder: Path, others: Sequence[Path], field: str
    ) -> None:
        # A header that is not found is left to the compiler: it may be its own, or behind an #if.
        for _, quote, name in INCLUDE.findall(text):
            beside = (folder, source_folder) if quote == '"' else ()
            for base in (
                () if Path(name).is_absolute() else (*beside, *self._include_folders, *others)
            ):
                if os.path.isfile(header := locate(base, name)):  # noqa: PTH113
                    self._searched |= {base} & {*self._include_folders}
                    self._add(header, source_folder, others, field)
                    break
