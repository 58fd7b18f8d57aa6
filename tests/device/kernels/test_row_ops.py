"""The built-in kernels of softmax, glu, groupnorm, rope and topk, and generated row reductions."""

import numpy as np
import pytest

from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.suite import suites
from tests.device.kernels.paths import as_on_a_gpu, path
from tests.device.kernels.test_builtins import run_paths, run_sanitized
from tests.support.devices import failures, find_device, run_cases

OPS = ["softmax", "glu", "groupnorm", "rope", "topk"]
CASES_ON_A_CPU = 12


def fused(shape, variant, config, formulas, dtype="f32", **tensors):
    fields = {"reference": formulas, "tensors": {"x": {}} | tensors, "dtype": dtype}
    return path("extra-fuse", shape, variant, config, **fields)


def held(team):
    return "held", {"TEAM": team, "LOCAL": 128}


def slab(team, rounds):
    return "slab", {"TEAM": team, "ROUNDS": rounds}


SPLIT = "split", {"LOCAL": 128, "HELD": 1}
MOMENTS = {"low": "min(x, axis=-1)", "spread": "std(x, -1, True) * w", "all": "logsumexp(x, -1)"}
BAND = {"LOCAL": 128, "HELD": 4, "WIDTH": 8}
LAST = {"layout": "nhwc", "dtype": "f16"}
PAIRS = "pairs", {"LANES": 4, "HEADS": 2, "LOCAL": 128}
BAR = "bar", {"CREW": 32, "DEPTH": 4, "PARTS": 1}

PATHS = [
    # Rows that end inside a vector, in a tensor that does too.
    path("softmax", [3, 7, 93], *held(4), dtype="f16", mask=True, data="large_rows"),
    path("softmax", [5, 2101], *SPLIT, log=True),
    path("groupnorm", [3, 6, 7, 9], *held(32), dtype="bf16", groups=2, silu=True, data="ramp"),
    fused([3, 4104], *SPLIT, MOMENTS, w={"shape": [3, 1]}),
    # Slabs with a mask, with channels' weights, and with results for each row.
    path("softmax", [5, 27, 27], *slab(4, 2), dtype="f16", mask=True, causal=True),
    path("groupnorm", [21, 9, 3, 3], *slab(8, 4), groups=3, silu=True, data="ramp"),
    fused([71, 22], *slab(2, 1), MOMENTS, w={"shape": [71, 1]}),
    path("glu", [2, 1554], "0", {"L": 64, "VECTORS": 1, "LANES": 8}, dtype="f16", data="normal"),
    path("rope", [5, 3, 48], *PAIRS, rotary_dim=32, interleaved=True, data="normal"),
    path("topk", [13, 1027], *BAR, dtype="f16", ties="last", nan="skip"),
]

FURTHER_PATHS = [
    path("softmax", [9, 1000], *held(128), dtype="bf16", scale=0.3, causal=True),
    path("glu", [2, 1554], "0", {"L": 64, "VECTORS": 2, "LANES": 4}, dtype="bf16", data="normal"),
    path("softmax", [3, 9001], "packed", {"TEAM": 1024}, dtype="bf16"),
    path("groupnorm", [2, 6, 23, 31], "packed", {"TEAM": 128}, groups=2),
    path("groupnorm", [2, 24, 5, 7], "whole", BAND, groups=4, **LAST, dtypes={"gamma": "f32"}),
    # Rows of channels that no vector divides, in a band that is wider than a work group.
    path("groupnorm", [2, 262, 3, 3], "split", BAND | {"TURNS": 8}, groups=2, **LAST),
    fused(
        [7, 2100], "streamed", {"TEAM": 128}, {"y": "softmax(x[:, ::2] / std(x[:, 1::2], 1, True))"}
    ),
    fused([5, 3, 13], *held(2), {"y": "x * q / prod(1 + x * x, (1, 2), True)"}, q={"dtype": "i8"}),
    path("rope", [5, 3, 80], *PAIRS, rotary_dim=40, interleaved=True, tables=True, data="normal"),
    path("topk", [2, 8301], "bar", BAR[1] | {"PARTS": 4}, ties="last", data="ties"),
    path("topk", [19, 37], "held", {"TEAM": 4}, dtype="bf16", nan="skip"),
    path("topk", [3, 300], "rounds", {"TEAM": 128}, k=40, largest=False),
]  # fmt: skip

# The programs that small cases share: teams within a wave and beyond, and a row in parts.
SHARED_PATHS = [
    path("softmax", [43, 24], "short", {}, dtype="f16"),
    path("layernorm", [3, 1028], "short", {}, residual=True),
    path("layernorm", [19, 37], "any", {}, dtype="bf16"),
    path("softmax", [3, 8301], "any", {}, log=True),
]


@pytest.mark.parametrize("op", OPS)
def test_conformance(worker, device, op):
    """A CPU's time goes into compiling, so it takes a sample of the cases that share a program."""
    cases = suites.expand("conformance", op)
    if device.kind == "cpu":
        plain = [x for x in cases if x.brief().keys() <= {"op", "shape", "data"}]
        cases = plain[:: max(len(plain) // CASES_ON_A_CPU, 1)]
    assert failures(cases, run_cases(worker, device, cases)) == []


def test_every_path_is_right_and_clean_under_the_sanitizer(worker, device):
    run_sanitized(worker, device, PATHS)


def test_every_path_is_right_on_hip(hip_shim):
    run_paths(*hip_shim, PATHS + FURTHER_PATHS + SHARED_PATHS[:2])


@pytest.mark.parametrize(
    ("shape", "variant"),
    [([19, 60], "any"), ([13615, 60], "held"), ([40000, 60], "slab"), ([577, 577], "held")],
)
def test_many_odd_rows_get_a_program_of_their_own(hip_shim, shape, variant):
    _, device = hip_shim
    case, _ = path("softmax", shape, variant, {}, dtype="bf16")
    planner = Planner(as_on_a_gpu(builtin_kernel(case, "hip")), case, device)
    assert planner.default().variant == variant


def test_the_programs_that_small_cases_share(worker, vulkan):
    run_paths(worker, vulkan, SHARED_PATHS)


@pytest.mark.parametrize("choice", [held(128), ("packed", {"TEAM": 128}), SPLIT])
@pytest.mark.parametrize("formula", ["logsumexp(x, -1)", "max(x, axis=-1)"])
def test_a_softmax_of_hidden_terms_and_nans(worker, device, choice, formula):
    """Its maximum may pass over a NaN only where no output shows that."""
    x = np.full((6, 2101), -np.inf)
    x[1, 1500], x[2, 700], x[3, 9], x[4, 2000] = np.nan, -3e38, np.inf, 1
    x[5], x[5, 1234] = 1, np.nan
    formulas = {"y": "softmax(x)", "z": formula}
    fields = {"reference": formulas, "tensors": {"x": {}}, "inputs": {"x": x.tolist()}}
    run_paths(worker, device, [path("extra-fuse", x.shape, *choice, **fields)])


def test_the_items_of_a_batch_take_turns_at_a_large_mask(worker, vulkan):
    case, choice = path("softmax", [3, 1601, 1000], *held(128), mask=True, data="normal")
    planner = Planner(as_on_a_gpu(builtin_kernel(case, "vulkan")), case, vulkan)
    assert "ACROSS" in dict(planner.plan(planner.find(choice)).steps[0].program.defines)
    run_paths(worker, vulkan, [(case, choice)])


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["opencl", "vulkan", "hip"])
def test_the_further_paths_on_a_gpu(worker, backend):
    device = find_device(worker, backend, "gpu")
    run_paths(worker, device, FURTHER_PATHS + SHARED_PATHS)


def test_topk_raises_its_bar_until_the_list_holds_all_that_pass(hip_shim):
    """All the large values belong to one thread, so the others' winners set a low bar."""
    column = np.arange(16384)
    x = np.where(column // 4 % 32 == 5, 1.0 + column, -1.0 * column)
    run_paths(*hip_shim, [path("topk", [16384], *BAR, inputs={"x": x.tolist()})])


@pytest.mark.parametrize("op", ["layernorm", "softmax"])
def test_the_small_cases_of_a_form_share_two_programs_on_a_gpu(hip_shim, op):
    device = hip_shim[1].model_copy(update={"features": ["subgroup_shuffle", "clusters"]})
    shapes = [[rows, cols] for rows in (3, 43) for cols in (1, 2, 8, 37, 96, 1023, 4096, 16387)]
    programs = set()
    for shape in [*shapes, [1, 5], [1, 96], [65537, 8], [70001, 5], [7, 65545], [3, 262144]]:
        case = parse_case({"op": op, "shape": shape, "dtype": "f16"})
        planner = Planner(kernel := builtin_kernel(case, "hip"), case, device)
        programs |= {(kernel.hash, x.program) for x in planner.plan(planner.default()).steps}
    assert len(programs) == 2


def test_sizes_and_fields_do_not_make_another_program(opencl):
    def programs(cols, queries, scale):
        fields = {"shape": [3, queries, cols], "scale": scale, "causal": True}
        case = parse_case({"op": "softmax", **fields})
        planner = Planner(kernel := builtin_kernel(case, "opencl"), case, opencl)
        return kernel.hash, [step.program for step in planner.plan(planner.default()).steps]

    assert programs(64, 5, 0.125) == programs(4096, 9, 0.3)
