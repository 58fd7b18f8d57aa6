"""A kernel that drops the tail of each row."""

MANIFEST = """
name = "geglu-by-fours"
op = "splitgelu"
backend = "opencl"

[[variant]]
source = "geglu.cl"

[[variant.launch]]
entry = "geglu"
args = ["x", "y", "i32(cols)"]
global = ["(cols + 3) // 4", "rows"]
"""
SOURCE = """
#include "gelu.h"
kernel void geglu(global const float *x, global float *y, int cols) {
    const int row = get_global_id(1), first = 4 * get_global_id(0);
    if (first + 4 > cols) return;  // The planted bug.
    for (int c = first; c < first + 4; c++)
        y[row * cols + c] = x[2 * row * cols + c] * gelu(x[2 * row * cols + cols + c]);
}
"""
HEADER = "float gelu(float v) { return 0.5f * v * erfc(-v * M_SQRT1_2_F); }"
