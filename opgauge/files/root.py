"""Which files a manifest or a job file may name. They are sent with the job, where every reader
can fetch them, and whoever wrote the manifest may not be the one who runs it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from opgauge.base.errors import BadInput


@dataclass(frozen=True)
class _Rule:
    chosen: Path | None = None
    """The caller's root."""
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
def source_root(root: str | Path | None) -> Iterator[None]:
    """The caller's choice, for what is loaded in the block."""
    rule = _RULE.get()
    if root := root or rule.chosen or os.environ.get("OPGAUGE_SOURCE_ROOT"):
        root = Path(root).expanduser().absolute()
        if not root.is_dir():
            raise BadInput(f"{root} is not a folder", "source root")
    with _following(replace(rule, chosen=Path(root) if root else None)):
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
    with _following(_Rule(chosen=root, folder=root, find=find)):
        yield


def redirected(path: Path) -> Path:
    find = _RULE.get().find
    return find(path) if find else path


def require_inside(path: Path, field: str, *, is_a_manifest: bool = False) -> None:
    rule = _RULE.get()
    if rule.folder is None or not os.path.lexists(path):
        return
    real, own = Path(os.path.realpath(path)), rule.folder.resolve()
    root = rule.root.resolve() if rule.root else own
    # A manifest may itself lie in a hidden folder, such as `.github`.
    if _shows(root, real) or (own.is_relative_to(root) and _shows(own, real)):
        return
    # Where nothing marks a root, a job file's manifest brings its own.
    if is_a_manifest and rule.root is None and _shows(Path(os.path.commonpath([real, own])), real):
        return
    name = f"{path}" if real == path else f"{path}, which leads to {real},"
    if real.is_relative_to(root):
        raise BadInput(f"{name} is hidden, and hidden files are not sent", field)
    raise BadInput(
        f"{name} lies outside {root}, so it is not sent. If it belongs to the kernel, name a "
        "folder that holds both with --source-root or OPGAUGE_SOURCE_ROOT",
        field,
    )


def may_be_sent(path: Path) -> bool:
    try:
        require_inside(path, "")
    except BadInput:
        return False
    return True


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
