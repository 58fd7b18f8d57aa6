"""A device as one back end sees it, and how a job selects some."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from opgauge.base.models import Answer, AnyLetterCase, Backend, Request
from opgauge.kernel.device_limits import Limits as Limits

DeviceKind = Annotated[Literal["gpu", "cpu"], AnyLetterCase]

NO_SANDBOX = (
    "submitted code is refused, because the sandbox does not start on the worker's host. "
    "`opgauge doctor` there says why, and --no-sandbox runs the code unconfined"
)


class Device(Answer):
    id: str
    """Stable across restarts and driver updates."""
    backend: Backend
    runtime: Literal["opencl", "vulkan", "rocm", "cuda"]
    """The hip back end runs on ROCm or on CUDA."""
    name: str
    vendor: str
    """Lower case: nvidia, amd, intel, arm, qualcomm, apple, or as the driver gives it."""
    kind: DeviceKind
    driver: str
    host: str
    processor: str
    """The same for all of a host's devices that share silicon. They run one task at a time."""
    limits: Limits
    features: list[str] = Field(default_factory=list)
    """OpenCL extensions; elsewhere such as `storage16`, `subgroup_shuffle` and `clusters`."""
    environment: dict[str, str] = Field(default_factory=dict)
    """Driver settings that bear on results."""
    tags: list[str] = Field(default_factory=list)
    sandbox: Literal["on", "off", "unavailable"] = "off"
    """Whether submitted code runs confined. Where it is `unavailable`, no such code runs."""

    @property
    def is_llvmpipe(self) -> bool:
        """Mesa's driver for CPUs, which on Vulkan is lavapipe."""
        return self.name.startswith("llvmpipe")

    @property
    def programmed_as(self) -> DeviceKind:
        """Which built-in kernels suit it. Mesa's llvmpipe runs threads in a vector's lanes, as a
        GPU does, and is very slow to compile explicit vectors."""
        return "gpu" if self.is_llvmpipe else self.kind

    @property
    def model_key(self) -> tuple[str, str, str]:
        """Devices that agree on this are interchangeable, and share tunings."""
        return (self.backend, self.name, self.driver)


def can_confine(devices: Iterable[Device]) -> bool:
    """False for a host whose sandbox is wanted, but does not start."""
    return all(device.sandbox != "unavailable" for device in devices)


def _plain(name: str) -> str:
    """A name that was copied from a web page may hold no-break spaces."""
    return " ".join(name.casefold().split())


class DeviceSelector(Request):
    """Every field that is given must match."""

    backend: Backend | None = None
    name: str | None = Field(default=None, max_length=200)
    """A substring, in any letter case."""
    kind: DeviceKind | None = None
    id: str | None = Field(default=None, max_length=200)
    tags: list[str] = Field(default_factory=list, max_length=32)

    def matches(self, device: Device) -> bool:
        return (
            self.backend in (None, device.backend)
            and self.kind in (None, device.kind)
            and self.id in (None, device.id)
            and _plain(self.name or "") in _plain(device.name)
            and set(self.tags) <= set(device.tags)
        )


class BackendStatus(Answer):
    """What discovery found for one back end."""

    backend: Backend
    devices: list[Device] = Field(default_factory=list)
    problem: str | None = None
    """Why there is no device."""
    remedy: str | None = None
    """What to install."""
