"""Finds the files that a Python kernel imports or reads. Its code is parsed, and never run."""

import ast
import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from opgauge.base import limits
from opgauge.files.root import may_be_sent
from opgauge.files.sources import SourceTree, locate, read_source

# Its name has a suffix, and no part of it is hidden.
_RELATIVE_FILE = re.compile(r"((?:\.\.?/)*)((?:[\w*][\w .+@*-]*/)*[\w*][\w .+@*-]*\.\w+)")
_RELATIVE_FOLDER = re.compile(r"(\.\.?/)*(\w[\w .+@-]*/)*\w[\w .+@-]*/?")
_MODULE = re.compile(r"[\w.]{1,200}")
_HEADER_FOLDER = re.compile(r"-I ?(\S+)")
_IMPORTING = ("import_module", "files", "get_data")
_FIELD = re.compile(r"%[sd]|\{\w*\}")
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
    folders: set[Path] = set()
    sources: set[str] = set()
    while waiting:
        if (file := waiting.pop()) in seen:
            continue
        seen.add(file)
        if file.suffix != ".py":
            continue
        nodes, homes = _nodes(read_source(file, field)), {file.parent, path.parent}
        for node in nodes:
            for root, parts in _imports(node, file, [top, *include, path.parent]):
                if found := list(_modules(root, parts)):
                    tree.keep_folder(root)
                    waiting += found
        names = {name for name in map(_path_in, nodes) if len(name) <= _LONGEST_PATH}
        names |= {folder for name in names for folder in _HEADER_FOLDER.findall(name)}
        # A field at the start mostly holds the module's own folder.
        names = {name.removeprefix("*/") for name in names}
        waiting += _files(names, homes)
        sources |= {name for name in names if name.endswith(_SOURCES) and "../" not in name}
        folders |= {*homes, *_folders(names, homes)}
    # A loader mostly names the folder, and its caller the source.
    for file in (*sorted(seen), *filter(may_be_sent, _files(sources, folders))):
        tree.add(file, field, sorted(folders))


def _nodes(text: str) -> list[ast.AST]:
    """None if it does not parse. The worker's Python then says why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
        # What a script reads or writes when it is run by itself is no part of the kernel.
        module.body = [x for x in module.body if not _is_main_block(x)]
        return list(ast.walk(module))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _is_main_block(node: ast.stmt) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return not node.orelse
    return False


def _imports(node: ast.AST, file: Path, roots: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    """The dotted names that a statement or a call may import, each with a folder to look in."""
    match node:
        case ast.Import(aliases):
            names = [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level):
            names = [f"{'.' * level}{module + '.' if module else ''}{x.name}" for x in aliases]
        case ast.Call(ast.Name(call) | ast.Attribute(attr=call), [ast.Constant(str(name)), *_]):
            names = [name] if call in _IMPORTING and _MODULE.fullmatch(name) else []
        case _:
            names = []
    for name in names:
        level = len(name) - len(name.lstrip("."))
        for root in file.parents[level - 1 : level] if level else roots:
            yield root, name[level:].split(".")


def _modules(root: Path, parts: Sequence[str]) -> Iterator[Path]:
    """The files that importing a dotted name runs."""
    for count in range(1, len(parts) + 1):
        files = (locate(root, "/".join(parts[:count]) + end) for end in ("/__init__.py", ".py"))
        yield from filter(os.path.isfile, files)


def _files(names: Iterable[str], folders: Iterable[Path]) -> Iterator[Path]:
    for found in filter(None, map(_RELATIVE_FILE.fullmatch, sorted(names))):
        above, pattern = found.groups()
        if "*" not in pattern or pattern.endswith(_SOURCES):
            for start in (locate(folder, above or ".") for folder in sorted(folders)):
                fitting = glob.glob(pattern, root_dir=start)  # noqa: PTH207
                # A manifest cannot hold a stray such as `rows (copy).cl`.
                matches = filter(_RELATIVE_FILE.fullmatch, fitting)
                yield from filter(_is_text, (locate(start, name) for name in matches))


def _folders(names: Iterable[str], homes: Iterable[Path]) -> Iterator[Path]:
    """A name may follow a folder above the module's, as `HERE.parent / "cl"` does."""
    ways = product(homes, ("", "../", "../../"), filter(_RELATIVE_FOLDER.fullmatch, names))
    # Not by `locate`, since a service would make a folder of every word.
    paths = (Path(os.path.normpath(home / above / name)) for home, above, name in ways)
    return filter(may_be_sent, filter(os.path.isdir, paths))


def _path_in(node: ast.AST, depth: int = _MOST_PARTS) -> str:
    """What an expression spells of a path, with a star for each part that it computes."""
    match node:
        case ast.Constant(str(text)):
            return _FIELD.sub("*", text) if len(text) <= _LONGEST_PATH else ""
        case ast.JoinedStr(parts):
            pieces = (_path_in(p) if isinstance(p, ast.Constant) else "*" for p in parts)
            return "".join(pieces)
        case ast.BinOp(left, ast.Div(), right) if depth:
            return "/".join(_path_in(side, depth - 1) for side in (left, right)).lstrip("/")
        case ast.BinOp(left, ast.Add(), right) if depth:
            return "".join(_path_in(side, depth - 1) or "*" for side in (left, right))
        case ast.Call(ast.Attribute(attr="with_suffix"), [suffix]):
            return f"*{_path_in(suffix)}"
        case ast.Call(ast.Attribute(attr="join" | "joinpath" | "Path") | ast.Name("Path"), parts):
            return "/".join(filter(None, map(_path_in, parts)))
    return ""


def _is_text(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return path.stat().st_size <= limits.SOURCE_BYTES and b"\0" not in file.read(8192)
