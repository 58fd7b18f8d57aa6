"""Finds Vulkan devices, and says what each can do.

In the `vulkan` package a struct nested by value loses what it points to, so every inner struct
that holds a pointer is kept in a variable until the call has returned.
"""

from dataclasses import dataclass
from typing import Any

import vulkan as vk

from opgauge.runners.backends import base
from opgauge.wire.device import Device, Limits

# The optional features that compute shaders use, by the version that has them.
_FEATURE_STRUCTS = {
    "16BitStorage": (1, 1),
    "8BitStorage": (1, 2),
    "ShaderFloat16Int8": (1, 2),
    "ShaderAtomicInt64": (1, 2),
    "ShaderSubgroupExtendedTypes": (1, 2),
    "ScalarBlockLayout": (1, 2),
    "UniformBufferStandardLayout": (1, 2),
    "VulkanMemoryModel": (1, 2),
    "Maintenance4": (1, 3),
}

CAPABILITY_FEATURES = {
    9: "float16",
    10: "float64",
    11: "int64",
    22: "int16",
    39: "int8",
    63: "subgroup_arithmetic",
    65: "subgroup_shuffle",
    4433: "storage16",
    4448: "storage8",
}


@dataclass(frozen=True)
class Physical:
    handle: Any
    version: tuple[int, int]
    properties: Any
    family: int
    timestamp_bits: int
    features: dict[str, Any]
    """A chain of structs, from `core`, that enables what the device has."""
    device: Device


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
        raise base.Unavailable("no device has Vulkan 1.1 and a compute queue with timestamps")
    return list(found.values())


def _examine(handle: Any) -> Physical | None:
    basics = vk.vkGetPhysicalDeviceProperties(handle)
    major, minor = vk.VK_VERSION_MAJOR(basics.apiVersion), vk.VK_VERSION_MINOR(basics.apiVersion)
    version = min((major, minor), (1, 3))
    families = [
        (index, family.timestampValidBits)
        for index, family in enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(handle))
        if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT and family.timestampValidBits
    ]
    if version < (1, 1) or not families:
        return None
    extensions = {e.extensionName for e in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
    wanted = ["Subgroup", "ID"]
    wanted += ["Driver"] * (version >= (1, 2))
    wanted += ["SubgroupSizeControl"] * (version >= (1, 3))
    properties = _chain({name: f"{name}Properties" for name in wanted}, "Properties2")
    if "VK_EXT_pci_bus_info" in extensions:
        properties["pci"] = vk.VkPhysicalDevicePCIBusInfoPropertiesEXT(
            pNext=properties["core"].pNext
        )
        properties["core"].pNext = vk.ffi.addressof(properties["pci"])
    vk.vkGetPhysicalDeviceProperties2(handle, properties["core"])
    available = [name for name, since in _FEATURE_STRUCTS.items() if version >= since]
    features = _chain({name: f"{name}Features" for name in available}, "Features2")
    vk.vkGetPhysicalDeviceFeatures2(handle, features["core"])
    # Bounds checks would cost time, and hide the very accesses that we look for.
    features["core"].features.robustBufferAccess = vk.VK_FALSE
    device = _describe(handle, properties, features)
    return Physical(handle, version, basics, *families[0], features, device)


def _chain(structs: dict[str, str], head: str) -> dict[str, Any]:
    chain: dict[str, Any] = {}
    following = None
    for name, struct in (structs | {"core": head}).items():
        following = chain[name] = getattr(vk, f"VkPhysicalDevice{struct}")(pNext=following)
    return chain


def _describe(handle: Any, properties: dict[str, Any], features: dict[str, Any]) -> Device:
    basics = properties["core"].properties
    limits = basics.limits
    memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
    heaps = [memory.memoryHeaps[index] for index in range(memory.memoryHeapCount)]
    subgroup = properties["Subgroup"].subgroupSize
    if control := properties.get("SubgroupSizeControl"):
        subgroup = control.minSubgroupSize or subgroup
    driver = f"driver {basics.driverVersion:#x}"
    if named := properties.get("Driver"):
        driver = f"{_text(named.driverName)} {_text(named.driverInfo)}"
    pci = properties.get("pci")
    is_cpu = basics.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
    uuid = bytes(properties["ID"].deviceUUID).hex()
    return base.describe(
        place=[named and named.driverID, None if is_cpu or pci else uuid],
        pci_address=pci and base.pci_address(pci.pciDomain, pci.pciBus, pci.pciDevice),
        backend="vulkan",
        runtime="vulkan",
        name=_text(basics.deviceName),
        vendor=base.vendor_name(basics.vendorID, driver.split()[0]),
        kind="cpu" if is_cpu else "gpu",
        driver=driver,
        features=_feature_names(properties["Subgroup"], features),
        limits=Limits(
            max_local_size=limits.maxComputeWorkGroupInvocations,
            max_local_dims=tuple(limits.maxComputeWorkGroupSize),
            max_groups=tuple(limits.maxComputeWorkGroupCount),
            local_memory=limits.maxComputeSharedMemorySize,
            max_buffer=limits.maxStorageBufferRange,
            memory=max(h.size for h in heaps if h.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT),
            subgroup_size=subgroup,
            compute_units=0,
            cache_bytes=0,
        ),
    )


def _feature_names(subgroup: Any, features: dict[str, Any]) -> list[str]:
    core, small = features["core"].features, features.get("ShaderFloat16Int8")
    bytewise = features.get("8BitStorage")
    present = {
        "float16": small and small.shaderFloat16,
        "float64": core.shaderFloat64,
        "int8": small and small.shaderInt8,
        "int16": core.shaderInt16,
        "int64": core.shaderInt64,
        "storage8": bytewise and bytewise.storageBuffer8BitAccess,
        "storage16": features["16BitStorage"].storageBuffer16BitAccess,
        "subgroup_arithmetic": subgroup.supportedOperations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT,
        "subgroup_shuffle": subgroup.supportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
    }
    return [name for name, has in present.items() if has]


def _text(characters: Any) -> str:
    return str(vk.ffi.string(characters).decode())
