"""Seeded random element-wise cases."""

import random

from tests.support.fused import fused

_OF_ONE_FLOAT = (
    "-{f}", "abs({f})", "sqrt({f})", "rsqrt({f})", "log({f})", "log2({f})", "log1p({f})",
    "exp(clip({f}, -8, 8))", "exp2(clip({f}, -8, 8))", "sinh(clip({f}, -8, 8))", "sin({f})",
    "cos({f})", "atan({f})", "tanh({f})", "erf({f})", "floor({f})", "ceil({f})", "round({f})",
    "trunc({f})", "f16({f})", "bf16({f})", "sign({f})", "relu({f})", "silu({f})", "gelu({f})",
    "gelu_tanh({f})", "softplus({f})", "mish({f})", "elu({f})", "hardswish({f})", "{f} ** 2",
    "{f} ** 3",
)  # fmt: skip
_FORMS = {
    "f": (
        *_OF_ONE_FLOAT,
        *("{f} + {f}", "{f} - {f}", "{f} * {f}", "{f} * {number} + {f}") * 5,
        "{f} / {f}", "{f} / {number}", "{f} % 0.75", "abs({f}) ** clip({f}, -2, 2)",
        "minimum({f}, {f})", "maximum({f}, {f})", "fmax({f}, {f})", "lerp({f}, {f}, {f})",
        *("where({b}, {f}, {f})", "{f} * {b}", "f32({i} % 100) * {f}") * 2,
    ),
    "i": (
        "{i} + {i}", "{i} - {i}", "{i} * {i}", "{i} // {i}", "{i} % {i}", "{i} & {i}", "{i} | {i}",
        "{i} ^ {i}", "~{i}", "-{i}", "abs({i})", "{i} << {i}", "{i} >> {i}", "minimum({i}, {i})",
        "maximum({i}, {i})", "i32({f})", "where({b}, {i}, {i})", "i32(u32({i}) // u32({i}))",
        "i32(u32({i}) >> 3)", "{i} + {b}",
    ),
    "b": (
        "{f} < {f}", "{f} >= {f}", "{f} != {f}", "{i} == {i}", "{i} > {i}", "u32({i}) <= u32({i})",
        "{b} & {b}", "{b} or {b}", "{b} ^ {b}", "not {b}", "isnan({f})", "isfinite({f})",
    ),
}  # fmt: skip
_FLOAT_TYPES = ("f32", "f16", "bf16")
_OUTPUTS = 8


class _Parts(dict):
    """For `format_map`: each field that it is asked for is a new expression of that kind."""

    def __init__(self, rng, rank, depth):
        self.rng, self.rank, self.depth = rng, rank, depth

    def __missing__(self, kind):
        choose = self.rng.choice
        if kind == "number":
            return repr(round(self.rng.uniform(0.1, 3), 3) * choose((1, -1)))
        if self.depth > 0:
            deeper = _Parts(self.rng, self.rank, self.depth - choose((1, 1, 2)))
            return f"({choose(_FORMS[kind]).format_map(deeper)})"
        index = f"index({self.rng.randrange(self.rank)})"
        return choose({"f": "abcd", "i": ("i", "j", index), "b": ("(a > 0)", "(i < j)")}[kind])


def random_case(seed):
    """Several outputs share a case, since each case costs a compile."""
    rng = random.Random(seed)
    # Rows of whole vectors, and rows that end inside one; in all, more than a tile.
    shape = [rng.randint(1, 5) for _ in range(seed % 3)] + [
        rng.choice((8, 24) if seed % 2 else (3, 37))
    ]
    elements = 1
    for size in shape:
        elements *= size
    shape.insert(rng.randrange(len(shape)), rng.randint(5_000, 9_000) // elements)

    def broadcast():
        sizes = [rng.choice((size, size, 1)) for size in shape]
        return sizes[rng.choice((0, 0, 1)) :]

    tensors = {name: {"shape": broadcast(), "dtype": rng.choice(_FLOAT_TYPES)} for name in "bcd"}
    tensors |= {"a": {}, "i": {"dtype": "i32"}, "j": {"dtype": "i32", "shape": broadcast()}}
    reference = {}
    for place in range(_OUTPUTS):
        kind = "ffffffib"[place]
        reference[f"y{place}"] = _Parts(rng, len(shape), 3)[kind]
        tensors[f"y{place}"] = {
            "dtype": rng.choice(("f32", *_FLOAT_TYPES)) if kind == "f" else "i32"
        }
    fields = {"dtype": rng.choice(_FLOAT_TYPES), "seed": seed}
    return fused(shape, reference, fields, **tensors)
