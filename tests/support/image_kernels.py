"""`y = x + 1` through each kind of image, with a place to plant a behaviour."""

from opgauge.kernel.manifest import Manifest

_OPENCL = """
__constant sampler_t EDGE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
__kernel void add(%s, int width, int height) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    int i = at.y * width + at.x;
    int4 deep = (int4)(at.x, at.y %% 2, at.y / 2, 0);
    bool inside = at.x < width && at.y < height;
    %s
}"""
_VULKAN = """#version 450
layout(local_size_x = 8, local_size_y = 4) in;
layout(push_constant) uniform Sizes { int width, height; };
%s
void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    int i = at.y * width + at.x;
    ivec3 deep = ivec3(at.x, at.y %% 2, at.y / 2);
    bool inside = at.x < width && at.y < height;
    %s
}"""

BY_ROWS = {"height": "shape[0]"}
IN_SLICES = {"height": 2, "depth": "shape[0] // 2"}

CL_2D = "read_only image2d_t x, write_only image2d_t y"
CL_ADD = "if (inside) write_imagef(y, at, read_imagef(x, EDGE, at) + 1);"
CL_BUFFERS = "read_only image1d_buffer_t x, write_only image1d_buffer_t y"
VK_STORAGE = ["FORMAT) readonly uniform image2D x", "FORMAT) writeonly uniform image2D y"]
VK_SAMPLED = [") uniform sampler2D x", VK_STORAGE[1]]
VK_BUFFERS = [") uniform samplerBuffer x", "FORMAT) writeonly uniform imageBuffer y"]
VK_ADD = "if (inside) imageStore(y, at, imageLoad(x, at) + 1);"
VK_FETCH = "if (inside) imageStore(y, at, texelFetch(x, at, 0) + 1);"


def case(rows=6, cols=20, dtype="f32"):
    tensors = {"tensors": {"x": {}}, "reference": {"y": "x + 1"}}
    return {"op": "extra-fuse", "shape": [rows, cols], "dtype": dtype, **tensors}


def launch(declarations, body, args=("x", "y"), lanes=4, **fields):
    """`declarations` is an OpenCL kernel's first parameters, or a list of a shader's bindings."""
    if isinstance(declarations, str):
        own = {"source": _OPENCL % (declarations, body), "entry": "add", "local": [8, 4]}
    else:
        lines = (
            f"layout(binding = {place}{'' if text[0] == ')' else ', '}{text};"
            for place, text in enumerate(declarations)
        )
        name = "rgba"[:lanes]
        own = {
            "source": _VULKAN % ("\n".join(lines), body),
            "defines": {"FORMAT": f"'{name}16f' if dtype == 'f16' else '{name}32f'"},
        }
    width = f"shape[1] // {lanes}"
    sizes = {"args": [*args, f"i32({width})", "i32(shape[0])"], "global": [width, "shape[0]"]}
    return own | sizes | fields


def kernel(*launches, image=BY_ROWS, **variant):
    backend = "opencl" if "entry" in launches[0] else "vulkan"
    images = dict.fromkeys(["x", "y", *variant.get("scratch", ())], image)
    own = {"images": images, "launch": launches} | variant
    return Manifest.model_validate(
        {"name": "add", "op": "extra-fuse", "backend": backend, "variant": [own]}
    )
