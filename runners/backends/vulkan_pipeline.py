"""A Vulkan compute pipeline, made only from SPIR-V that has been checked against the device."""

import struct
from pathlib import Path
from typing import Any

import vulkan as vk

from opgauge.base.errors import Unsupported
from opgauge.kernel import spirv
from opgauge.kernel.plan import Extent, Grid, Program, resized
from opgauge.runners.backends import base, glslang
from opgauge.runners.backends.vulkan_device import CAPABILITY_FEATURES, Physical


def descriptor_type(slot: spirv.Slot) -> int:
    uniform, storage = vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    return int(uniform if slot.uniform else storage)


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
        if program.source.endswith(".spv"):
            code, entry = (folder / program.source).read_bytes(), program.entry
            self.shader = spirv.reflect(code, entry)
            glslang.validate(folder / program.source, physical.version)
        else:
            code, entry = glslang.compile_glsl(folder, program, cache_dir), "main"
            self.shader = spirv.reflect(code, entry)
        super().__init__("", self.shader.fixed_size)
        self.local = resized(local or self.shader.local_size, self.fixed_size)
        self._require_support(physical)
        self._create_layouts()
        self._create_pipeline(code, entry, specialize=local is not None)

    def __del__(self) -> None:
        vk.vkDestroyPipeline(self._handle, self.pipeline, None)
        vk.vkDestroyPipelineLayout(self._handle, self.layout, None)
        vk.vkDestroyDescriptorSetLayout(self._handle, self.set_layout, None)

    def _require_support(self, physical: Physical) -> None:
        Grid((1, 1, 1), "groups", None, 1).require_room(self.local, physical.device.limits)
        for capability, feature in CAPABILITY_FEATURES.items():
            if capability in self.shader.capabilities and feature not in physical.device.features:
                raise Unsupported(f"the shader needs {feature}, which the device lacks")
        limits = physical.properties.limits
        uniforms = sum(slot.uniform for slot in self.shader.slots.values())
        for what, count, most in (
            ("bytes of push constants", self.shader.pushed_bytes, limits.maxPushConstantsSize),
            ("uniform buffers", uniforms, limits.maxPerStageDescriptorUniformBuffers),
            (
                "storage buffers",
                len(self.shader.slots) - uniforms,
                limits.maxPerStageDescriptorStorageBuffers,
            ),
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

    def _create_pipeline(self, code: bytes, entry: str, specialize: bool) -> None:
        # A shader that takes its size from other constants has its own use for 0, 1 and 2.
        ids = self.shader.local_size_ids
        usual = all(spec_id in (None, axis) for axis, spec_id in enumerate(ids))
        entries = [
            vk.VkSpecializationMapEntry(constantID=spec_id, offset=4 * axis, size=4)
            for axis, spec_id in enumerate((0, 1, 2) if usual else ids)
            if spec_id is not None
        ]
        data = vk.ffi.from_buffer(struct.pack("<3I", *self.local))
        constants = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=12, pData=data)
        module = vk.vkCreateShaderModule(
            self._handle, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None
        )
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=entry,
            pSpecializationInfo=constants if specialize else None,
        )
        create = vk.VkComputePipelineCreateInfo(stage=stage, layout=self.layout)
        try:
            (self.pipeline,) = vk.vkCreateComputePipelines(self._handle, None, 1, [create], None)
        except vk.VkError as error:
            raise base.CompileError(
                f"error: the driver refuses the shader ({type(error).__name__})"
            ) from error
        finally:
            vk.vkDestroyShaderModule(self._handle, module, None)
