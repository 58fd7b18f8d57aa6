"""The disk cache of source trees and of what is slow to make, named by what they came from."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opgauge.base.errors import HostFault
from opgauge.base.models import fingerprint

COPIES = "OPGAUGE_EXECUTOR_COPIES"
"""Tells an executor its `copies_folder`. One in a sandbox has none, and cannot write sources."""


def source_folder(cache_dir: Path, kernel_hash: str) -> Path:
    return cache_dir.absolute() / "sources" / kernel_hash


def copies_folder(cache_dir: Path) -> Path:
    """A new place for one executor's copies of source folders."""
    return source_folder(cache_dir, secrets.token_hex(8))


def own_copy(folder: Path) -> Path:
    """What a Python kernel writes beside its sources must not reach other runs and devices."""
    if COPIES not in os.environ:
        return folder
    if not (copy := Path(os.environ[COPIES], folder.name)).exists():
        with _staged(copy) as staging:
            shutil.copytree(folder, staging)
    return copy


def made(cache_dir: Path) -> Path:
    """The only part that an executor writes."""
    return cache_dir / "made"


def without_folders(cache_dir: Path, log: str) -> str:
    """clang leaves out the start of a path where the working directory shares it."""
    whole = f"{source_folder(cache_dir, '')}/"
    endings = [whole, *(whole[at + 1 :] for at, sign in enumerate(whole[:-1]) if sign == "/")]
    return re.sub(f"(?:{'|'.join(map(re.escape, endings))})(?:[0-9a-f]{{16}}/){{1,2}}", "", log)


def write_sources(folder: Path, tree: Callable[[], dict[str, bytes]]) -> None:
    if folder.exists():
        return
    with _staged(folder) as staging:
        staging.mkdir()
        for name, content in tree().items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)


def recall(cache_dir: Path, key: object) -> bytes | None:
    path = _made(cache_dir, key)
    return path.read_bytes() if path.exists() else None


def remember(cache_dir: Path, key: object, content: bytes) -> None:
    with _staged(_made(cache_dir, key)) as staging:
        staging.write_bytes(content)


def remembered(cache_dir: Path, key: object, make: Callable[[], bytes]) -> bytes:
    if not (content := recall(cache_dir, key)):
        remember(cache_dir, key, content := make())
    return content


def _made(cache_dir: Path, key: object) -> Path:
    return made(cache_dir) / fingerprint(repr(key))


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Other workers see the file or folder whole, or not at all."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            yield Path(staging, path.name)
            Path(staging, path.name).replace(path)
    except OSError as error:
        # Another worker may have been first.
        if not path.exists():
            raise HostFault(f"cannot write to the cache {path.parent}: {error.strerror}") from error
