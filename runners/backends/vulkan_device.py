"""Finds Vulkan devices, and says what each can do.

In the `vulkan` package a struct nested by value loses what it points to, so every inner struct
that holds a pointer is kept in a variable until the call has returned.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import vulkan as vk

from opgauge.runners.backends import base
from opgauge.runners.backends.vulkan_features import Features, chain
from opgauge.wire.device import Device, Limits


@dataclass(frozen=True)
class Physical:
    handle: Any
    version: tuple[int, int]
    properties: Any
    family: int
    timestamp_bits: int
    """0 where the queue has no clock."""
    features: Features
    most_sized_subgroups: int
    """How many subgroups a work group may have if it states their size; 0 where it cannot."""
    device: Device

    @cached_property
    def limits(self) -> Any:
        """The package wraps a nested struct anew each time, which is slow."""
        return self.properties.limits


def physical_devices() -> list[Physical]:
    application = vk.VkApplicationInfo(
        pApplicationName="opgauge", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0)
    )
    try:
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        handles = list(vk.vkEnumeratePhysicalDevices(instance))
    except (vk.VkError, vk.VkException) as error:
        raise base.Unavailable(f"no Vulkan driver works ({type(error).__name__})") from error
    found: dict[str, Physical] = {}
    for handle in handles:
        if physical := _examine(handle):
            found.setdefault(physical.device.id, physical)
    if not found:
        raise base.Unavailable("no device has Vulkan 1.1 and a compute queue")
    return list(found.values())


def _examine(handle: Any) -> Physical | None:
    basics = vk.vkGetPhysicalDeviceProperties(handle)
    major, minor = vk.VK_VERSION_MAJOR(basics.apiVersion), vk.VK_VERSION_MINOR(basics.apiVersion)
    version = min((major, minor), (1, 3))
    families = [
        (index, family.timestampValidBits)
        for index, family in enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(handle))
        if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
    ]
    if version < (1, 1) or not families:
        return None
    extensions = {e.extensionName for e in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
    wanted = {
        "SubgroupProperties": True,
        "IDProperties": True,
        "DriverProperties": version >= (1, 2),
        "FloatControlsProperties": version >= (1, 2)
        or "VK_KHR_shader_float_controls" in extensions,
        "SubgroupSizeControlProperties": version >= (1, 3)
        or "VK_EXT_subgroup_size_control" in extensions,
        "PCIBusInfoPropertiesEXT": "VK_EXT_pci_bus_info" in extensions,
        "ShaderSMBuiltinsPropertiesNV": "VK_NV_shader_sm_builtins" in extensions,
    }
    properties = chain([*(name for name, has in wanted.items() if has), "Properties2"])
    vk.vkGetPhysicalDeviceProperties2(handle, properties["Properties2"])
    features = Features(handle, version, extensions, properties)
    family, timestamp_bits = max(families, key=lambda pair: pair[1] > 0)
    device = _describe(handle, properties, features, has_clock=timestamp_bits > 0)
    most_sized_subgroups = 0
    if "subgroup_size_control" in device.features:
        control = properties["SubgroupSizeControlProperties"]
        if control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            most_sized_subgroups = control.maxComputeWorkgroupSubgroups
    return Physical(
        handle, version, basics, family, timestamp_bits, features, most_sized_subgroups, device
    )


def _describe(
    handle: Any, properties: dict[str, Any], features: Features, has_clock: bool
) -> Device:
    basics = properties["Properties2"].properties
    limits = basics.limits
    memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
    heaps = [memory.memoryHeaps[index] for index in range(memory.memoryHeapCount)]
    driver = f"driver {basics.driverVersion:#x}"
    if named := properties.get("DriverProperties"):
        driver = f"{_text(named.driverName)} {_text(named.driverInfo)}"
    pci = properties.get("PCIBusInfoPropertiesEXT")
    multiprocessors = properties.get("ShaderSMBuiltinsPropertiesNV")
    is_cpu = basics.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
    uuid = bytes(properties["IDProperties"].deviceUUID).hex()
    place = [named and named.driverID, None if is_cpu or pci else uuid]
    return base.describe(
        place=base.with_function(place, pci.pciFunction if pci else 0),
        pci_address=pci and base.pci_address(pci.pciDomain, pci.pciBus, pci.pciDevice),
        backend="vulkan",
        runtime="vulkan",
        name=_text(basics.deviceName),
        vendor=base.vendor_name(basics.vendorID, driver.split()[0]),
        kind="cpu" if is_cpu else "gpu",
        driver=driver,
        features=features.names,
        environment={} if has_clock else {"clock": "host"},
        limits=Limits(
            max_local_size=limits.maxComputeWorkGroupInvocations,
            max_local_dims=tuple(limits.maxComputeWorkGroupSize),
            max_groups=tuple(limits.maxComputeWorkGroupCount),
            local_memory=limits.maxComputeSharedMemorySize,
            max_buffer=limits.maxStorageBufferRange,
            memory=max(h.size for h in heaps if h.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT),
            subgroup_size=properties["SubgroupProperties"].subgroupSize,
            compute_units=multiprocessors.shaderSMCount if multiprocessors else 0,
            cache_bytes=0,
            max_image_size=(limits.maxImageDimension2D,) * 2,
        ),
    )


def _text(characters: Any) -> str:
    return str(vk.ffi.string(characters).decode())
