"""Finds the files that a Python kernel imports or reads. Its code is parsed, and never run."""

import ast
import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from opgauge.files.sources import SourceTree, locate, read_source

# Its name has a suffix, and no part of it is hidden.
_RELATIVE_FILE = re.compile(r"((?:\.\.?/)*)((?:[\w*][\w .+@*-]*/)*[\w*][\w .+@*-]*\.\w+)")
# A name with a gap fits files that the function never reads, so it stands only for sources.
_SOURCES = (".cl", ".cu", ".cuh", ".hip", ".c", ".cpp", ".h", ".hpp", ".inc", ".ptx")
_LONGEST_PATH = 200
_MOST_PARTS = 8


def add_python(tree: SourceTree, path: Path, include: Sequence[Path], field: str) -> None:
    top = path.parent
    while locate(top, "__init__.py").is_file() and top != top.parent:
        top = top.parent
    tree.keep_folder(top)
    waiting = [path, *_modules(top, path.parent.relative_to(top).parts)]
    seen: set[Path] = set()
    while waiting:
        if (file := waiting.pop()) in seen:
            continue
        seen.add(file)
        tree.add(file, field)
        if file.suffix != ".py":
            continue
        for node in _nodes(read_source(file, field)):
            for root, parts in _imports(node, file, [top, *include]):
                if found := list(_modules(root, parts)):
                    tree.keep_folder(root)
                    waiting += found
            waiting += _named_files(node, {file.parent, path.parent})


def _nodes(text: str) -> list[ast.AST]:
    """None if it does not parse. The worker's Python then says why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _imports(node: ast.AST, file: Path, roots: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    """The dotted names that a statement may import, each with a folder to look in."""
    if isinstance(node, ast.Import):
        yield from ((root, alias.name.split(".")) for alias in node.names for root in roots)
    elif isinstance(node, ast.ImportFrom):
        package = node.module.split(".") if node.module else []
        for root in file.parents[node.level - 1 : node.level] if node.level else roots:
            yield from ((root, [*package, alias.name]) for alias in node.names)


def _modules(root: Path, parts: Sequence[str]) -> Iterator[Path]:
    """The files that importing a dotted name runs."""
    for count in range(1, len(parts) + 1):
        files = (locate(root, "/".join(parts[:count]) + end) for end in ("/__init__.py", ".py"))
        yield from filter(os.path.isfile, files)


def _named_files(node: ast.AST, folders: set[Path]) -> Iterator[Path]:
    # A field at the start mostly holds the module's own folder.
    path = _path_in(node).removeprefix("*/")
    if len(path) > _LONGEST_PATH or not (found := _RELATIVE_FILE.fullmatch(path)):
        return
    above, pattern = found.groups()
    if "*" not in pattern or pattern.endswith(_SOURCES):
        for start in (locate(folder, above or ".") for folder in folders):
            names = glob.glob(pattern, root_dir=start)  # noqa: PTH207
            yield from filter(_is_text, (locate(start, name) for name in names))


def _path_in(node: ast.AST, depth: int = _MOST_PARTS) -> str:
    """What an expression spells of a path, with a star for each field of an f-string."""
    match node:
        case ast.Constant(str(text)):
            return "" if "*" in text else text
        case ast.JoinedStr(parts):
            pieces = (_path_in(p) if isinstance(p, ast.Constant) else "*" for p in parts)
            return "".join(pieces)
        case ast.BinOp(left, ast.Div() | ast.Add() as operator, right) if depth:
            between = "/" if isinstance(operator, ast.Div) else ""
            before, after = (_path_in(side, depth - 1) for side in (left, right))
            return f"{before}{between}{after}".lstrip("/")
        case ast.Call(ast.Attribute(attr="join" | "joinpath" | "Path") | ast.Name("Path"), parts):
            return "/".join(filter(None, map(_path_in, parts)))
    return ""


def _is_text(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return b"\0" not in file.read(8192)
