"""The optional parts of Vulkan that compute shaders use: which of them a device has, how they are
enabled, and which of them a shader needs. The tables follow the registry, vk.xml."""

from collections.abc import Collection, Iterable
from typing import Any

import vulkan as vk

from opgauge.base.errors import Unsupported
from opgauge.kernel.shader import Shader

Version = tuple[int, int]

_NEVER = (99, 0)
_SPIRV_VERSIONS = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}

# Each extension, the version that took it in, and its struct of features.
_EXTENSIONS: dict[str, tuple[Version, str | None]] = {
    "VK_KHR_16bit_storage": ((1, 1), "16BitStorageFeatures"),
    "VK_KHR_variable_pointers": ((1, 1), "VariablePointersFeatures"),
    "VK_KHR_8bit_storage": ((1, 2), "8BitStorageFeatures"),
    "VK_KHR_shader_float16_int8": ((1, 2), "ShaderFloat16Int8Features"),
    "VK_KHR_shader_atomic_int64": ((1, 2), "ShaderAtomicInt64Features"),
    "VK_KHR_shader_subgroup_extended_types": ((1, 2), "ShaderSubgroupExtendedTypesFeatures"),
    "VK_EXT_scalar_block_layout": ((1, 2), "ScalarBlockLayoutFeatures"),
    "VK_KHR_uniform_buffer_standard_layout": ((1, 2), "UniformBufferStandardLayoutFeatures"),
    "VK_KHR_vulkan_memory_model": ((1, 2), "VulkanMemoryModelFeatures"),
    "VK_KHR_shader_float_controls": ((1, 2), None),
    "VK_KHR_maintenance4": ((1, 3), "Maintenance4Features"),
    "VK_EXT_subgroup_size_control": ((1, 3), "SubgroupSizeControlFeatures"),
    "VK_KHR_shader_integer_dot_product": ((1, 3), "ShaderIntegerDotProductFeatures"),
    "VK_KHR_zero_initialize_workgroup_memory": ((1, 3), "ZeroInitializeWorkgroupMemoryFeatures"),
    "VK_KHR_shader_non_semantic_info": ((1, 3), None),
    "VK_EXT_shader_atomic_float": (_NEVER, "ShaderAtomicFloatFeaturesEXT"),
    "VK_EXT_shader_atomic_float2": (_NEVER, "ShaderAtomicFloat2FeaturesEXT"),
    "VK_KHR_cooperative_matrix": (_NEVER, "CooperativeMatrixFeaturesKHR"),
    "VK_NV_cooperative_matrix": (_NEVER, "CooperativeMatrixFeaturesNV"),
    "VK_KHR_shader_clock": (_NEVER, "ShaderClockFeaturesKHR"),
    "VK_KHR_workgroup_memory_explicit_layout": (_NEVER, "WorkgroupMemoryExplicitLayoutFeaturesKHR"),
    "VK_KHR_shader_subgroup_uniform_control_flow": (
        _NEVER,
        "ShaderSubgroupUniformControlFlowFeaturesKHR",
    ),
    "VK_NV_shader_sm_builtins": (_NEVER, "ShaderSMBuiltinsFeaturesNV"),
    "VK_EXT_pipeline_robustness": (_NEVER, "PipelineRobustnessFeaturesEXT"),
    "VK_EXT_external_memory_host": (_NEVER, None),
    "VK_EXT_shader_subgroup_ballot": (_NEVER, None),
    "VK_EXT_shader_subgroup_vote": (_NEVER, None),
    "VK_NV_shader_subgroup_partitioned": (_NEVER, None),
    "VK_AMD_gcn_shader": (_NEVER, None),
    "VK_AMD_shader_ballot": (_NEVER, None),
    "VK_AMD_shader_trinary_minmax": (_NEVER, None),
}

# Bounds checks would cost time, and hide the very accesses that we look for.
_LEFT_OFF = ("robustBufferAccess", "cooperativeMatrixRobustBufferAccess")

# In the order of their bits, and of their capabilities from 61 on.
_SUBGROUP_OPERATIONS = (
    *("basic", "vote", "arithmetic", "ballot"),
    *("shuffle", "shuffle_relative", "clustered", "quad"),
)

# A name among `device.features`, Vulkan's feature or extension for it, and the capabilities of
# SPIR-V that need it.
_FEATURES: dict[str, tuple[str, tuple[int, ...]]] = {
    "float16": ("shaderFloat16", (9,)),
    "float64": ("shaderFloat64", (10,)),
    "int8": ("shaderInt8", (39,)),
    "int16": ("shaderInt16", (22,)),
    "int64": ("shaderInt64", (11,)),
    "storage8": ("storageBuffer8BitAccess", (4448,)),
    "storage16": ("storageBuffer16BitAccess", (4433,)),
    "uniform8": ("uniformAndStorageBuffer8BitAccess", (4449,)),
    "uniform16": ("uniformAndStorageBuffer16BitAccess", (4434,)),
    "push8": ("storagePushConstant8", (4450,)),
    "push16": ("storagePushConstant16", (4435,)),
    **{
        f"subgroup_{name}": (f"subgroup_{name}", (61 + bit,))
        for bit, name in enumerate(_SUBGROUP_OPERATIONS)
    },
    "subgroup_partitioned": ("VK_NV_shader_subgroup_partitioned", (5297,)),
    "arb_ballot": ("VK_EXT_shader_subgroup_ballot", (4423,)),
    "arb_vote": ("VK_EXT_shader_subgroup_vote", (4431,)),
    "amd_ballot": ("VK_AMD_shader_ballot", (18,)),
    "subgroup_size_control": ("subgroupSizeControl", ()),
    "full_subgroups": ("computeFullSubgroups", ()),
    "atomic_int64": ("shaderBufferInt64Atomics", (12,)),
    "atomic_add_f16": ("shaderBufferFloat16AtomicAdd", (6095,)),
    "atomic_add_f32": ("shaderBufferFloat32AtomicAdd", (6033,)),
    "atomic_add_f64": ("shaderBufferFloat64AtomicAdd", (6034,)),
    "atomic_min_max_f16": ("shaderBufferFloat16AtomicMinMax", (5616,)),
    "atomic_min_max_f32": ("shaderBufferFloat32AtomicMinMax", (5612,)),
    "atomic_min_max_f64": ("shaderBufferFloat64AtomicMinMax", (5613,)),
    "dot_product": ("shaderIntegerDotProduct", (6016, 6017, 6018, 6019)),
    "cooperative_matrix": ("VK_KHR_cooperative_matrix", (6022,)),
    "cooperative_matrix_nv": ("VK_NV_cooperative_matrix", (5357,)),
    "memory_model": ("vulkanMemoryModel", (5345,)),
    "memory_model_device_scope": ("vulkanMemoryModelDeviceScope", (5346,)),
    "variable_pointers": ("variablePointers", (4442,)),
    "variable_pointers_storage": ("variablePointersStorageBuffer", (4441,)),
    "shared_layout": ("workgroupMemoryExplicitLayout", (4428,)),
    "shared_layout8": ("workgroupMemoryExplicitLayout8BitAccess", (4429,)),
    "shared_layout16": ("workgroupMemoryExplicitLayout16BitAccess", (4430,)),
    "image_read_any_format": ("shaderStorageImageReadWithoutFormat", (55,)),
    "image_write_any_format": ("shaderStorageImageWriteWithoutFormat", (56,)),
    "clock": ("VK_KHR_shader_clock", (5055,)),
    "sm_builtins": ("shaderSMBuiltins", (5373,)),
    "preserves_nonfinite": ("shaderSignedZeroInfNanPreserveFloat32", ()),
    "robust": ("pipelineRobustness", ()),
}
_NEEDED_BY = {capability: name for name, (_, needs) in _FEATURES.items() for capability in needs}
# GLSL's own macros say what the compiler has, and nothing of the device.
_TOLD_WHEN_LACKING = ("storage8", "storage16", "full_subgroups", "subgroup_vote")

# Every device has these. Those of float controls are checked by their widths.
_BASIC_CAPABILITIES = {0, 1, 40, 43, 44, 46, 47, 49, 50, 51, 4437, *range(4464, 4469)}

# The extensions of SPIR-V that bring no capability of their own, and what each needs.
_SPIRV_EXTENSIONS = {
    "SPV_KHR_non_semantic_info": "VK_KHR_shader_non_semantic_info",
    "SPV_KHR_subgroup_uniform_control_flow": "VK_KHR_shader_subgroup_uniform_control_flow",
    "SPV_AMD_gcn_shader": "VK_AMD_gcn_shader",
    "SPV_AMD_shader_ballot": "VK_AMD_shader_ballot",
    "SPV_AMD_shader_trinary_minmax": "VK_AMD_shader_trinary_minmax",
}


def chain(names: Iterable[str]) -> dict[str, Any]:
    """Empty structs, each of which points to the one before it."""
    structs: dict[str, Any] = {}
    following = None
    for name in names:
        following = structs[name] = getattr(vk, f"VkPhysicalDevice{name}")(pNext=following)
    return structs


class Features:
    """All of them that a device has. `enabled` and `extensions` turn them on."""

    def __init__(
        self, handle: Any, version: Version, offered: Collection[str], properties: dict[str, Any]
    ) -> None:
        self._version = version
        core = [name for name, (since, _) in _EXTENSIONS.items() if version >= since]
        self.extensions = [name for name in _EXTENSIONS if name in offered and name not in core]
        self._present = {*core, *self.extensions}
        self._structs = _query(handle, (_EXTENSIONS[name][1] for name in core + self.extensions))
        self.enabled = self._structs["Features2"]
        for struct in (self.enabled.features, *self._structs.values()):
            for member in _true_members(struct):
                self._present.add(member)
                setattr(struct, member, member not in _LEFT_OFF)
        if controls := properties.get("FloatControlsProperties"):
            self._present.update(_true_members(controls))
        operations = properties["SubgroupProperties"].supportedOperations
        for bit, name in enumerate(_SUBGROUP_OPERATIONS):
            if operations >> bit & 1:
                self._present.add(f"subgroup_{name}")
        # lavapipe checks every access, whether it is asked to or not.
        driver = properties.get("DriverProperties")
        is_lavapipe = bool(driver and driver.driverID == vk.VK_DRIVER_ID_MESA_LLVMPIPE)
        if is_lavapipe:
            self._present.add("pipelineRobustness")
        self.pow_loses_nans = is_lavapipe
        """It takes a NaN for 0, which is no fault of the shader."""
        self.drops_stray_writes = "VK_EXT_robustness2" in offered and bool(
            _query(handle, ["Robustness2FeaturesEXT"])["Robustness2FeaturesEXT"].robustBufferAccess2
        )
        self.preserved_widths = [
            bits
            for bits in (16, 32)
            if f"shaderSignedZeroInfNanPreserveFloat{bits}" in self._present
        ]
        self.names = [name for name, (part, _) in _FEATURES.items() if part in self._present]
        lacking = (name for name in _TOLD_WHEN_LACKING if name not in self.names)
        self.macros = tuple((f"DEVICE_LACKS_{name.upper()}", "1") for name in lacking)
        if driver and driver.driverID == vk.VK_DRIVER_ID_GOOGLE_SWIFTSHADER:
            self.macros += (("DEVICE_IS_SWIFTSHADER", "1"),)
            # Vulkan's promise about NaNs does not reach GLSL's functions.
            self.names.append("functions_lose_nans")

    def require(self, shader: Shader) -> None:
        """A driver may do anything with a shader that needs more, and seldom says so."""
        if shader.version > (newest := _SPIRV_VERSIONS[self._version]):
            raise Unsupported(
                "the shader is SPIR-V {}.{}, and the device takes {}.{}: build it for the target "
                "vulkan{}.{}".format(*shader.version, *newest, *self._version)
            )
        capabilities = shader.capabilities - _BASIC_CAPABILITIES
        if unknown := capabilities - _NEEDED_BY.keys():
            raise Unsupported(
                f"the shader needs SPIR-V capability {min(unknown)}, which opgauge cannot enable"
            )
        lacking = {_NEEDED_BY[capability] for capability in capabilities} - set(self.names)
        parts = {f"shader{mode}" for mode in shader.float_controls}
        parts |= {_SPIRV_EXTENSIONS[name] for name in shader.extensions & _SPIRV_EXTENSIONS.keys()}
        if lacking := lacking | (parts - self._present):
            names = " and ".join(sorted(lacking))
            raise Unsupported(f"the shader needs {names}, which the device lacks")


def _query(handle: Any, names: Iterable[str | None]) -> dict[str, Any]:
    structs = chain([*filter(None, names), "Features2"])
    vk.vkGetPhysicalDeviceFeatures2(handle, structs["Features2"])
    return structs


def _true_members(struct: Any) -> list[str]:
    members = (name for name, _ in vk.ffi.typeof(struct).fields)
    return [name for name in members if name != "sType" and getattr(struct, name) == vk.VK_TRUE]
