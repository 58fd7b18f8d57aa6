"""Cases and work sizes that between them take every path of the built-ins' GPU sources."""

from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.wire.timing import Choice


def path(op, shape, variant, config, **fields):
    case = parse_case({"op": op, "shape": shape, "data": "mixed", **fields})
    return case, Choice(variant=variant, config=config)


def unaligned(lanes, held=1):
    return "vectors", {"LANES": lanes, "LOCAL": 64, "HELD": held}


def columns(lanes, slices, parts=1):
    return "columns", {"LANES": lanes, "SLICES": slices, "LOCAL": 128, "DEPTH": 2, "PARTS": parts}


SLABS = {"LOCAL": 64, "HELD": 2}

PATHS = [
    path("layernorm", [9, 768], "held", {"TEAM": 32, "LOCAL": 128}, dtype="f16"),
    # Staged: a whole round of four groups, and one with most teams idle.
    path("layernorm", [37, 201], "held", {"TEAM": 16, "LOCAL": 128}, rms=True),
    path("layernorm", [3, 4201], "split", {"LOCAL": 128, "HELD": 2}, dtype="f16", residual=True),
    # The second slab ends inside a vector.
    path("layernorm", [37, 29], "slab", {"TEAM": 4, "ROUNDS": 1}, dtype="f16", residual=True),
    # The sum is written before the reductions.
    path("layernorm", [3, 2200], "held", {"TEAM": 256, "LOCAL": 256}, dtype="f16", residual=True),
    path("layernorm", [2, 22, 3, 3], "nc4hw4", {"TEAM": 4, "LOCAL": 64}, layout="nc4hw4"),
    path("splitgelu", [7, 640], "vectors", {"LANES": 2, "LOCAL": 64, "HELD": 2}, bias=True),
    path("splitgelu", [7, 74], *unaligned(8), dtype="f16", gelu="tanh"),
    # A thread's second vector lies 48 rows on, and the output ends inside one.
    path("splitgelu", [67, 22], *unaligned(4, held=2), dtype="f16", bias=True),
    path("argmax", [13, 1027], "rows", {"TEAM": 64, "LOCAL": 128, "DEPTH": 2}, dtype="f16"),
    path("argmax", [2, 8301], "split", {"LOCAL": 128, "DEPTH": 2, "STEPS": 4}, mode="min"),
    path("argmax", [3, 33, 24], *columns(8, 16), axis=1, dtype="bf16", nan="propagate"),
    # Both tensors end inside a vector.
    path("argmax", [3, 11, 67], "skewed", {"SLICES": 2, "DEPTH": 4}, axis=1, dtype="f16"),
    path("argmax", [47, 45], "slabs", SLABS | {"STEP": 4, "PASSES": 2}, dtype="f16"),
    path("argmax", [4099, 3], "short", {"LANES": 4, "LOCAL": 128}, dtype="bf16"),
    path("argmax", [5, 3, 12], *columns(4, 1), axis=1, dtype="bf16"),
    path("argmax", [2, 21, 3, 3], *columns(1, 1), axis=1, layout="nc4hw4"),
]  # fmt: skip

# The same sources in the forms that only a case or a manifest's `set` asks for.
WEIGHTS = {"dtypes": {"gamma": "f32", "beta": "f32"}}
FORM_PATHS = [
    path("layernorm", [7, 131], "held", {"TEAM": 8, "LOCAL": 128}, dtype="bf16", **WEIGHTS),
    path(
        "layernorm", [9, 768], "held", {"TEAM": 32, "LOCAL": 128},
        dtypes={"x": "f16", "gamma": "f16"}, beta=False, one_plus_gamma=True,
    ),
    path(
        "layernorm", [3, 4201], "split", {"LOCAL": 128, "HELD": 2},
        residual=True, dtypes={"r": "f16", "beta": "bf16", "y": "f16"},
    ),
    path(
        "layernorm", [2, 22, 3, 3], "nc4hw4", {"TEAM": 4, "LOCAL": 64}, layout="nc4hw4",
        dtype="f16", residual=True, beta=False, dtypes={"gamma": "f32", "sum": "f32"},
    ),
    path("splitgelu", [7, 74], *unaligned(4), bias=True, dtypes={"bias": "f16", "y": "bf16"}),
    path("argmax", [13, 1027], "rows", {"TEAM": 64, "LOCAL": 128, "DEPTH": 2}, ties="last"),
    path(
        "argmax", [2, 8301], "split", {"LOCAL": 128, "DEPTH": 2, "STEPS": 4},
        ties="last", mode="min",
    ),
    path("argmax", [3, 3, 66], "skewed", {"SLICES": 1, "DEPTH": 4}, axis=1, ties="last"),
    path("argmax", [43, 91], "rows", {"TEAM": 4, "LOCAL": 128, "DEPTH": 4}, dtype="bf16"),
    path("argmax", [3, 130, 8], *columns(4, 2, 8), axis=1, dtypes={"x": "f16"}, ties="last"),
    path(
        "argmax", [71, 5, 3], "slabs", SLABS | {"STEP": 1, "PASSES": 1},
        axis=1, ties="last", nan="propagate",
    ),
]  # fmt: skip

CLUSTER_PATHS = [
    path("layernorm", [3, 20001], "cluster", {"CLUSTER": 8, "LOCAL": 128}, dtype="f16", rms=True),
    path("layernorm", [2, 16384], "cluster", {"CLUSTER": 4, "LOCAL": 256}, residual=True),
    path("softmax", [5, 50257], "cluster", {"CLUSTER": 2, "LOCAL": 512}, dtype="bf16"),
    path("softmax", [2, 100001], "cluster", {"CLUSTER": 16, "LOCAL": 256}),
]


def plan_of(case, choice, device):
    manifest = builtin_kernel(case, device.backend)
    planner = Planner(manifest, case, device)
    return manifest, planner.plan(planner.find(choice))


def as_on_a_gpu(manifest):
    """The same manifest, made to offer its GPU variants to a CPU's OpenCL and the HIP shim too."""
    text = manifest.model_dump_json().replace("device.kind == 'gpu'", "True")
    text = text.replace("device.runtime == 'cuda'", "device.backend == 'hip'")
    return manifest.model_validate_json(text.replace("device.kind == 'cpu'", "False"))
