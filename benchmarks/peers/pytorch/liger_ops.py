"""The forward kernels of Liger 0.8. Its rope is left out: it turns two tensors, in place."""

from liger_kernel.ops.fused_add_rms_norm import fused_add_rms_norm_forward
from liger_kernel.ops.geglu import geglu_forward
from liger_kernel.ops.group_norm import group_norm_forward
from liger_kernel.ops.layer_norm import layer_norm_forward
from liger_kernel.ops.rms_norm import rms_norm_forward
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import swiglu_forward, swiglu_fused_gate_up_forward


def layernorm(x, r, gamma, beta, eps, rms):
    if not rms:
        return layer_norm_forward(x, gamma, beta, eps)[0]
    if r is None:
        return rms_norm_forward(x, gamma, eps, 0.0, "llama", None)[0]
    return fused_add_rms_norm_forward(x, r, gamma, eps, 0.0, "llama")[:2]


def softmax(x):
    return LigerSoftmaxFunction.apply(x)


def glu(x, up, activation):
    if up is None:
        return swiglu_fused_gate_up_forward(x)[-1]
    return (swiglu_forward if activation == "silu" else geglu_forward)(x, up)[-1]


def groupnorm(x, gamma, beta, groups, eps):
    return group_norm_forward(x, x.shape[1], groups, gamma, beta, eps)[0]
