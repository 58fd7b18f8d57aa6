"""Functions that are written in the reference language itself.

Their bound, and their code in a generated kernel, follow from these textbook forms.
"""

DEFINITIONS = {
    "square(x)": "x * x",
    "reciprocal(x)": "1 / x",
    "fma(a, b, c)": "a * b + c",
    "lerp(a, b, t)": "a + t * (b - a)",
    "sign(x)": "where(x > 0, 1, where(x < 0, -1, x))",
    "mod(a, b)": "a % b",
    "fmin(a, b)": "where(isnan(a), b, where(isnan(b), a, minimum(a, b)))",
    "fmax(a, b)": "where(isnan(a), b, where(isnan(b), a, maximum(a, b)))",
    "isfinite(x)": "not (isnan(x) or isinf(x))",
    "logical_and(a, b)": "a and b",
    "logical_or(a, b)": "a or b",
    "logical_not(x)": "not x",
    "expm1(x)": "exp(x) - 1",
    "log1p(x)": "log(1.0 + x)",
    "log10(x)": "log2(x) * 0.30102999566398120",
    "logaddexp(a, b)": "maximum(a, b) + log1p(exp(where(a == b, 0, -abs(f32(a) - b))))",
    "tan(x)": "sin(x) / cos(x)",
    # Halved inside exp, which would otherwise overflow a little before these do.
    "sinh(x)": "exp(x - 0.69314718055994531) - exp(-0.69314718055994531 - x)",
    "cosh(x)": "exp(x - 0.69314718055994531) + exp(-0.69314718055994531 - x)",
    "relu(x)": "maximum(x, 0)",
    "relu6(x)": "clip(x, 0, 6)",
    "leaky_relu(x, negative_slope=0.01)": "where(x > 0, x, x * negative_slope)",
    "elu(x, alpha=1)": "where(x > 0, x, alpha * expm1(x))",
    "selu(x)": "1.0507009873554805 * elu(x, 1.6732632423543772)",
    "sigmoid(x)": "1 / (1 + exp(-f32(x)))",
    "hardsigmoid(x)": "clip((x + 3.0) / 6, 0, 1)",
    "silu(x)": "x * sigmoid(x)",
    "hardswish(x)": "x * hardsigmoid(x)",
    "quick_gelu(x)": "x * sigmoid(1.702 * x)",
    "softplus(x)": "where(x > 20, x, log1p(exp(x)))",
    "softsign(x)": "x / (1.0 + abs(x))",
    "mish(x)": "x * tanh(softplus(x))",
    "any(x, axis=None, keepdims=False)": "max(x != 0, axis=axis, keepdims=keepdims) > 0",
    "all(x, axis=None, keepdims=False)": "min(x != 0, axis=axis, keepdims=keepdims) > 0",
    "std(x, axis=None, keepdims=False, ddof=0)": "sqrt(var(x, axis, keepdims, ddof))",
    "cumprod(x, axis=None)": (
        "where(cumsum(x < 0, axis) % 2 == 1, -1, 1) * exp(cumsum(log(abs(f32(x))), axis))"
    ),
    "logsumexp(x, axis=None, keepdims=False)": (
        "log(sum(exp(x - max(x, axis=axis, keepdims=True)), axis, keepdims))"
        " + max(x, axis=axis, keepdims=keepdims)"
    ),
    "log_softmax(x, axis=-1)": "x - logsumexp(x, axis, True)",
    "softmax(x, axis=-1)": (
        "exp(x - max(x, axis=axis, keepdims=True))"
        " / sum(exp(x - max(x, axis=axis, keepdims=True)), axis, True)"
    ),
}

ALIASES = {
    "absolute": "abs",
    "fabs": "abs",
    "power": "pow",
    "rint": "round",
    "arctan": "atan",
    "clamp": "clip",
    "float32": "f32",
    "int32": "i32",
    "uint32": "u32",
    "int8": "i8",
    "uint8": "u8",
    "concat": "concatenate",
    "cat": "concatenate",
    "permute": "transpose",
    "gather": "take",
    "swish": "silu",
    "amax": "max",
    "amin": "min",
}
