"""Softmax in Triton. A program owns one row, which it holds whole."""

import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, y, cols, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    lanes = tl.arange(0, BLOCK)
    row = tl.load(x + start + lanes, mask=lanes < cols, other=-float("inf")).to(tl.float32)
    terms = tl.exp(row - tl.max(row, axis=0))
    shares = terms / tl.sum(terms, axis=0)
    tl.store(y + start + lanes, shares.to(y.dtype.element_ty), mask=lanes < cols)


def softmax(x, y, rows, cols, warps):
    softmax_rows[(rows,)](x, y, cols, BLOCK=triton.next_power_of_2(cols), num_warps=warps)
