"""The speed benchmark's cases, drawn from a seed, so that no kernel can be tuned to them.

python -m benchmarks.shapes SEED
"""

import math
import random
import sys

from opgauge.base.limits import MIB
from opgauge.ops import parse_case

# The sizes of well-known models: BERT, ViT, Whisper, GPT, Llama, Qwen, Gemma, Phi, DeepSeek.
HIDDEN = [384, 768, 896, 1024, 1152, 1280, 1536, 2048, 2304, 2560, 3072, 3584, 4096, 5120, 7168]
WIDE = [8192, 12288, 14336, 16384, 18432, 24576, 32768, 65536, 131072, 262144]
INTERMEDIATE = [2048, 3072, 4864, 5632, 8192, 8960, 11008, 13824, 14336, 18944, 28672]
VOCABULARY = [30522, 32000, 32064, 50257, 51865, 102400, 128256, 151936, 201088, 256000, 262144]
HEAD = [64, 80, 96, 128, 256]
EXPERTS = [8, 16, 32, 60, 64, 128, 160, 256]
SEQUENCE = [77, 128, 197, 257, 384, 512, 577, 1024, 1500, 2048]
CLASSES = [2, 3, 10, 19, 21, 80, 91, 150]
# Channels and side, in Stable Diffusion's U-Net and in its image decoder.
UNET = [(320, 64), (640, 32), (1280, 16), (1280, 8), (960, 32), (640, 64), (320, 128), (1920, 32)]
DECODER = [(128, 512), (256, 256), (512, 128), (256, 512), (512, 256)]

SMALL_BYTES, LARGE_BYTES = 4 * MIB, 32 * MIB
# What a case reads and writes is drawn evenly on a log scale between these.
TRAFFIC = {"medium": (MIB, LARGE_BYTES), "large": (LARGE_BYTES, 512 * MIB)}
DECODING_ROWS = [1, 1, 1, 2, 4, 8, 16, 32, 64]


def odd(rng, low, high):
    return int(log_uniform(rng, low, high)) | 1


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def norm(rng, cols):
    form = rng.choice([{}, {"rms": True, "beta": False}])
    return {"op": "layernorm", "shape": [cols], "residual": rng.random() < 1 / 3} | form


def long_norm(rng):
    return {"op": "layernorm", "shape": [rng.randint(2, 32) << 17], "affine": False}


def splitgelu(rng, cols):
    form = {"bias": rng.random() < 0.5, "gelu": rng.choice(["erf", "tanh"])}
    return {"op": "splitgelu", "shape": [2 * cols]} | form


def glu(rng, cols):
    split = rng.choice(["halves", "halves", "separate", "separate", "interleaved"])
    activation = rng.choice(["silu", "silu", "gelu_tanh", "gelu"])
    width = cols if split == "separate" else 2 * cols
    return {"op": "glu", "shape": [width], "split": split, "activation": activation}


def argmax(*shape):
    return {"op": "argmax", "shape": shape, "axis": 1 if len(shape) > 1 else -1}


def softmax(rng, cols):
    return {"op": "softmax", "shape": [cols], "log": rng.random() < 1 / 3}


def scores(rng):
    form = rng.choice([{}, {"mask": True}, {"causal": True}])
    return {"op": "softmax", "shape": [rng.choice(SEQUENCE)] * 2, "scale": 0.125} | form


def groupnorm(rng, channels, side, layout="plain"):
    shape = [channels, side, side]
    return {"op": "groupnorm", "shape": shape, "silu": rng.random() < 2 / 3, "layout": layout}


def rope(rng):
    dim = rng.choice(HEAD)
    form = {"interleaved": rng.random() < 1 / 3, "tables": rng.random() < 0.5}
    form["rotary_dim"] = rng.choice([0, 0, 0, dim // 2])
    return {"op": "rope", "shape": [rng.choice([8, 12, 16, 28, 32, 40, 64]), dim]} | form


def topk(rng, cols, ks):
    return {"op": "topk", "shape": [cols], "k": rng.choice(ks)}


def matmul(rng, sides, transpose_b=True):
    rng.shuffle(sides)
    return {"op": "matmul", "shape": sides, "transpose_b": transpose_b}


def layer(rng):
    return [rng.choice(HIDDEN[3:]), rng.choice(INTERMEDIATE)]


# Each family's sizes, and its case without the first dimension.
FAMILIES = {
    "norm": ("large large large medium decoding decoding", lambda r: norm(r, r.choice(HIDDEN))),
    "wide norm": ("large large", lambda r: norm(r, r.choice(WIDE))),
    "narrow norm": ("large", lambda r: norm(r, r.choice(HEAD))),
    "odd norm": ("large", lambda r: norm(r, odd(r, 33, 8192))),
    "long norm": ("large", long_norm),
    "splitgelu": ("large medium", lambda r: splitgelu(r, r.choice([1280, 2560, 5120, 10240]))),
    "odd splitgelu": ("large", lambda r: splitgelu(r, odd(r, 33, 8192))),
    "vocabulary argmax": ("large decoding", lambda r: argmax(r.choice(VOCABULARY))),
    "short argmax": ("large", lambda r: argmax(r.choice(CLASSES))),
    "inner argmax": (
        "large medium",
        lambda r: argmax(r.choice(CLASSES), *[r.choice([64, 128, 129, 160, 256])] * 2),
    ),
    "odd argmax": ("large", lambda r: argmax(odd(r, 129, 32768))),
    "scores softmax": ("large medium", scores),
    "vocabulary softmax": ("large decoding", lambda r: softmax(r, r.choice(VOCABULARY))),
    "wide softmax": ("large", lambda r: softmax(r, r.choice(WIDE))),
    "narrow softmax": ("medium", lambda r: softmax(r, r.choice(EXPERTS))),
    "odd softmax": ("large", lambda r: softmax(r, odd(r, 33, 8192))),
    "glu": ("large medium decoding", lambda r: glu(r, r.choice(INTERMEDIATE))),
    "odd glu": ("large", lambda r: glu(r, odd(r, 33, 16384))),
    "groupnorm": ("large medium", lambda r: groupnorm(r, *r.choice(UNET))),
    "long groupnorm": ("large", lambda r: groupnorm(r, *r.choice(DECODER))),
    "nhwc groupnorm": ("large", lambda r: groupnorm(r, *r.choice(UNET), "nhwc")),
    "odd groupnorm": ("large", lambda r: groupnorm(r, r.choice([64, 256, 512]), odd(r, 7, 96))),
    "rope": ("large large medium decoding", rope),
    "vocabulary topk": ("large decoding", lambda r: topk(r, r.choice(VOCABULARY), [5, 20, 40, 50])),
    "narrow topk": ("medium", lambda r: topk(r, r.choice(EXPERTS), [2, 4, 6, 8])),
    "odd topk": ("large", lambda r: topk(r, odd(r, 1000, 32768), [1, 5, 10])),
    "matmul": ("one one", lambda r: matmul(r, layer(r))),
    "plain matmul": ("one", lambda r: matmul(r, layer(r), transpose_b=False)),
    "odd matmul": ("one", lambda r: matmul(r, [odd(r, 1024, 8192), r.choice(VOCABULARY[:5])])),
}


def traffic(case):
    return case.computation.nbytes


def draw(seed):
    """Each case with its family. The types take turns, and a family's draw depends on no other."""
    types, drawn = ["f32", "f16", "bf16"], {}
    random.Random(seed).shuffle(types)
    for family, (sizes, make) in FAMILIES.items():
        rng = random.Random(f"{seed} {family}")
        for size in sizes.split():
            dtype = types[len(drawn) % len(types)]
            while (case := _sized(rng, make(rng) | {"dtype": dtype}, size)).key() in drawn:
                pass
            drawn[case.key()] = case, family
    return list(drawn.values())


def _sized(rng, fields, size):
    def with_rows(rows):
        return parse_case(fields | {"shape": [rows, *fields["shape"]]})

    if size not in TRAFFIC:
        return with_rows(rng.choice(DECODING_ROWS) if size == "decoding" else 1)
    a_row = traffic(with_rows(2)) - traffic(with_rows(1))
    return with_rows(math.ceil(log_uniform(rng, *TRAFFIC[size]) / a_row))


def from_title(title):
    """Such as `layernorm 64x4096 bf16 rms=true` or `matmul 1x64x64 f32 dtypes.b=q4_0`."""
    op, shape, dtype, *settings = title.split()
    fields = {"op": op, "shape": shape.split("x"), "dtype": dtype}
    for name, value in (setting.split("=") for setting in settings):
        table, _, key = name.rpartition(".")
        (fields.setdefault(table, {}) if table else fields)[key] = value
    return parse_case(fields)


if __name__ == "__main__":
    for case, family in draw(int(sys.argv[1])):
        print(f"{family:20}{traffic(case) / MIB:8.2f} MiB  {case.title()}")
