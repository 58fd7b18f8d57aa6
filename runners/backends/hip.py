"""HIP, through CuPy: hipRTC on ROCm, NVRTC on CUDA."""

import ctypes
import io
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import compiler, driver, runtime

from opgauge.base.errors import Unsupported
from opgauge.kernel.plan import Extent, Program
from opgauge.runners.backends import base, hip_arrays, hip_functions, hip_source, python_function
from opgauge.runners.backends.hip_gate import Gate
from opgauge.runners.executor import cache
from opgauge.wire.device import Device, Limits

_MAX_THREADS_ATTRIBUTE = 0
_STATIC_SHARED_ATTRIBUTE = 1
_DYNAMIC_SHARED_ATTRIBUTE = 8
_CLUSTER_ATTRIBUTES = (11, 12, 13)
_LARGE_CLUSTERS_ATTRIBUTE = 14
_INVALID_CLUSTER_SIZE = 912
_CLUSTER_LAUNCH = 120
_MOST_THREADS_ON_ROCM = (1 << 32) - 1
_POINTER, _FLOAT, _INTEGER = 1 << 31, 1 << 30, 1 << 29


def adapters() -> list[base.Adapter]:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise base.Unavailable(f"CuPy finds no GPU ({error})") from error
    if not count:
        raise base.Unavailable("CuPy finds no GPU")
    devices = [_describe(ordinal) for ordinal in range(count)]
    return [base.Adapter(device, partial(Hip, n, device)) for n, device in enumerate(devices)]


def _describe(ordinal: int) -> Device:
    facts = runtime.getDeviceProperties(ordinal)
    address = base.pci_address(facts["pciDomainID"], facts["pciBusID"], facts["pciDeviceID"])
    has_clusters = not runtime.is_hip and runtime.deviceGetAttribute(_CLUSTER_LAUNCH, ordinal)
    return base.describe(
        place=base.with_function(address, int(runtime.deviceGetPCIBusId(ordinal)[-1], 16)),
        pci_address=address,
        backend="hip",
        runtime="rocm" if runtime.is_hip else "cuda",
        name=_name(facts),
        vendor="amd" if runtime.is_hip else "nvidia",
        kind="gpu",
        driver=_driver_version(),
        features=["subgroup_shuffle", *(["clusters"] if has_clusters else [])],
        limits=Limits(
            max_local_size=facts["maxThreadsPerBlock"],
            max_local_dims=facts["maxThreadsDim"],
            max_groups=facts["maxGridSize"],
            max_threads=_MOST_THREADS_ON_ROCM if runtime.is_hip else 0,
            local_memory=facts.get("sharedMemPerBlockOptin") or facts["sharedMemPerBlock"],
            max_buffer=facts["totalGlobalMem"],
            memory=facts["totalGlobalMem"],
            subgroup_size=facts["warpSize"],
            compute_units=facts["multiProcessorCount"],
            cache_bytes=facts["l2CacheSize"],
        ),
    )


def _name(facts: dict[str, Any]) -> str:
    """ROCm calls many chips "AMD Radeon Graphics", or nothing, and a name stands for a model."""
    name: str = facts["name"].decode().strip()
    if not runtime.is_hip:
        return name
    chip = facts["gcnArchName"].decode().partition(":")[0]
    return f"{name or 'AMD GPU'} ({chip}, {facts['multiProcessorCount']} units)"


def _toolkit_folders() -> list[str]:
    if not (root := cupy.cuda.get_rocm_path() if runtime.is_hip else cupy.cuda.get_cuda_path()):
        return []
    return hip_source.rocm_folders(root) if runtime.is_hip else [f"{root}/include"]


def _driver_version() -> str:
    version = runtime.driverGetVersion()
    if runtime.is_hip:
        return f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}"
    # The API gives only the CUDA level, which many releases of the driver share.
    module = Path("/sys/module/nvidia/version")
    release = f" ({module.read_text().strip()})" if module.exists() else ""
    return f"CUDA {version // 1000}.{version % 1000 // 10}{release}"


@dataclass
class _Kernel(base.Kernel):
    entry: str
    module: int
    function: int
    parameters: list[base.Parameter]

    @cached_property
    def most_threads(self) -> int:
        return int(driver.funcGetAttribute(_MAX_THREADS_ATTRIBUTE, self.function))

    @cached_property
    def static_shared(self) -> int:
        return int(driver.funcGetAttribute(_STATIC_SHARED_ATTRIBUTE, self.function))

    def __del__(self) -> None:
        driver.moduleUnload(self.module)


@dataclass(frozen=True)
class _Call:
    kernel: _Kernel
    geometry: tuple[int, ...]
    values: list[Any]
    """Keeps alive what `pointers` points to."""
    pointers: Any


@dataclass
class _Batch(base.Batch):
    calls: list[_Call]
    graph: Any = None

    def release(self) -> None:
        self.graph = None


class Hip(base.Context):
    alignment = 256

    def __init__(self, ordinal: int, device: Device, cache_dir: Path) -> None:
        runtime.setDevice(ordinal)
        self._ordinal = ordinal
        self._device = device
        self._cache_dir = cache_dir
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._toolkit_folders = _toolkit_folders()
        # A binary for AMD also depends on the chip's modes, such as `xnack`.
        self._target = (device.model_key, runtime.getDeviceProperties(ordinal).get("gcnArchName"))

    def allocate(self, nbytes: int) -> base.Region:
        try:
            return base.Region(runtime.malloc(nbytes), 0, nbytes)
        except runtime.CUDARuntimeError as error:
            raise Unsupported(f"the device has no room for {nbytes} bytes ({error})") from error

    def release(self, region: base.Region) -> None:
        runtime.free(region.buffer)

    def pin(self, window: base.Bytes) -> None:
        with suppress(runtime.CUDARuntimeError):
            runtime.hostRegister(window.ctypes.data, window.nbytes, 0)

    def write(self, region: base.Region, data: base.Bytes) -> None:
        self._copy(_address(region), data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice)

    def read(self, region: base.Region, out: base.Bytes) -> None:
        self._copy(out.ctypes.data, _address(region), out.nbytes, runtime.memcpyDeviceToHost)

    def fill(self, region: base.Region, word: int) -> None:
        first = np.full(min(region.nbytes // 4, 1 << 16), word, np.uint32).view(np.uint8)
        self.write(region, first)
        self.repeat(region, first.nbytes)

    def copy(self, source: base.Region, target: base.Region) -> None:
        self._copy(_address(target), _address(source), source.nbytes, runtime.memcpyDeviceToDevice)

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        runtime.memcpyAsync(target, source, nbytes, direction, self._stream.ptr)
        self._stream.synchronize()

    def compile(self, folder: Path, program: Program, local: Extent | None) -> base.Kernel:
        if program.python:
            # First, so that what the module allocates lies on this device.
            self._arrays_of(program)
            return python_function.load(folder, program)
        runtime.setDevice(self._ordinal)  # The current device belongs to the thread.
        source = hip_source.text(folder, program)
        options = hip_source.options(folder, program, self._toolkit_folders)

        def compile_now() -> bytes:
            log = io.StringIO()
            try:
                binary, names = compiler.compile_using_nvrtc(
                    source,
                    options,
                    name_expressions=[program.entry],
                    log_stream=log,
                    cache_in_memory=True,
                )
            except compiler.CompileException as error:
                raise base.CompileError(str(error)) from error
            parts = (names[program.entry], log.getvalue().replace("\0", ""))
            return b"\0".join([*map(str.encode, parts), binary])

        headers = [
            path.read_text() for path in sorted(hip_source.HEADERS.rglob("*")) if path.is_file()
        ]
        key = (source, options, headers, self._target, cupy.__version__)
        symbol, log, binary = cache.remembered(self._cache_dir, key, compile_now).split(b"\0", 2)
        module = driver.moduleLoadData(binary)
        function = driver.moduleGetFunction(module, symbol.decode())
        # CUDA promises clusters of eight groups, and most devices have room for sixteen.
        if "clusters" in self._device.features:
            driver.funcSetAttribute(function, _LARGE_CLUSTERS_ATTRIBUTE, 1)
        parameters = _parameters(module)
        return _Kernel(
            log.decode().strip(), (None,) * 3, program.entry, module, function, parameters
        )

    def record(self, dispatches: Sequence[base.Dispatch]) -> base.Batch:
        if isinstance(function := dispatches[0].kernel, python_function.Function):
            return hip_functions.Calls(self._arrays_of(function.program), dispatches)
        batch = _Batch([self._call(dispatch) for dispatch in dispatches])
        # Python cannot launch as fast as small kernels end.
        if len(batch.calls) > 1:
            self._stream.begin_capture()
            try:
                self._launch(batch)
            finally:
                batch.graph = self._stream.end_capture()
            # On ROCm, CuPy leaves that to the first launch, which is a warm-up.
            if not runtime.is_hip:
                batch.graph.upload(self._stream)
        return batch

    def run(self, batches: Sequence[_Batch | hip_functions.Calls]) -> list[float]:
        marks = [cupy.cuda.Event() for _ in range(len(batches) + 1)]
        # A batch that runs alone may be a Python function that waits for the device.
        with self._gate.closed() if len(batches) > 1 else nullcontext():
            marks[0].record(self._stream)
            for batch, mark in zip(batches, marks[1:], strict=True):
                if isinstance(batch, hip_functions.Calls):
                    batch.launch()
                elif batch.graph is None:
                    self._launch(batch)
                else:
                    batch.graph.launch(self._stream)
                mark.record(self._stream)
        # Work that is sent while a batch runs competes with its launches for the bus.
        self._stream.synchronize()
        for batch in batches:
            if isinstance(batch, hip_functions.Calls):
                batch.collect()
        self._stream.synchronize()
        return [cupy.cuda.get_elapsed_time(*marks[n : n + 2]) * 1e-3 for n in range(len(batches))]

    @cached_property
    def _gate(self) -> Gate:
        return Gate(self._stream)

    def _arrays_of(self, program: Program) -> hip_arrays.CupyArrays:
        kind = hip_arrays.TorchArrays if program.python == "torch" else hip_arrays.CupyArrays
        return kind(self._ordinal, self._stream)

    def _launch(self, batch: _Batch) -> None:
        for call in batch.calls:
            pointers = ctypes.addressof(call.pointers)
            try:
                driver.launchKernel(
                    call.kernel.function, *call.geometry, self._stream.ptr, pointers, 0
                )
            except driver.CUDADriverError as error:
                if error.status == _INVALID_CLUSTER_SIZE:
                    _require_room_for_cluster(call)
                raise

    def _call(self, dispatch: base.Dispatch) -> _Call:
        kernel: _Kernel = dispatch.kernel
        local = dispatch.grid.local or (1, 1, 1)
        base.require_threads(local, kernel.most_threads, kernel.entry)
        dispatch.grid.require_room(local, self._device.limits)
        shared = sum(argument.nbytes for argument in dispatch.arguments)
        whole = shared + kernel.static_shared
        if whole > (room := self._device.limits.local_memory):
            raise Unsupported(f"{whole} bytes of shared memory are past the device's {room}")
        # CUDA's own limit is 48 KiB, less what the kernel declares.
        if (
            shared
            and not runtime.is_hip
            and shared > driver.funcGetAttribute(_DYNAMIC_SHARED_ATTRIBUTE, kernel.function)
        ):
            driver.funcSetAttribute(kernel.function, _DYNAMIC_SHARED_ATTRIBUTE, shared)
        pairs = zip(dispatch.arguments, dispatch.regions, strict=True)
        passed = [(argument, region) for argument, region in pairs if argument.kind != "local"]
        order = base.in_position([pair[0] for pair in passed], kernel.parameters, kernel.entry)
        values: list[Any] = []
        for parameter, index in zip(kernel.parameters, order, strict=True):
            argument, region = passed[index]
            if argument.kind == "null":
                values.append(ctypes.c_void_p())
            elif parameter.kind == "value" or region is None:
                values.append(ctypes.create_string_buffer(argument.data))
            else:
                values.append(ctypes.c_void_p(_address(region)))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        return _Call(kernel, (*dispatch.grid.groups(local), *local, shared), values, pointers)


def _require_room_for_cluster(call: _Call) -> None:
    """For a launch that was refused. The driver gives the same error where a cluster does not
    divide the grid, which is the kernel's fault."""
    sides = [driver.funcGetAttribute(x, call.kernel.function) or 1 for x in _CLUSTER_ATTRIBUTES]
    if not any(groups % side for groups, side in zip(call.geometry, sides, strict=False)):
        raise Unsupported(f"the device has no room for a cluster of {math.prod(sides)} groups")


def _address(region: base.Region) -> int:
    return int(region.buffer + region.offset)


def _parameters(module: int) -> list[base.Parameter]:
    """Reads the table that after.h compiles in: a word for each parameter, then a zero."""
    table = np.zeros(257, np.uint32)
    address = driver.moduleGetGlobal(module, "opgauge_signature")
    runtime.memcpy(table.ctypes.data, address, table.nbytes, runtime.memcpyDeviceToHost)
    words: list[int] = table.tolist()
    parameters = []
    for word in words[: words.index(0)]:
        nbytes = word & 0xFFFF
        if word & _POINTER:
            parameters.append(base.Parameter("pointer", "a pointer"))
        elif word & (_FLOAT | _INTEGER):
            description = f"a {8 * nbytes}-bit {'float' if word & _FLOAT else 'integer'}"
            parameters.append(base.Parameter("value", description, nbytes, bool(word & _FLOAT)))
        else:
            parameters.append(base.Parameter("value", f"a value of {nbytes} bytes", nbytes))
    return parameters
