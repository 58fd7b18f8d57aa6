"""Each runtime's sanitizer: how it wraps the executor, and how its reports read."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from opgauge.runners.executor.process import Wrapping
from opgauge.wire.device import Device
from opgauge.wire.verdict import Problem, ProblemKind

VALIDATION = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
_MOST_PROBLEMS = 8
_OCLGRIND_GIVES_UP = re.compile(r"^OCLGRIND FATAL ERROR.*\n(.+)", re.MULTILINE)
_LAYER_FOLDERS = ("/usr/share", "/usr/local/share", "/etc", "~/.local/share")


@dataclass(frozen=True)
class Sanitizer:
    name: str
    remedy: str
    is_installed: Callable[[], bool]
    passes: Callable[[Device], list[Wrapping]]
    read: Callable[[str], list[Problem]]
    most_elements: int
    """A larger case is cut down to this, or its pass would take minutes."""
    is_simulator: bool = False
    flags: tuple[tuple[str, ...], ...] = ((),)
    """For the kernel's compiler: each set in turn, until the tool can run the kernel."""
    settle_s: float = 0.0
    """Its reports come from another process, and may trail the kernel."""
    can_be_confined: bool = True
    two_groups: Callable[[Device], Wrapping] | None = None
    """A pass that runs only a launch's first and last work group, and so can take a large one."""
    lacks: Callable[[str], str | None] = lambda log: None
    """Reads why the tool gave up on a kernel, which is no fault of the kernel."""
    explain: Callable[[str, Mapping[str, int]], list[str]] = lambda log, sizes: []
    """Notes on its findings, given the bytes of each tensor and scratch buffer."""


def _problems(reports: Iterable[tuple[ProblemKind, str, str | None]]) -> list[Problem]:
    """One for each kind and line, since a fault is reported for every thread."""
    found: dict[object, Problem] = {}
    for kind, text, location in reports:
        message = f"{location}: {text}" if location else text
        problem = Problem(kind=kind, message=message[:500], location=location)
        found.setdefault((kind, location or re.sub(r"\d\w*", "", text)), problem)
    return list(found.values())[:_MOST_PROBLEMS]


def _kind(text: str, race: str, stray: str) -> ProblemKind:
    if re.search(race, text):
        return "race"
    return "out_of_bounds" if re.search(stray, text) else "sanitizer"


def _oclgrind(device: Device, *further: str) -> Wrapping:
    limits = device.limits
    options = ["--data-races", "--max-errors", "50", "--max-wgsize", str(limits.max_local_size)]
    options += ["--local-mem-size", str(limits.local_memory)]
    return Wrapping(["oclgrind", *options, *further])


def _read_oclgrind(log: str) -> list[Problem]:
    reports, log = [], _OCLGRIND_GIVES_UP.sub("", log)
    for text, details in re.findall(r"^(\S.*)\n((?:\t.*\n?|\n(?=\t))+)", log, re.MULTILINE):
        if "Kernel:" in details:
            line = re.search(r"At line (\d+)(?: \(column \d+\))? of (.+):", details)
            # Not "exceeds static array size": an index past a row may stay within its matrix.
            kind = _kind(text, "data race", r"Invalid (read|write)")
            what = re.sub(r" address 0x\w+", "", text)
            reports.append((kind, what, line and f"{line[2]}:{line[1]}"))
    return _problems(reports)


def _oclgrind_lacks(log: str) -> str | None:
    if not (found := _OCLGRIND_GIVES_UP.search(log)):
        return None
    what = found[1].replace("Unsupported float size: 2 bytes", "half arithmetic")
    return what.replace("Undefined external function:", "the function")


def _has_validation_layer() -> bool:
    listed = [os.environ.get(name, "") for name in ("VK_LAYER_PATH", "VK_ADD_LAYER_PATH")]
    folders = [Path(folder) for paths in listed for folder in paths.split(":") if folder]
    folders += [Path(root).expanduser() / "vulkan/explicit_layer.d" for root in _LAYER_FOLDERS]
    return any((folder / "VkLayer_khronos_validation.json").exists() for folder in folders)


def _validation_passes(device: Device) -> list[Wrapping]:
    checks = {"VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_GPU_ASSISTED_EXT"}
    return [Wrapping(environment=VALIDATION | checks)]


def read_validation(log: str) -> list[Problem]:
    texts = re.findall(r"Validation (?:Error|Warning): \[ (.+?) \].*\| (.*)", log)
    return _problems(
        (_kind(f"{name} {text}", "SYNC-HAZARD", "out of bounds"), f"{name}: {_gist(text)}", None)
        for name, text in texts
    )


def _explain_validation(log: str, sizes: Mapping[str, int]) -> list[str]:
    """The layer tells a buffer only by its size, in whole words."""
    notes = []
    for size in dict.fromkeys(map(int, re.findall(r"Descriptor size is (\d+)", log))):
        if names := [f"`{name}`" for name, nbytes in sizes.items() if 0 <= size - nbytes < 4]:
            notes.append(f"the buffer of {size} bytes is {' or '.join(names)}")
    return notes and [*notes, "if your engine turns on robust buffer access, add robust = true"]


def _gist(text: str) -> str:
    """Without the handles and the quoted specification, which stay in the log."""
    text = re.sub(r" Command buffer \(.*(Global invocation ID [^=]*= \(.*?\)).*", r". \1", text)
    return text.partition(" The Vulkan spec states")[0]


def _compute_sanitizer_passes(device: Device) -> list[Wrapping]:
    common = ["--print-limit", "0", "--show-backtrace", "no", "--report-api-errors", "no"]
    return [
        Wrapping(["compute-sanitizer", "--tool", "memcheck", "--padding", "256", *common]),
        Wrapping(["compute-sanitizer", "--tool", "racecheck", *common]),
    ]


def _read_compute_sanitizer(log: str) -> list[Problem]:
    reports = []
    for text, details in re.findall(r"^=+ (\S.*)\n?((?:=+  .*\n?)*)", log, re.MULTILINE):
        if re.match(r"Invalid |(Error|Warning): Race|Barrier error", text):
            line = re.search(r" in (\S+:\d+)", f"{text}\n{details}")
            kind = _kind(text, "Race", r"Invalid .* (read|write)")
            reports.append((kind, text.partition(" at ")[0], line and line[1]))
    return _problems(reports)


SANITIZERS = {
    "opencl": Sanitizer(
        "Oclgrind",
        "apt-get install oclgrind",
        lambda: shutil.which("oclgrind") is not None,
        lambda device: [_oclgrind(device)],
        _read_oclgrind,
        most_elements=20_000,
        is_simulator=True,
        # It lacks some instructions that inlining makes, yet cannot run `inline` without that.
        flags=((), ("-cl-opt-disable", "-Dalways_inline=")),
        two_groups=lambda device: _oclgrind(device, "--quick"),
        lacks=_oclgrind_lacks,
    ),
    "vulkan": Sanitizer(
        "the Vulkan validation layer",
        "apt-get install vulkan-validationlayers",
        _has_validation_layer,
        _validation_passes,
        read_validation,
        most_elements=1 << 24,
        explain=_explain_validation,
    ),
    "cuda": Sanitizer(
        "compute-sanitizer",
        "it comes with the CUDA toolkit",
        lambda: shutil.which("compute-sanitizer") is not None,
        _compute_sanitizer_passes,
        _read_compute_sanitizer,
        most_elements=1 << 20,
        flags=(("-lineinfo",),),
        settle_s=0.02,
        # Its own process connects to the executor and acts on what that sends.
        can_be_confined=False,
    ),
}


def missing_tools() -> list[str]:
    return [
        f"--sanitize on {runtime} needs {tool.name}: {tool.remedy}"
        for runtime, tool in SANITIZERS.items()
        if not tool.is_installed()
    ]
