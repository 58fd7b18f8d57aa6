"""Which files a manifest or a job file may name. They are sent with the job, where every reader
can fetch them, and whoever wrote the manifest may not be the one who runs it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from opgauge.base.errors import BadInput

_KERNEL_FILES = {
    *(".h", ".hh", ".hpp", ".inc", ".inl", ".c", ".cpp", ".cl", ".cu", ".cuh", ".hip"),
    *(".comp", ".glsl", ".spv", ".py", ".npy"),
}


@dataclass(frozen=True)
class _Rule:
    chosen: Path | None = None
    """The caller's root."""
    is_for_a_service: bool = False
    folder: Path | None = None
    """That of the file which the caller named. None while no such file is being read."""
    find: Callable[[Path], Path] | None = None
    """Gives the path to open in place of one that a file names."""

    @property
    def root(self) -> Path | None:
        if self.chosen or not self.folder:
            return self.chosen
        above = (self.folder, *self.folder.parents)
        return next((folder for folder in above if os.path.lexists(folder / ".git")), None)


_RULE: ContextVar[_Rule] = ContextVar("rule", default=_Rule())  # noqa: B039


@contextmanager
def source_root(root: str | Path | None, *, is_for_a_service: bool = False) -> Iterator[None]:
    """The caller's choice, for what is loaded in the block."""
    rule = _RULE.get()
    if root := root or rule.chosen or os.environ.get("OPGAUGE_SOURCE_ROOT"):
        root = Path(root).expanduser().absolute()
        if not root.is_dir():
            raise BadInput(f"{root} is not a folder", "source root")
    is_sent = is_for_a_service or rule.is_for_a_service
    with _following(replace(rule, chosen=Path(root) if root else None, is_for_a_service=is_sent)):
        yield


@contextmanager
def reading_in(folder: Path, *, for_caller: bool = False) -> Iterator[None]:
    """While a file in that folder is read. Unless the caller named it, it keeps the root of the
    file that did."""
    with source_root(None):
        rule = _RULE.get()
        if for_caller or not (rule.folder and rule.root):
            rule = replace(rule, folder=Path(os.path.normpath(folder.absolute())))
        with _following(rule):
            yield


@contextmanager
def sealed(root: Path, find: Callable[[Path], Path]) -> Iterator[None]:
    """For files that a service was sent. `find` keeps every path that they name under `root`."""
    with _following(_Rule(chosen=root, is_for_a_service=True, folder=root, find=find)):
        yield


def redirected(path: Path) -> Path:
    find = _RULE.get().find
    return find(path) if find else path


def require_inside(path: Path, field: str, *, is_parsed: bool = False) -> None:
    """`is_parsed` is for a manifest or an op file, of which nothing is sent unless it is one."""
    rule = _RULE.get()
    if rule.folder is None or not os.path.lexists(path):
        return
    real, own = Path(os.path.realpath(path)), rule.folder.resolve()
    root = rule.root.resolve() if rule.root else own
    # A manifest may itself lie in a hidden folder, such as `.github`.
    if _shows(root, real) or (own.is_relative_to(root) and _shows(own, real)):
        return
    # With no repository to mark a boundary, a run on this host may use any kernel's file.
    is_harmless = is_parsed or (not rule.is_for_a_service and real.suffix.lower() in _KERNEL_FILES)
    if rule.root is None and is_harmless and _shows(Path(os.path.commonpath([real, own])), real):
        return
    name = f"{path}" if real == path else f"{path}, which leads to {real},"
    if real.is_relative_to(root):
        raise BadInput(f"{name} is hidden, and hidden files are not sent", field)
    raise BadInput(
        f"{name} lies outside {root}, so it is not sent. If it belongs to the kernel, name a "
        "folder that holds both with --source-root or OPGAUGE_SOURCE_ROOT",
        field,
    )


def _shows(folder: Path, path: Path) -> bool:
    if not path.is_relative_to(folder):
        return False
    return not any(part.startswith(".") for part in path.relative_to(folder).parts)


@contextmanager
def _following(rule: _Rule) -> Iterator[None]:
    before = _RULE.set(rule)
    try:
        yield
    finally:
        _RULE.reset(before)
