"""A Vulkan compute pipeline, made only from SPIR-V that has been checked against the device."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import vulkan as vk

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel import float_controls, spirv
from opgauge.kernel.plan import Extent, Grid, Program
from opgauge.kernel.shader import Slot
from opgauge.runners.backends import base, glslang
from opgauge.runners.backends.vulkan_device import Physical

# Each limit on a shader's bindings, and the kinds that count against it.
_BINDING_LIMITS = {
    "storage buffers": ("storage buffer",),
    "uniform buffers": ("uniform buffer",),
    "storage images": ("storage image", "storage texel buffer"),
    "sampled images": ("sampled image", "combined image sampler", "uniform texel buffer"),
    "samplers": ("sampler", "combined image sampler"),
}


def descriptor_type(slot: Slot) -> int:
    return int(getattr(vk, f"VK_DESCRIPTOR_TYPE_{slot.kind.upper().replace(' ', '_')}"))


class Pipeline(base.Kernel):
    def __init__(
        self,
        handle: Any,
        physical: Physical,
        cache_dir: Path,
        folder: Path,
        program: Program,
        local: Extent | None,
    ) -> None:
        self._handle = handle
        self.pipeline = self.layout = self.set_layout = None
        is_compiled = program.source.endswith(".spv")
        if is_compiled:
            code, entry = (folder / program.source).read_bytes(), program.entry
        else:
            told = replace(program, defines=physical.features.macros + program.defines)
            code, entry = glslang.compile_glsl(folder, told, cache_dir), "main"
        values = spirv.reflect(code, entry).specialization(program.spec, local)
        self.shader = spirv.reflect(code, entry, values)
        super().__init__("", self.shader.fixed_size, is_relaxed=float_controls.is_relaxed(code))
        self.local = self.shader.local_size
        self.robust = program.robust
        physical.features.require(self.shader)
        if is_compiled:
            glslang.validate(folder / program.source, physical.version)
        self._require_room(physical)
        self._create_layouts()
        code = float_controls.preserving_nonfinite(code, physical.features.preserved_widths)
        if physical.features.pow_loses_nans:
            code = float_controls.with_nans_through_pow(code)
        self._create_pipeline(physical, code, entry, values)

    def __del__(self) -> None:
        vk.vkDestroyPipeline(self._handle, self.pipeline, None)
        vk.vkDestroyPipelineLayout(self._handle, self.layout, None)
        vk.vkDestroyDescriptorSetLayout(self._handle, self.set_layout, None)

    def _require_room(self, physical: Physical) -> None:
        if min(self.local) < 1:
            raise InterfaceMismatch(f"the shader's local size comes to {list(self.local)}")
        Grid((1, 1, 1), "groups", None, 1).require_room(self.local, physical.device.limits)
        limits = physical.limits
        bindings = (
            (
                what,
                sum(slot.kind in kinds for slot in self.shader.slots.values()),
                getattr(limits, f"maxPerStageDescriptor{what.title().replace(' ', '')}"),
            )
            for what, kinds in _BINDING_LIMITS.items()
        )
        for what, count, most in (
            ("bytes of push constants", self.shader.pushed_bytes, limits.maxPushConstantsSize),
            ("bytes of shared memory", self.shader.shared_bytes, limits.maxComputeSharedMemorySize),
            *bindings,
        ):
            if count > most:
                raise Unsupported(f"the shader has {count} {what}; the device allows {most}")

    def _create_layouts(self) -> None:
        compute = vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=binding,
                descriptorType=descriptor_type(slot),
                descriptorCount=1,
                stageFlags=compute,
            )
            for binding, slot in self.shader.slots.items()
        ]
        self.set_layout = vk.vkCreateDescriptorSetLayout(
            self._handle, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings), None
        )
        pushed = vk.VkPushConstantRange(stageFlags=compute, size=self.shader.pushed_bytes)
        layout = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[self.set_layout], pPushConstantRanges=[pushed] if pushed.size else []
        )
        self.layout = vk.vkCreatePipelineLayout(self._handle, layout, None)

    def _create_pipeline(
        self, physical: Physical, code: bytes, entry: str, values: dict[int, bytes]
    ) -> None:
        entries = [
            vk.VkSpecializationMapEntry(constantID=key, offset=8 * place, size=len(value))
            for place, (key, value) in enumerate(values.items())
        ]
        data = vk.ffi.from_buffer(b"".join(value.ljust(8, b"\0") for value in values.values()))
        constants = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(data), pData=data)
        robustness = _robustness(physical) if self.robust else None
        flags, subgroup_size = self._subgroups(physical)
        module = vk.vkCreateShaderModule(
            self._handle, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None
        )
        stage = vk.VkPipelineShaderStageCreateInfo(
            pNext=subgroup_size,
            flags=flags,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=entry,
            pSpecializationInfo=constants if values else None,
        )
        create = vk.VkComputePipelineCreateInfo(pNext=robustness, stage=stage, layout=self.layout)
        try:
            (self.pipeline,) = vk.vkCreateComputePipelines(self._handle, None, 1, [create], None)
        except vk.VkError as error:
            raise base.CompileError(
                f"error: the driver refuses the shader ({type(error).__name__})"
            ) from error
        finally:
            vk.vkDestroyShaderModule(self._handle, module, None)

    def _subgroups(self, physical: Physical) -> tuple[int, Any]:
        """A stage's flags and next struct, which hold it to full subgroups of the size that the
        manifest was told. Left alone, some drivers pick a size for each shader."""
        if not self.shader.uses_subgroups:
            return 0, None
        size, required = physical.device.limits.subgroup_size, None
        if math.prod(self.local) <= size * physical.most_sized_subgroups:
            required = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(
                requiredSubgroupSize=size
            )
        is_full = "full_subgroups" in physical.device.features and self.local[0] % size == 0
        flag = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT
        return flag if is_full else 0, required


def _robustness(physical: Physical) -> Any:
    """It is set for one pipeline, so that other kernels' stray accesses stay in sight."""
    if "robust" not in physical.device.features:
        raise Unsupported("robust buffer access needs VK_EXT_pipeline_robustness of the device")
    if "VK_EXT_pipeline_robustness" not in physical.features.extensions:
        return None
    # The first form lets a stray write land anywhere in the buffer, its guard bands included.
    behaviour = (
        vk.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_2_EXT
        if physical.features.drops_stray_writes
        else vk.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_EXT
    )
    # Every device with Vulkan 1.3 has robust images.
    images = vk.VK_PIPELINE_ROBUSTNESS_IMAGE_BEHAVIOR_ROBUST_IMAGE_ACCESS_EXT
    return vk.VkPipelineRobustnessCreateInfoEXT(
        storageBuffers=behaviour,
        uniformBuffers=behaviour,
        images=images if physical.version >= (1, 3) else 0,
    )
