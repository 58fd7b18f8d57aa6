"""Named sets of cases. Each op supplies its share."""

from functools import cache

from opgauge.base.errors import BadInput
from opgauge.ops import OPS, AnyCase, parse_case

DESCRIPTIONS = {
    "smoke": "A few small cases of each op: does the device work at all?",
    "conformance": "Shapes around every vector, subgroup, work-group and grid limit, crossed with "
    "the ops' fields and with data of the kinds that have broken kernels.",
    "models": "Shapes from BERT, Llama, ViT, Whisper, Stable Diffusion and others, for timing.",
    "huge": "Tensors past 2^31 elements, for 32-bit index arithmetic. Needs 18 GB on the device.",
}

_HEADLINE_FIELDS: list[dict[str, object]] = [
    {"op": "layernorm", "shape": [32768, 768], "dtype": "f16"},
    {"op": "layernorm", "shape": [8192, 4096], "dtype": "f16"},
    {"op": "layernorm", "shape": [8192, 4096]},
    {"op": "layernorm", "shape": [16384, 1023], "dtype": "f16"},
    {"op": "layernorm", "shape": [262144, 96], "dtype": "f16"},
    {"op": "layernorm", "shape": [8192, 4096], "dtype": "f16", "rms": True},
    {"op": "layernorm", "shape": [8192, 4096], "dtype": "f16", "residual": True},
    {"op": "layernorm", "shape": [2, 320, 64, 64], "dtype": "f16", "group": 32, "affine": False},
    {"op": "splitgelu", "shape": [2, 4096, 2560], "dtype": "f16", "bias": True},
    {"op": "splitgelu", "shape": [16, 1024, 5120], "bias": True},
    {"op": "argmax", "shape": [1, 151936]},
    {"op": "argmax", "shape": [256, 128256], "dtype": "f16"},
    {"op": "argmax", "shape": [32768, 1000]},
    {"op": "argmax", "shape": [8, 21, 512, 512], "axis": 1},
]
HEADLINE = [parse_case(fields) for fields in _HEADLINE_FIELDS]
"""The cases that docs/performance.md reports. They open the `models` suite."""


def expand(name: str, op: str | None = None) -> list[AnyCase]:
    """The suite's cases, or those of one op."""
    if name not in DESCRIPTIONS:
        raise BadInput(f"{name!r} is none of {', '.join(DESCRIPTIONS)}", "suite")
    cases = HEADLINE if name == "models" else []
    shares = [case for each in OPS if op in (None, each) for case in _share(name, each)]
    return [case for case in cases if op in (None, case.op)] + shares


@cache
def _share(name: str, op: str) -> list[AnyCase]:
    cases = map(parse_case, OPS[op].suite(name))
    return list({case.key(): case for case in cases}.values())
