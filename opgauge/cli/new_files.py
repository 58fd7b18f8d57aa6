"""Files that a command makes for its user to edit."""

from collections.abc import Mapping
from pathlib import Path

from opgauge.base.errors import BadInput


def write_new_files(files: Mapping[Path, bytes], *, replace: bool) -> None:
    """Writes none of them if that would lose one that exists."""
    try:
        for path, content in files.items():
            if not replace and path.exists() and path.read_bytes() != content:
                raise BadInput(f"{path} exists; name another with --output, or use --force")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}") from None
