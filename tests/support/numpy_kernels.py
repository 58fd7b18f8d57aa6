"""The three ops in f32 NumPy, as kernels for `HostMemory`. They share no code with the product."""

import math

import numpy as np
from scipy.special import erf

F = np.float32


def load(memory, name):
    spec, stored = memory.specs[name], memory[name].astype(F)
    if spec.layout == "plain":
        return stored
    batch, channels = spec.shape[:2]
    lanes = stored.transpose(1, 0, 3, 2).reshape(batch, -1, stored.shape[2])
    return lanes[:, :channels].reshape(spec.shape)


def store(memory, name, values):
    spec = memory.specs[name]
    if spec.layout == "plain":
        memory[name][...] = values.reshape(spec.shape)
        return
    memory[name][...] = 0
    for channel in range(spec.shape[1]):
        plane = values.reshape(spec.shape)[:, channel]
        memory[name][channel // 4, :, :, channel % 4] = plane.reshape(spec.shape[0], -1)


def serial_mean(values):
    """Left to right, which is the least accurate order in common use."""
    return np.cumsum(values, axis=1, dtype=F)[:, -1:] / F(values.shape[1])


def two_pass(x):
    mean = serial_mean(x)
    return mean, serial_mean((x - mean) ** 2)


def layernorm(case, memory, moments=two_pass, store=store):
    x = load(memory, "x")
    if case.residual:
        x = x + load(memory, "r")
        store(memory, "sum", x)
    inner = math.prod(case.shape[2:]) if case.layout == "nc4hw4" else 1
    x = x.reshape(-1, case.cols, inner)
    mean, variance = (F(0), serial_mean(x * x)) if case.rms else moments(x)
    y = (x - mean) / np.sqrt(variance + F(case.eps))
    if case.affine:
        y = y * load(memory, "gamma")[:, None] + load(memory, "beta")[:, None]
    store(memory, "y", y)


def erf_gelu(x):
    return F(0.5) * x * (F(1) + erf(x * F(0.5**0.5)))


def tanh_gelu(x, scale=0.7978845608, cubic=0.044715):
    return F(0.5) * x * (F(1) + np.tanh(F(scale) * (x + F(cubic) * x * x * x)))


def splitgelu(case, memory, gelu=None, store=store):
    x = load(memory, "x") + (load(memory, "bias") if case.bias else F(0))
    left, right = np.split(x, 2, axis=-1)
    gelu = gelu or {"erf": erf_gelu, "tanh": tanh_gelu}[case.gelu]
    store(memory, "y", left * gelu(right))


def argmax(case, memory):
    x = load(memory, "x") * F(1 if case.mode == "max" else -1)
    if case.nan == "skip":
        x = x == np.fmax.reduce(x, axis=case.axis, keepdims=True)
    memory["y"][...] = x.argmax(axis=case.axis)


def honest(case):
    kernel = {"layernorm": layernorm, "splitgelu": splitgelu, "argmax": argmax}[case.op]
    return lambda memory: kernel(case, memory)
