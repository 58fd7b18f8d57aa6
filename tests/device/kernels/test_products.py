"""The built-in kernels of matmul and attention."""

import re

import numpy as np
import pytest

from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.suite import suites
from tests.device.kernels.paths import as_on_a_gpu, path
from tests.device.kernels.test_builtins import run_paths, run_sanitized
from tests.support.devices import failures, run_cases
from tests.zoo.hunt import size

OPS = ["matmul", "attention"]
CASES_ON_A_CPU = 20
SMALL = 100_000

SHARED = {"batch": 4, "b_batch": 2, "bias": True}
Q8, Q4 = ({"transpose_b": True, "dtypes": {"b": blocks}} for blocks in ("q8_0", "q4_0"))
ROWS = {"TEAM": 64, "ROWS": 4, "DEPTH": 2}
BLOCKS = "blocks", {"LOCAL": 32, "DEPTH": 2, "ROUNDS": 1}
COLUMNS = {"LOCAL": 64, "WIDTH": 8, "DEPTH": 4}
TILES = {"SIDE": 8, "HELD": 2, "SLICES": 2}
DECODE = {"LOCAL": 64, "ROWS": 2, "HELD": 2, "DEPTH": 2, "GROUPS": 256}

PATHS = [
    # Rows of blocks that take several stretches, and rows that begin and end inside a vector.
    path("matmul", [1, 5, 2176], *BLOCKS, **Q4),
    path("matmul", [1, 37, 523], "rows", ROWS, dtype="f16", transpose_b=True),
    path("matmul", [1, 21, 296], "rows", {"TEAM": 16, "ROWS": 1, "DEPTH": 5}, transpose_b=True),
    path("matmul", [2, 13, 137], "columns", COLUMNS | {"GROUPS": 2}, **SHARED),
    # A window in two parts, for heads that fill neither their teams nor their last group.
    path(
        "attention", [1, 3, 1, 170, 24], "decode", DECODE, dtype="f16", kv_heads=1, v_dim=40,
        causal=True, window=141, mask=True, mask_per="head", softcap=3.0,
    ),
]  # fmt: skip

FURTHER_PATHS = [
    path("matmul", [2, 6, 192], *BLOCKS, **Q4, **SHARED),
    # Slices that take several turns, with no thread left over and with two.
    path("matmul", [1, 3001, 256], "blocks", BLOCKS[1] | {"DEPTH": 4}, dtype="f16", **Q8),
    path("matmul", [1, 2003, 320], *BLOCKS, **Q4),
    path(
        "matmul", [1, 36, 8256], "blocks", {"LOCAL": 128, "DEPTH": 4, "ROUNDS": 2},
        dtype="bf16", **Q8,
    ),
    path("matmul", [1, 24, 37], "columns", COLUMNS | {"GROUPS": 0}, dtype="f16"),
    path("matmul", [35, 37, 19], "tiled", {"SIDE": 8, "HELD": 4}, transpose_a=True, **SHARED),
    path("matmul", [5, 9, 96], "tiled", {"SIDE": 8, "HELD": 4}, **Q4),
    path(
        "attention", [2, 8, 1, 77, 128], "decode", DECODE | {"ROWS": 4, "HELD": 1}, kv_heads=2,
        mask=True, mask_per="batch", data="zero_queries", dtypes={"k": "bf16", "y": "f16"},
    ),
    path("attention", [1, 2, 1, 2500, 16], "decode", DECODE | {"ROWS": 1}, data="large_scores"),
    path(
        "attention", [2, 4, 11, 37, 32], "tiled", TILES, kv_heads=2, v_dim=40, causal=True,
        window=20, mask=True, mask_per="head", softcap=3.0, dtypes={"k": "q8_0", "y": "f16"},
    ),
]  # fmt: skip


@pytest.mark.parametrize("op", OPS)
def test_conformance(worker, device, op):
    """A CPU's time goes into compiling, so it takes a sample of the cases that share a program."""
    cases = suites.expand("conformance", op)
    if device.kind == "cpu":
        cases = [x for x in cases if x.dtype == "f32" and not x.dtypes and size(x) < SMALL]
        cases = [x for x in cases if op == "attention" or x.shape[0] > 4]
        cases = cases[:: len(cases) // CASES_ON_A_CPU]
    assert failures(cases, run_cases(worker, device, cases, shrink=False)) == []


def test_every_path_of_one_row_is_right_and_clean_under_the_sanitizer(worker, device):
    run_sanitized(worker, device, PATHS + FURTHER_PATHS * (device.kind == "gpu"))


@pytest.mark.parametrize("bits", [16, 32])
def test_nibbles_that_are_read_as_denormals_serve_factors_of_any_size(worker, opencl, bits):
    """NVIDIA's devices take these paths, and PoCL keeps denormals as they do."""
    normal = np.random.default_rng(0).standard_normal((4, 128))
    a = normal * [[1e-36], [1e-20], [1], [1e35]]
    case, choice = path("matmul", [4, 9, 128], *BLOCKS, **Q4, inputs={"a": a.tolist()})
    text = as_on_a_gpu(builtin_kernel(case, "opencl")).model_dump_json()
    text, count = re.subn('"KEEPS_DENORMALS":"[^"]+"', f'"KEEPS_DENORMALS":{bits}', text)
    kernel = Manifest.model_validate_json(text)
    (outcome,) = run_cases(worker, opencl, [case], kernel=kernel, tunings={kernel.hash: choice})
    assert (count, outcome.variant, outcome.verdict) == (1, "blocks", "pass")


def test_every_path_is_right_on_hip(hip_shim):
    run_paths(*hip_shim, PATHS + FURTHER_PATHS)


@pytest.mark.parametrize(
    ("op", "axis", "variants"),
    [("matmul", 0, {"rows", "columns", "blocks"}), ("attention", 2, {"decode"})],
)
def test_one_token_of_a_model_never_takes_the_tiled_baseline(hip_shim, op, axis, variants):
    _, device = hip_shim
    cases = [case for case in suites.expand("models", op) if case.shape[axis] == 1]
    planners = (Planner(builtin_kernel(case, "hip"), case, device) for case in cases)
    assert {planner.default().variant for planner in planners} == variants
