"""OpenCL, through pyopencl."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.plan import Argument, Extent, GroupTooLarge, Program, resized
from opgauge.runners.backends import (
    base,
    images,
    intel_cpu,
    opencl_calls,
    opencl_contexts,
    opencl_functions,
    opencl_groups,
    opencl_images,
    pocl,
    python_function,
)
from opgauge.runners.backends.opencl_gate import Gate
from opgauge.wire.device import Device, Limits

# The build log goes into the result.
warnings.simplefilter("ignore", cl.CompilerWarning)

_NO_GROUP_LIMIT = (1 << 31) - 1
_MEMORY_FOR_AN_ASSISTANT = 8 << 30
_GROUP_TOO_LARGE = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.OUT_OF_RESOURCES)
# PoCL's wheel gives Intel's vendor id on any CPU.
_CPU_VENDORS = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}
_SCALAR_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}


def adapters() -> list[base.Adapter]:
    intel_cpu.offer_to_loader()
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise base.Unavailable(f"no OpenCL driver is installed ({error})") from error
    found: dict[tuple[str, str, str, int], base.Adapter] = {}
    versions: Counter[tuple[str, str, int]] = Counter()
    # The extra's driver goes last, so that installing it changes no host's first device.
    for platform in sorted(platforms, key=lambda each: intel_cpu.is_its_platform(each.name)):
        for index, native in enumerate(_devices_of(platform)):
            # The loader can list one driver twice, and two versions of it side by side.
            listing = (platform.version, native.driver_version, native.name, index)
            if listing not in found:
                versions[platform.name, native.name, index] += 1
                place = [platform.name, index, versions[platform.name, native.name, index]]
                device = _describe(native, place)
                found[listing] = base.Adapter(device, partial(OpenCL, native, device))
    if not found:
        raise base.Unavailable("no OpenCL driver has a device")
    return list(found.values())


def _devices_of(platform: Any) -> list[Any]:
    try:
        return [native for native in platform.get_devices() if native.available]
    except cl.Error:
        return []


def _float_limits(native: Any) -> list[str]:
    """What a device lacks of the arithmetic that is usual."""
    single, config = native.single_fp_config, cl.device_fp_config
    has_half = "cl_khr_fp16" in native.extensions
    lacks = {
        "embedded_profile": native.profile == "EMBEDDED_PROFILE",
        "rounds_to_zero": not single & config.ROUND_TO_NEAREST,
        "no_inf_nan": not single & config.INF_NAN,
        "no_f16_denormals": has_half and not native.half_fp_config & config.DENORM,
    }
    return [name for name, is_so in lacks.items() if is_so]


def _macros(native: Any) -> list[str]:
    """NVIDIA's compiler takes PTX, but does not say which of its instructions the device has."""
    if "cl_nv_device_attribute_query" not in native.extensions:
        return []
    capability = 10 * native.compute_capability_major_nv + native.compute_capability_minor_nv
    return [f"-DDEVICE_COMPUTE_CAPABILITY={capability}"]


def _describe(native: Any, place: object) -> Device:
    extensions = sorted(native.extensions.split())
    is_pocl = native.platform.name == pocl.PLATFORM
    pci, subgroup = opencl_calls.pci_place(native), 0
    if "cl_nv_device_attribute_query" in extensions:
        subgroup = native.warp_size_nv
        pci = pci or (native.pci_domain_id_nv, native.pci_bus_id_nv, native.pci_slot_id_nv)
    elif "cl_amd_device_attribute_query" in extensions and native.type & cl.device_type.GPU:
        subgroup = native.wavefront_width_amd
        topology = native.topology_amd
        pci = pci or (0, topology.bus & 0xFF, topology.device)
    largest_image = (native.image2d_max_width, native.image2d_max_height)
    return base.describe(
        place=place,
        pci_address=base.pci_address(*pci) if pci else None,
        backend="opencl",
        runtime="opencl",
        name=native.name.strip(),
        vendor=_CPU_VENDORS.get(native.vendor) or base.vendor_name(native.vendor_id, native.vendor),
        kind="cpu" if native.type & cl.device_type.CPU else "gpu",
        driver=f"{'PoCL' if is_pocl else native.platform.name} {native.driver_version}",
        features=extensions + _float_limits(native),
        environment={k: v for k, v in os.environ.items() if is_pocl and k.startswith("POCL_")},
        limits=Limits(
            max_local_size=native.max_work_group_size,
            max_local_dims=native.max_work_item_sizes[:3],
            max_groups=(_NO_GROUP_LIMIT,) * 3,
            max_threads=(1 << 32) - 1 if native.address_bits == 32 else 0,
            local_memory=native.local_mem_size,
            max_buffer=native.max_mem_alloc_size,
            memory=native.global_mem_size,
            subgroup_size=subgroup,
            compute_units=native.max_compute_units,
            cache_bytes=native.global_mem_cache_size,
            max_image_size=largest_image if native.image_support else (0, 0),
        ),
    )


@dataclass
class _Kernel(base.Kernel):
    native: Any
    parameters: list[base.Parameter]
    asks_for_image_sizes: bool


class _Call(NamedTuple):
    native: Any
    values: list[Any]
    threads: tuple[int, ...]
    local: tuple[int, ...] | None


@dataclass
class _Batch(base.Batch):
    calls: list[_Call]
    images: dict[object, opencl_images.OwnImage]

    def release(self) -> None:
        self.calls.clear()
        self.images.clear()


class OpenCL(base.Context):
    def __init__(self, native: Any, device: Device, cache_dir: Path) -> None:
        if native.platform.name == pocl.PLATFORM:
            pocl.correct_target_cpu(native)
        self._native = native
        self._device = device
        self._limits = device.limits
        self._use(context := cl.Context([native]), opencl_contexts.new_queue(context))
        self.is_steady = not opencl_contexts.differ_on(native)
        self.alignment = native.mem_base_addr_align // 8
        # Its compiler crashes when two threads use it.
        if native.platform.name == "Oclgrind":
            self.compilers = 1
        if device.vendor == "nvidia":
            # Each opens the device, and so takes some hundred megabytes of its memory.
            room = device.limits.memory // _MEMORY_FOR_AN_ASSISTANT
            self.compilers, self.assistants = 1, min(base.Context.compilers // 2, room)

    def steady(self) -> None:
        if not self.is_steady:
            self._use(*opencl_contexts.quickest(self._context, self._queue))
            self.is_steady = True

    def _use(self, context: Any, queue: Any) -> None:
        self._context, self._queue = context, queue
        self._images = opencl_images.Images(self._native, self._context, queue)

    def allocate(self, nbytes: int) -> base.Region:
        try:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            # Drivers allocate at first use, and only then say that there is no room.
            cl.enqueue_copy(self._queue, buffer, np.zeros(1, np.uint8))
        except cl.Error as error:
            raise Unsupported(f"the device has no room for {nbytes} bytes ({error})") from error
        return base.Region(buffer, 0, nbytes)

    def release(self, region: base.Region) -> None:
        region.buffer.release()

    def pin(self, window: base.Bytes) -> None:
        # OpenCL has no call for this, but drivers pin the memory of a buffer that is mapped.
        with suppress(cl.Error):
            buffer = cl.Buffer(self._context, cl.mem_flags.USE_HOST_PTR, hostbuf=window)
            self._pinned = cl.enqueue_map_buffer(
                self._queue, buffer, cl.map_flags.WRITE, 0, window.shape, window.dtype
            )

    def write(self, region: base.Region, data: base.Bytes) -> None:
        cl.enqueue_copy(self._queue, region.buffer, data, dst_offset=region.offset)

    def read(self, region: base.Region, out: base.Bytes) -> None:
        cl.enqueue_copy(self._queue, out, region.buffer, src_offset=region.offset)

    def fill(self, region: base.Region, word: int) -> None:
        pattern = np.array([word], np.uint32)
        cl.enqueue_fill_buffer(
            self._queue, region.buffer, pattern, region.offset, region.nbytes
        ).wait()

    def copy(self, source: base.Region, target: base.Region) -> None:
        cl.enqueue_copy(
            self._queue,
            target.buffer,
            source.buffer,
            byte_count=source.nbytes,
            src_offset=source.offset,
            dst_offset=target.offset,
        ).wait()

    def compile(self, folder: Path, program: Program, local: Extent | None) -> base.Kernel:
        if program.python:
            opencl_functions.watch_pyopencl()
            return python_function.load(folder, program)
        try:
            return self._compile(folder, program)
        except base.CompileError as error:
            if not (flags := intel_cpu.flags_that_link(str(error), program.flags)):
                raise
        kernel = self._compile(folder, replace(program, flags=flags))
        kernel.log = f"{intel_cpu.BUILT_WITH_EXACT_FUNCTIONS}\n{kernel.log}"
        return kernel

    def _compile(self, folder: Path, program: Program) -> base.Kernel:
        beside = str((folder / program.source).parent)
        include = f'-I"{beside}"' if " " in beside else f"-I{beside}"
        options = " ".join(["-cl-kernel-arg-info", include, *_macros(self._native), *program.flags])
        # The low-level program keeps its log after a failure, and skips pyopencl's own cache.
        built = cl._cl._Program(self._context, base.c_source(folder, program))
        try:
            built._build(options=options.encode(), devices=[self._native])
        except cl.Error as error:
            log = intel_cpu.with_advice(self._log(built) or str(error), self._device)
            raise base.CompileError(log) from error
        names = str(built.get_info(cl.program_info.KERNEL_NAMES)).split(";")
        if program.entry not in names:
            found = ", ".join(names) or "none"
            raise InterfaceMismatch(
                f"{program.source} has no kernel {program.entry!r}; it has: {found}"
            )
        native = cl.Kernel(built, program.entry)
        required = self._work_group_info(native, "COMPILE_WORK_GROUP_SIZE")
        parameters = [_parameter(native, index) for index in range(native.num_args)]
        fixed = tuple(size or None for size in required)
        asks = any(each.image for each in parameters) and opencl_images.asks_for_sizes(folder)
        return _Kernel(self._log(built), fixed, native, parameters, asks)

    def record(self, dispatches: Sequence[base.Dispatch]) -> base.Batch:
        distinct = {id(dispatch): dispatch for dispatch in dispatches}
        if isinstance(function := dispatches[0].kernel, python_function.Function):
            bound = {key: self._bound(function, dispatch) for key, dispatch in distinct.items()}
            return opencl_functions.Calls(function, [bound[id(each)] for each in dispatches])
        own = {}
        if any(each.image for dispatch in distinct.values() for each in dispatch.arguments):
            uses = (use for dispatch in distinct.values() for _, _, use in _passed(dispatch))
            own = self._images.provide(filter(None, uses))
        calls = {key: self._call(dispatch, own) for key, dispatch in distinct.items()}
        return _Batch([calls[id(dispatch)] for dispatch in dispatches], own)

    def run(self, batches: Sequence[_Batch | opencl_functions.Calls]) -> list[float]:
        own = images.in_use(batch.images for batch in batches if isinstance(batch, _Batch))
        self._images.load(own)
        seconds = self._timed(batches)
        self._images.store(own)
        return seconds

    def _timed(self, batches: Sequence[_Batch | opencl_functions.Calls]) -> list[float]:
        gate = Gate(self._context)
        try:
            clocks = [self._send(batch, gate) for batch in batches]
        finally:
            gate.open()
            self._queue.finish()
        return [seconds() for seconds in clocks]

    def _send(self, batch: _Batch | opencl_functions.Calls, gate: Gate) -> Callable[[], float]:
        """Gives what reads the batch's seconds, once it has run."""
        if isinstance(batch, opencl_functions.Calls):
            timeline = opencl_functions.Timeline(self._queue, gate, batch)
            timeline.send()
            return timeline.seconds
        events = []
        numbers: dict[tuple[int, int], bytes] = {}
        try:
            for index, (native, values, threads, local) in enumerate(batch.calls):
                for position, value in enumerate(values):
                    # pyopencl takes longer to set one number than to enqueue a launch.
                    if not isinstance(value, bytes):
                        native.set_arg(position, value)
                    elif numbers.get((id(native), position)) != value:
                        native.set_arg(position, value)
                        numbers[id(native), position] = value
                is_inner = 0 < index < len(batch.calls) - 1
                if is_inner and opencl_calls.launch(self._queue, native, threads, local):
                    continue
                events.append(
                    cl.enqueue_nd_range_kernel(
                        self._queue, native, threads, local, wait_for=gate.close()
                    )
                )
        except cl.Error as error:
            if error.code not in _GROUP_TOO_LARGE:
                raise
            raise GroupTooLarge(f"the driver refuses the work group ({error})") from error
        return lambda: (events[-1].profile.end - events[0].profile.start) * 1e-9

    def _bound(
        self, function: python_function.Function, dispatch: base.Dispatch
    ) -> python_function.Call:
        sub_buffers: dict[tuple[int, int], Any] = {}
        # A wrapper of its own, since `with queue:` ends the one that it is used on.
        queue = cl.CommandQueue.from_int_ptr(self._queue.int_ptr)
        return function.bound(dispatch, lambda _, region: _buffer(region, sub_buffers), (queue,))

    def _call(self, dispatch: base.Dispatch, own: Mapping[object, Any]) -> _Call:
        kernel: _Kernel = dispatch.kernel
        grid = dispatch.grid
        # A tensor that is passed twice gets one sub-buffer: overlapping ones are undefined.
        sub_buffers: dict[tuple[int, int], Any] = {}
        values = [self._value(*each, own, sub_buffers) for each in _passed(dispatch)]
        if grid.local is None and not any(kernel.fixed_size):
            return _Call(kernel.native, values, grid.size[: grid.dimensions], None)
        local = resized(grid.local or (1, 1, 1), kernel.fixed_size)
        self._require_room(kernel, dispatch, local)
        used = grid.dimensions if local == grid.local else 3
        threads = tuple(count * size for count, size in zip(grid.groups(local), local, strict=True))
        return _Call(kernel.native, values, threads[:used], local[:used])

    def _value(
        self,
        parameter: base.Parameter,
        argument: Argument,
        use: images.Use | None,
        own: Mapping[object, Any],
        sub_buffers: dict[tuple[int, int], Any],
    ) -> Any:
        if parameter.kind == "local":
            return cl.LocalMemory(argument.nbytes)
        if parameter.kind == "sampler":
            return self._images.sampler(argument.sampler)
        if use is None:
            return None if argument.kind == "null" else argument.data
        if use.parameter:
            return own[use.key].native
        if parameter.image:
            return self._images.over_buffer(use, parameter.image.kind)
        return _buffer(use.region, sub_buffers)

    def _require_room(self, kernel: _Kernel, dispatch: base.Dispatch, local: Extent) -> None:
        dispatch.grid.require_room(local, self._limits)
        most = opencl_groups.most_threads(kernel.native, self._native)
        base.require_threads(local, most, kernel.native.function_name)
        asked = sum(argument.nbytes for argument in dispatch.arguments)
        if asked > self._limits.local_memory:
            raise Unsupported(
                f"{asked} bytes of local memory are past the device's {self._limits.local_memory}"
            )

    def _work_group_info(self, native: Any, name: str) -> Any:
        return native.get_work_group_info(getattr(cl.kernel_work_group_info, name), self._native)

    def _log(self, built: Any) -> str:
        return str(built.get_build_info(self._native, cl.program_build_info.LOG)).strip()


def _buffer(region: base.Region, sub_buffers: dict[tuple[int, int], Any]) -> Any:
    if region.offset == 0:
        return region.buffer
    if (place := (id(region.buffer), region.offset)) not in sub_buffers:
        sub_buffers[place] = region.buffer.get_sub_region(region.offset, region.nbytes)
    return sub_buffers[place]


def _passed(
    dispatch: base.Dispatch,
) -> Iterator[tuple[base.Parameter, Argument, images.Use | None]]:
    """Each parameter with its argument, and with the memory of that if it has any."""
    kernel: _Kernel = dispatch.kernel
    order = base.in_position(dispatch.arguments, kernel.parameters, kernel.native.function_name)
    for parameter, index in zip(kernel.parameters, order, strict=True):
        argument, region = dispatch.arguments[index], dispatch.regions[index]
        use = None
        if region is not None and parameter.kind != "value":
            use = opencl_images.use(argument, region, parameter, kernel.asks_for_image_sizes)
        yield parameter, argument, use


def _parameter(native: Any, index: int) -> base.Parameter:
    space = native.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
    type_name = native.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
    description = f"`{type_name} {native.get_arg_info(index, cl.kernel_arg_info.NAME)}`"
    if type_name == "sampler_t":
        return base.Parameter("sampler", description)
    if image := opencl_images.parameter(native, index, type_name):
        return base.Parameter("image", description, image=image, is_readonly=not image.is_written)
    if space == cl.kernel_arg_address_qualifier.LOCAL:
        return base.Parameter("local", f"the local {description}")
    if space != cl.kernel_arg_address_qualifier.PRIVATE:
        qualifiers = native.get_arg_info(index, cl.kernel_arg_info.TYPE_QUALIFIER)
        is_const = bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        return base.Parameter("pointer", description, is_readonly=is_const)
    if not (match := re.fullmatch(rf"u?({'|'.join(_SCALAR_BYTES)})(\d*)", type_name)):
        return base.Parameter("value", description)
    lanes = 4 if match[2] == "3" else int(match[2] or 1)
    is_float = match[1] in ("half", "float", "double")
    return base.Parameter("value", description, _SCALAR_BYTES[match[1]] * lanes, is_float)
