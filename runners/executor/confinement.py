"""How an executor shuts itself into its sandbox, for good, before it meets submitted code.

Run as a program, it says why that is not possible on this host, if it is not.
"""

import ctypes
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from landlock import FSAccess, Ruleset, landlock_abi_version

from opgauge.runners.executor import host_files
from opgauge.runners.executor.system_calls import restrict_calls

_OLDEST_LANDLOCK = 2
_NO_LANDLOCK = "it needs Linux 5.19 or later, with Landlock among its security modules"
_READ = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE
_CAPABILITIES_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 1 << 2
_CACHE_VARIABLES = (
    *("POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("__GL_SHADER_DISK_CACHE_PATH", "CUPY_CACHE_DIR", "AMD_COMGR_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"),
)


def confine(
    readable: Sequence[str] = (), writable: Sequence[str] = (), private: Sequence[str] = ()
) -> None:
    """The first writable folder becomes the home. What is private stays closed, even inside a
    folder that may be read."""
    _require_landlock()
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        raise OSError("a library has started a thread, which would stay outside it")
    closed = [Path(path).resolve() for path in private]
    rules = Ruleset()
    _allow(rules, _without(closed, host_files.readable()), _READ)
    _allow(rules, host_files.listable(), FSAccess.READ_DIR)
    _allow(rules, host_files.devices(), FSAccess.all_file() | FSAccess.READ_DIR)
    _allow(rules, _without(closed, map(Path, readable)), _READ)
    _allow(rules, map(Path, writable), FSAccess.all())
    _drop_capabilities()
    rules.apply()
    restrict_calls()
    # Only now, since an earlier executor of the job may have left links there.
    if writable:
        _move_into(writable[0])


def _require_landlock() -> None:
    with suppress(OSError):
        if landlock_abi_version() >= _OLDEST_LANDLOCK:
            return
    raise OSError(_NO_LANDLOCK)


def _without(closed: Sequence[Path], paths: Iterable[Path]) -> Iterator[Path]:
    """A rule covers all that is beneath it, so a folder with a closed path is opened by parts."""
    above = {folder for each in closed for folder in each.parents}
    for path in {Path(os.path.realpath(path)) for path in paths}.difference(closed):
        if path in above:
            yield from _without(closed, (p for p in path.glob("*") if not p.is_symlink()))
        else:
            yield path


def _allow(rules: Ruleset, paths: Iterable[Path], access: FSAccess) -> None:
    for path in paths:
        # No host has all of them.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if path.is_relative_to("/proc") or path.is_relative_to("/sys"):
                # Never closed: Linux would make the entry anew, and the rule would not follow.
                os.open(path, os.O_PATH)
            if granted := access if path.is_dir() else access & FSAccess.all_file():
                rules.allow(path, rules=granted)


def _move_into(home: str) -> None:
    """Drivers and compilers keep their caches under the home, unless a variable says otherwise."""
    os.environ.setdefault("XDG_DATA_HOME", str(Path("~/.local/share").expanduser()))
    for name in _CACHE_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(HOME=home, XDG_CACHE_HOME=home, TMPDIR=home, USER="opgauge")
    # PyTorch's pool of compilers needs /dev/shm, which every process shares.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    tempfile.tempdir = None
    os.chdir(home)
    # The hwloc in PoCL's wheel starts by opening the root, which only a rule for all would allow.
    root = tempfile.mkdtemp(dir=home)
    for name in ("proc", "sys"):
        Path(root, name).symlink_to(f"/{name}")
    os.environ.update(HWLOC_FSROOT=root, HWLOC_THISSYSTEM="1")


def _drop_capabilities() -> None:
    """A worker that runs as root keeps only the right to read, within what Landlock allows."""
    libc = ctypes.CDLL(None)
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, held)
    kept = held[0] & _CAP_DAC_READ_SEARCH
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError("the process cannot give up its capabilities")


if __name__ == "__main__":
    try:
        confine()
    except OSError as error:
        sys.exit(str(error))
