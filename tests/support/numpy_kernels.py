"""The three ops in f32 NumPy, as kernels for `HostMemory`. They share no code with the product."""

import math

import numpy as np
from scipy.special import erf

from opgauge.kernel.promises import IEEE
from tests.support.host_memory import examine

F = np.float32


def load(memory, name):
    spec, stored = memory.specs[name], memory[name].astype(F)
    if spec.layout is None:
        return stored
    batch, channels = spec.shape[:2]
    lanes = stored.transpose(1, 0, 3, 2).reshape(batch, -1, stored.shape[2])
    return lanes[:, :channels].reshape(spec.shape)


def store(memory, name, values):
    spec = memory.specs[name]
    if spec.layout is None:
        memory[name][...] = values.reshape(spec.shape)
        return
    memory[name][...] = 0
    for channel in range(spec.shape[1]):
        plane = values.reshape(spec.shape)[:, channel]
        memory[name][channel // 4, :, :, channel % 4] = plane.reshape(spec.shape[0], -1)


def store_toward_zero(memory, name, values):
    nearest = values.astype(memory.specs[name].numpy_type)
    bits = nearest.view(f"u{nearest.itemsize}")
    bits -= np.abs(nearest.astype(F)) > np.abs(values)
    store(memory, name, nearest)


def store_flushed(memory, name, values):
    smallest = 2.0**-14 if memory.specs[name].dtype == "f16" else 2.0**-126
    store(memory, name, np.where(np.abs(values) < smallest, F(0), values))


def serial_mean(values):
    """Left to right, which is the least accurate order in common use."""
    return np.cumsum(values, axis=1, dtype=F)[:, -1:] / F(values.shape[1])


def two_pass(x):
    mean = serial_mean(x)
    return mean, serial_mean((x - mean) ** 2)


def divided(x, mean, variance, eps, gamma, beta):
    return (x - mean) / np.sqrt(variance + eps) * gamma + beta


def layernorm(case, memory, moments=two_pass, finish=divided, store=store, reread=()):
    """`reread` names the steps, `moments` and `finish`, that take `sum` as it was stored."""
    x = stored = load(memory, "x")
    if case.residual:
        x = x + load(memory, "r")
        store(memory, "sum", x)
        stored = load(memory, "sum")
    inner = math.prod(case.shape[2:]) if case.layout == "nc4hw4" else 1
    first, second = (
        (stored if step in reread else x).reshape(-1, case.variables()["cols"], inner)
        for step in ("moments", "finish")
    )
    mean, variance = (F(0), serial_mean(first * first)) if case.rms else moments(first)
    gamma, beta = F(1), F(0)
    if case.affine:
        gamma = load(memory, "gamma")[:, None] + F(case.one_plus_gamma)
        beta = load(memory, "beta")[:, None] if case.beta else beta
    store(memory, "y", finish(second, mean, variance, F(case.eps), gamma, beta))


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
    last = x.shape[case.axis] - 1 - np.flip(x, case.axis).argmax(axis=case.axis)
    takes_last = (case.ties == "last") & (x.any(axis=case.axis) | (case.nan != "skip"))
    memory["y"][...] = np.where(takes_last, last, x.argmax(axis=case.axis))


def kernel_for(case, **style):
    """Correct, unless `style` says otherwise."""
    kernel = {"layernorm": layernorm, "splitgelu": splitgelu, "argmax": argmax}[case.op]
    return lambda memory: kernel(case, memory, **style)


def check(case, promises=IEEE, **style):
    return examine(case, kernel_for(case, **style), promises=promises, runs=1)
