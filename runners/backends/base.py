"""What a back end provides. It knows buffers and programs, and no op.

A back end's module has `adapters() -> list[Adapter]`, which raises `Unavailable` if it has none.
"""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.base.models import fingerprint
from opgauge.kernel.image import ImageParameter
from opgauge.kernel.plan import Argument, Extent, FixedSize, Grid, GroupTooLarge, Program
from opgauge.wire.device import Device

Bytes = NDArray[np.uint8]

LARGE_TRANSFER_BYTES = 1 << 20

_VENDORS = {
    0x10DE: "nvidia",
    0x1002: "amd",
    0x1022: "amd",
    0x8086: "intel",
    0x13B5: "arm",
    0x5143: "qualcomm",
    0x106B: "apple",
}
# Display controllers and accelerators.
_GPU_CLASSES = ("0x03", "0x12")


class Unavailable(Exception):
    """The back end has no device here; the message says why."""


class CompileError(Exception):
    """The message is the compiler's log."""


class FunctionError(Exception):
    """A Python kernel raised an exception. The message is one line, and then the traceback."""


class FunctionNotBuilt(FunctionError):
    """The exception came from importing it, or from compiling its kernels."""


class NotCapturable(Unsupported):
    """A Python kernel's work cannot be recorded for timing. The attempt leaves its libraries in
    an unknown state, so the executor is replaced."""


class Region(NamedTuple):
    """A stretch of a device buffer."""

    buffer: Any
    offset: int
    nbytes: int
    slack: int = 0
    """Guard bytes behind it, which a back end that clips accesses should leave within reach."""

    def part(self, offset: int, nbytes: int, slack: int = 0) -> "Region":
        return Region(self.buffer, self.offset + offset, nbytes, slack)


@dataclass
class Kernel:
    log: str
    fixed_size: FixedSize
    is_relaxed: bool = field(default=False, kw_only=True)
    """It lets the driver compute in f16."""


@dataclass(frozen=True)
class Dispatch:
    kernel: Any
    grid: Grid
    arguments: Sequence[Argument]
    regions: Sequence[Region | None]
    """Where each argument's memory lies, if it has any."""

    @property
    def step(self) -> object:
        """The same for those of a batch that differ only in their regions."""
        return id(self.kernel), id(self.grid), id(self.arguments)


class Batch(ABC):
    """Dispatches that are ready to run back to back, each after the one before has ended."""

    @abstractmethod
    def release(self) -> None: ...

    def ready_for_timing(self) -> None:  # noqa: B027
        """May overwrite the outputs."""


class Context(ABC):
    """An open device. `compile` may run on several threads at once; the rest runs on one."""

    compiles_local_size: ClassVar[bool] = False
    compilers: int = min(os.cpu_count() or 1, 16)
    """How many threads may compile at once."""
    assistants: int = 0
    """How many other processes may fill the driver's cache, where only one thread may compile."""
    alignment: int
    """What a region's offset must be a multiple of."""
    is_steady = True
    """False while its timings may differ from those of another process."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Region:
        """Raises Unsupported when the device has no room."""

    @abstractmethod
    def release(self, region: Region) -> None: ...

    @abstractmethod
    def write(self, region: Region, data: Bytes) -> None: ...

    @abstractmethod
    def read(self, region: Region, out: Bytes) -> None: ...

    @abstractmethod
    def fill(self, region: Region, word: int) -> None: ...

    @abstractmethod
    def copy(self, source: Region, target: Region) -> None: ...

    @abstractmethod
    def compile(self, folder: Path, program: Program, local: Extent | None) -> Kernel:
        """`local` is None unless `compiles_local_size`. A Python function is imported, on the
        thread that runs it."""

    @abstractmethod
    def record(self, dispatches: Sequence[Dispatch]) -> Batch:
        """Raises InterfaceMismatch where the arguments do not fit the kernel."""

    @abstractmethod
    def run(self, batches: Sequence[Any]) -> list[float]:
        """Run the batches in order, and give the seconds that each took by the device's clock,
        or NaN where that clock cannot tell."""

    def steady(self) -> None:  # noqa: B027
        """Comes before any other call, if it comes at all."""

    def free_spares(self) -> None:  # noqa: B027
        """Whatever released memory it has kept for later."""

    def pin(self, window: Bytes) -> None:  # noqa: B027
        """Lets the device reach the host memory that transfers pass through, where its driver
        allows that. Otherwise the driver copies each once more, on one thread."""

    def read_all(self, regions: Sequence[Region], out: Bytes) -> None:
        """They follow each other in `out`."""
        for region in regions:
            self.read(region, out[: region.nbytes])
            out = out[region.nbytes :]

    def repeat(self, region: Region, period: int) -> None:
        """Fill a region with copies of its first `period` bytes."""
        while period < region.nbytes:
            size = min(period, region.nbytes - period)
            self.copy(region.part(0, size), region.part(period, size))
            period += size


@dataclass(frozen=True)
class Adapter:
    device: Device
    open: Callable[[Path], Context]
    """Takes the cache folder."""


def describe(*, place: object, pci_address: str | None, **fields: Any) -> Device:
    """`place` tells apart a back end's devices of one name, and must outlive a driver update."""
    host = os.environ.get("OPGAUGE_HOST_NAME") or socket.gethostname()
    where = "cpu" if fields["kind"] == "cpu" else pci_address or f"{fields['name']} {place}"
    identity = fingerprint([host, fields["backend"], fields["name"], where, place])
    processor = where if pci_address or where == "cpu" else gpu_without_address(fields["vendor"])
    return Device(id=identity, host=host, processor=processor, **fields)


def pci_address(domain: int, bus: int, slot: int) -> str:
    return f"pci-{domain:04x}:{bus:02x}:{slot:02x}"


def with_function(place: object, pci_function: int) -> object:
    """The parts of a split GPU differ only in their PCI function. They share a processor."""
    return [place, pci_function] if pci_function else place


def gpu_without_address(vendor: str, bus: Path = Path("/sys/bus/pci/devices")) -> str:
    """The processor of a GPU whose driver gives no PCI address. Back ends name it differently,
    so it is the vendor's one GPU on the bus, or else all such GPUs count as one."""
    found = {
        f"pci-{path.name.partition('.')[0]}"
        for path in bus.glob("*")
        if (path / "class").read_text().startswith(_GPU_CLASSES)
        if _VENDORS.get(int((path / "vendor").read_text(), 16)) == vendor
    }
    return found.pop() if len(found) == 1 else "gpu"


def vendor_name(vendor_id: int, fallback: str) -> str:
    return _VENDORS.get(vendor_id, fallback.strip().lower())


def c_source(folder: Path, program: Program) -> str:
    """The user's file is included rather than pasted, so that errors carry its name and lines."""
    defines = "".join(f"#define {name} {value}\n" for name, value in program.defines)
    names = filter(None, (program.preamble, program.source))
    return defines + "".join(f'#include "{folder / name}"\n' for name in names)


@dataclass(frozen=True)
class Parameter:
    """What a C kernel declares at one position. A size or float flag of None is not known."""

    kind: str
    """`pointer`, `local`, `value`, `image` or `sampler`."""
    description: str
    nbytes: int | None = None
    is_float: bool | None = None
    image: ImageParameter | None = None
    is_readonly: bool = False

    def accepts(self, argument: Argument) -> bool:
        if self.kind in ("local", "sampler"):
            return argument.kind == self.kind
        if self.kind != "value":
            return argument.kind in ("buffer", "constant", "null")
        is_float = argument.type.startswith("f") if argument.type else self.is_float
        return (
            argument.kind in ("scalar", "constant")
            and self.nbytes in (None, len(argument.data))
            and self.is_float in (None, is_float)
        )


def in_position(
    arguments: Sequence[Argument], parameters: Sequence[Parameter], entry: str
) -> list[int]:
    """For each parameter of a C kernel, the index of its argument."""
    placed: dict[int, int] = {}
    following = 0
    for index, argument in enumerate(arguments):
        position = following if argument.binding is None else argument.binding
        if position in placed:
            raise InterfaceMismatch(f"argument {position} of {entry} is given twice")
        placed[position] = index
        following = position + 1
    if len(placed) != len(parameters):
        pointers = [each for each in parameters if each.kind == "pointer"]
        lacks_pointers = pointers and sum(map(pointers[0].accepts, arguments)) < len(pointers)
        advice = "; None passes nothing, and null() a null pointer"
        raise InterfaceMismatch(
            f"{entry} takes {len(parameters)} arguments, but {len(placed)} are given"
            + (advice if lacks_pointers else "")
        )
    for position, parameter in enumerate(parameters):
        if position not in placed:
            raise InterfaceMismatch(f"argument {position} of {entry} is missing")
        argument = arguments[placed[position]]
        declared = f"argument {position} of {entry} is {parameter.description}"
        if parameter.image:
            argument.as_image(declared)
        elif not parameter.accepts(argument):
            raise InterfaceMismatch(f"{declared}, but is given {argument}")
    return [placed[position] for position in range(len(parameters))]


def require_threads(local: Extent, most: int, entry: str) -> None:
    """A kernel that needs many registers may allow fewer threads than the device does."""
    if (threads := local[0] * local[1] * local[2]) > most:
        raise GroupTooLarge(f"{entry} allows {most} threads a group on this device, not {threads}")
