"""The disk cache of source trees and of what is slow to make, named by what they came from."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from opgauge.base.models import fingerprint


def source_folder(cache_dir: Path, kernel_hash: str) -> Path:
    return cache_dir.absolute() / "sources" / kernel_hash


def without_folders(cache_dir: Path, log: str) -> str:
    return re.sub(re.escape(f"{source_folder(cache_dir, '')}/") + r"\w+/", "", log)


def write_sources(folder: Path, tree: Callable[[], dict[str, bytes]]) -> None:
    """Other workers see the folder whole, or not at all."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        for name, content in tree().items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)
        staging.rename(folder)
    except OSError:
        shutil.rmtree(staging)
        if not folder.exists():
            raise


def remembered(cache_dir: Path, key: object, make: Callable[[], bytes]) -> bytes:
    path = cache_dir / "made" / fingerprint(repr(key))
    if path.exists():
        return path.read_bytes()
    content = make()
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, staging = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(handle, "wb") as file:
        file.write(content)
    Path(staging).replace(path)
    return content
