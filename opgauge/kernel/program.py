"""The short form of a manifest that an extra-fuse case carries: one program and its bindings."""

import base64
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Base64Bytes, Field, model_validator

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import Backend, Request
from opgauge.base.validation import validate
from opgauge.kernel.manifest import Manifest, is_source_text
from opgauge.kernel.manifest_parts import Binding, FileName, Identifier
from opgauge.kernel.spirv import reflect
from opgauge.tensor.spec import TensorSpec

Extent = Annotated[
    tuple[Annotated[int, Field(ge=1, lt=1 << 32)], ...], Field(min_length=1, max_length=3)
]

_BACKENDS: dict[str, Backend] = {
    "spirv": "vulkan",
    "glsl": "vulkan",
    "opencl": "opencl",
    "hip": "hip",
}
_TUNABLES = ("LX", "LY", "LZ")
_LARGEST_LOCAL_SIZE = 1024


class CaseProgram(Request):
    """One of `spirv`, `glsl`, `opencl` and `hip`, and how it is launched."""

    spirv: Base64Bytes | None = None
    glsl: str | None = None
    opencl: str | None = None
    hip: str | None = None
    files: dict[FileName, str] = Field(default_factory=dict, max_length=limits.SOURCE_FILES)
    """The headers that the source includes. The client fills this in."""
    entry: Identifier = "main"
    bindings: list[Binding] = Field(min_length=1, max_length=256)
    """Vulkan bindings in any order; on OpenCL and HIP, argument positions."""
    global_size: Extent | None = None
    """Threads, rounded up to the local size, which is tuned."""
    group_count: Extent | None = None
    """Work groups. Wins over `global_size`, and turns tuning off."""
    local_size: Extent | None = None
    """Turns tuning off. OpenCL and HIP need it with `group_count`."""

    @property
    def languages(self) -> list[str]:
        return [language for language in _BACKENDS if getattr(self, language) is not None]

    @property
    def backend(self) -> Backend:
        return _BACKENDS[self.languages[0]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.languages) != 1:
            raise ValueError(f"a program needs exactly one of {', '.join(_BACKENDS)}")
        source = self.glsl or self.opencl or self.hip or ""
        if self.spirv is None and not is_source_text(source):
            raise ValueError(
                f"{self.languages[0]} holds no source; the service opens no paths, so send the text"
            )
        if self.global_size is None and self.group_count is None:
            raise ValueError("a program needs global_size (threads) or group_count (work groups)")
        if self.backend != "vulkan" and self.group_count and not self.local_size:
            raise ValueError(f"with group_count, {self.backend} needs local_size")
        if self.backend != "vulkan" and self.entry == "main":
            raise ValueError(f"{self.backend} needs entry, the name of the kernel function")
        return self

    @model_validator(mode="after")
    def _bindings_fit(self) -> Self:
        uses = Counter(item.binding for item in self.bindings)
        if doubled := [binding for binding, count in uses.items() if count > 1]:
            raise ValueError(f"binding {doubled[0]} is given twice")
        if self.backend != "vulkan" and (gaps := set(range(len(uses))) - uses.keys()):
            raise ValueError(
                f"binding {min(gaps)} is missing: on {self.backend} bindings are argument "
                "positions, from 0"
            )
        if self.spirv is not None:
            shader = reflect(self.spirv, self.entry)
            shader.check_interface([item.argument() for item in self.bindings])
        self.manifest("extra-fuse")
        return self

    def require_tensors(self, specs: Mapping[str, TensorSpec]) -> None:
        """An input may stay unbound, for the reference alone; an output may not."""
        for index, item in enumerate(self.bindings):
            field = f"program.bindings.{index}"
            if item.tensor is not None and item.tensor not in specs:
                raise BadInput(f"{item.tensor} is none of the tensors {', '.join(specs)}", field)
            if item.uniform and item.tensor is not None and specs[item.tensor].role == "output":
                raise BadInput(f"the output {item.tensor} cannot be a uniform buffer", field)
        bound = {item.tensor for item in self.bindings}
        for name, spec in specs.items():
            if spec.role == "output" and name not in bound:
                raise BadInput(f"no binding holds the output {name}", "program.bindings")

    def manifest(self, op: str) -> Manifest:
        bindings = sorted(self.bindings, key=lambda item: item.binding)
        launch: dict[str, Any] = {"entry": self.entry, "args": bindings, "local": self.local_size}
        variant: dict[str, Any] = {"launch": [launch]}
        if self.spirv is None:
            variant["source"] = getattr(self, self.languages[0])
        else:
            variant["spirv"] = base64.b64encode(self.spirv)
        if self.group_count:
            launch["groups"] = self.group_count
        elif self.global_size:
            launch["global"] = self.global_size
            if self.local_size is None:
                launch["local"] = _TUNABLES
                variant |= _local_size_search(self.global_size)
        fields = {"name": self.entry, "op": op, "backend": self.backend, "files": self.files}
        return validate(Manifest, fields | {"variant": [variant]})


def _local_size_search(global_size: tuple[int, ...]) -> dict[str, Any]:
    """Powers of two in each dimension, up to the first that covers it."""
    threads = (*global_size, 1, 1)[:3]
    tune = {
        name: [1 << n for n in range((min(size, _LARGEST_LOCAL_SIZE) - 1).bit_length() + 1)]
        for name, size in zip(_TUNABLES, threads, strict=True)
    }
    # The default has about 128 threads, and is as wide as it can be, so that loads coalesce.
    return {
        "tune": tune,
        "when": "LX * LY * LZ <= device.max_local_size",
        "rank": "abs(log2(LX * LY * LZ) - 7) * 100 + log2(LZ) * 2 + log2(LY)",
    }
