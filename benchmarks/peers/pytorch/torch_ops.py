"""The built-in ops as a user of PyTorch would write them. The manifests beside this file call them.

The tunable `how` is `eager`, or one of torch.compile's modes.
"""

import math
from functools import cache

import torch
import torch._inductor.config
from torch.nn import functional

# After eight shapes, torch.compile would otherwise stop compiling.
torch._dynamo.config.recompile_limit = 10_000
torch._dynamo.config.accumulated_recompile_limit = 10_000
# The benchmark already compiles on every core.
torch._inductor.config.compile_threads = 1

ACTIVATIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
}


def in_any_mode(function):
    @cache
    def built(mode):
        if mode == "eager":
            return function
        return torch.compile(function, mode=mode, dynamic=False, fullgraph=True)

    return lambda *arguments, how: built(how)(*arguments)


def as_indices(found):
    """A compiled kernel writes 32 bits, as ours does. Eager would pay a launch for that."""
    return found.int() if torch.compiler.is_compiling() else found


@in_any_mode
def layernorm(x, r, gamma, beta, eps, rms):
    x = x if r is None else x + r
    if rms:
        y = functional.rms_norm(x, x.shape[-1:], gamma, eps)
        y = y if beta is None else y + beta
    else:
        y = functional.layer_norm(x, x.shape[-1:], gamma, beta, eps)
    return y if r is None else (y, x)


@in_any_mode
def splitgelu(x, bias, gelu):
    left, right = (x if bias is None else x + bias).chunk(2, dim=-1)
    return left * functional.gelu(right, approximate="tanh" if gelu == "tanh" else "none")


@in_any_mode
def argmax(x, axis):
    return as_indices(x.argmax(axis))


@in_any_mode
def softmax(x, mask, scale, causal, past, log):
    x = x if scale == 1 else x * scale
    x = x if mask is None else x + mask
    if causal:
        queries, keys = (torch.arange(size, device=x.device) for size in x.shape[-2:])
        x = x.masked_fill(keys > queries[:, None] + past, -math.inf)
    return x.log_softmax(-1) if log else x.softmax(-1)


@in_any_mode
def glu(x, up, activation, split):
    if split == "interleaved":
        x, up = x[..., ::2], x[..., 1::2]
    elif split != "separate":
        x, up = x.chunk(2, dim=-1)[:: -1 if split == "swapped" else 1]
    return ACTIVATIONS[activation](x) * up


@in_any_mode
def groupnorm(x, gamma, beta, shape, groups, eps, silu, layout):
    is_last = layout == "nhwc"
    channels_second = x.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1) if is_last else x
    y = functional.group_norm(channels_second, groups, gamma, beta, eps)
    y = functional.silu(y) if silu else y
    return y.movedim(1, -1).contiguous().view(x.shape) if is_last else y


def _tables(positions, theta, pairs, dtype):
    steps = torch.arange(pairs, device=positions.device, dtype=torch.float32)
    angles = positions[:, None] * theta ** (-steps / pairs)
    return angles.cos().to(dtype), angles.sin().to(dtype)


tables = in_any_mode(_tables)


def rope_in_two_steps(x, positions, theta, pairs, interleaved, how):
    """Compiled as one, it works out every sine again for each head."""
    cos, sin = tables(positions, theta, pairs, x.dtype, how=how)
    return rope(x, None, cos, sin, theta, pairs, interleaved, how=how)


@in_any_mode
def rope(x, positions, cos, sin, theta, pairs, interleaved):
    if positions is not None:
        cos, sin = _tables(positions, theta, pairs, x.dtype)
    cos, sin, turning = cos[:, None], sin[:, None], x[..., : 2 * pairs]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else turning.chunk(2, dim=-1)
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [torch.stack(parts, -1).flatten(-2)]
    if 2 * pairs < x.shape[-1]:
        parts.append(x[..., 2 * pairs :])
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


@in_any_mode
def topk(x, k, largest):
    values, indices = x.topk(k, largest=largest)
    return values, as_indices(indices)


@in_any_mode
def matmul(a, b, transpose_b):
    return a @ (b.mT if transpose_b else b)


@in_any_mode
def attention(q, k, v, causal):
    is_grouped = q.shape[1] > k.shape[1]
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=is_grouped)
