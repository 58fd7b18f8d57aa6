"""A small file system that a test can fill. Only the processes that it starts there can see it."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.system import require


class SmallDisk:
    def __init__(self, folder, keeper):
        self.folder = folder
        enter = ("--target", str(keeper), "--user", "--mount", "--preserve-credentials")
        self.within = (require("nsenter"), *enter, f"--wd={Path(__file__).parents[2]}")
        """Put before a command, so that it finds this disk at `folder`."""
        self.seen_from_outside = Path(f"/proc/{keeper}/root{folder}")
        self._ballast = self.seen_from_outside / "ballast"

    def fill(self):
        with pytest.raises(OSError, match="No space"), self._ballast.open("ab", 0) as ballast:  # noqa: PT012
            while True:
                ballast.write(bytes(1 << 16))

    def free(self):
        self._ballast.unlink()


@contextmanager
def small_disk(folder):
    folder.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && cat'
    command = [require("unshare"), "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("this system allows no private mount")
        yield SmallDisk(folder, keeper.pid)
