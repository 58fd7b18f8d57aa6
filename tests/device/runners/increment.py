"""`y = x + 1` as a user's kernel on any back end, with a place to plant a behaviour."""

from opgauge.kernel.manifest import Manifest

CASE = {"op": "extra-fuse", "shape": [1000], "tensors": {"x": {}}, "reference": {"y": "x + 1"}}
RIGHT = "if (i < n) y[i] = x[i] + 1;"
# The condition is one that no compiler can see through.
ENDLESS = "while (n > 0) ((volatile __global float*)y)[0] += 1;"
SEGFAULT = "((volatile __global float*)(size_t)n)[0] = 1;"
BODY_LINE = 5

_SOURCES = {
    "opencl": """__kernel void increment(__global const float* x, __global float* y, int n) {
    __local float tile[256];
    int i = get_global_id(0);
    int own = get_local_id(0);
    BODY
}""",
    "hip": """__global__ void increment(const float* x, float* y, int n) {
    __shared__ volatile float tile[256];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int own = threadIdx.x;
    BODY
}""",
    "vulkan": """layout(local_size_x_id = 0) in; layout(push_constant) uniform Values { int n; };
layout(binding = 0) buffer In { float x[]; }; layout(binding = 1) buffer Out { float y[]; };
void increment() {
    int i = int(gl_GlobalInvocationID.x);
    BODY
}""",
}


def increment(backend="opencl", body=RIGHT, launch=None, prelude="", **variant):
    """`launch` and `variant` replace fields of the one launch and the one variant."""
    grid = {"global": ["shape[0]"], "local": [64]}
    own = {"entry": "increment", "args": ["x", "y", "i32(shape[0])"], **grid, **(launch or {})}
    return Manifest.model_validate(
        {
            "name": "increment",
            "op": "extra-fuse",
            "backend": backend,
            "files": {"increment.c": prelude + _SOURCES[backend].replace("BODY", body)},
            "variant": [{"source": "increment.c", "launch": [own], **variant}],
        }
    )


def sized(count):
    return CASE | {"shape": [count]}


def slowed(steps):
    """A right body that first takes `steps` dependent steps."""
    return (
        f"float spun = i; for (int k = 0; k < {steps}; k++) spun = spun * 0.999f + n;"
        "if (i < n) y[i] = spun < 0 ? 0 : x[i] + 1;"
    )
