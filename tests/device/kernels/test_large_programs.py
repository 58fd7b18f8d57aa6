"""What only large cases get: constant sizes, tables, and work groups that wait for each other.

A CPU runs a few groups at a time, so there the first ones wait in vain, and work out what has not
come. Every run must also leave its `zeroed` scratch as it found it.
"""

import json

import pytest

from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from tests.device.kernels.paths import as_on_a_gpu, path
from tests.support.devices import failures, find_device, run_cases

AS_IF_LARGE = dict.fromkeys(["is_large", "is_known", "are_groups_in_order"], True)

OF_A_VIEW = {
    "tensors": {"x": {"shape": [2, 4104]}},
    "reference": {"y": "softmax(x[:, :4096])"},
}


def meet(depth, chunks=1):
    return "meet", {"LOCAL": 64, "DEPTH": depth, "CHUNKS": chunks}


def bands(local, held, rounds):
    return "meet", {"LOCAL": local, "HELD": held, "WIDTH": 8, "ROUNDS": rounds}


def last(groups, dtype="f16", **fields):
    return {"layout": "nhwc", "groups": groups, "dtype": dtype, **fields}


# Each with a macro that it is there for. The generated kernel meets only where threads can shuffle.
ROW_PATHS = [
    # No input is read whole, so there is nothing to put on a shelf.
    (path("extra-fuse", [2, 4096], *meet(2, 2), **OF_A_VIEW), "MEET"),
    (path("softmax", [3, 9001], *meet(4), data="large_rows"), "MEET"),
    (path("softmax", [2, 20003], *meet(2), log=True), "MEET"),
    (path("layernorm", [3, 9000], *meet(4, 2), dtype="f16", residual=True), "MEET"),
    (path("layernorm", [2, 12296], *meet(2, 3), data="large_mean"), "MEET"),
    (path("groupnorm", [2, 12, 37, 31], *meet(2), groups=2, dtype="bf16", silu=True), "TABLED"),
]
PATHS = [
    (path("groupnorm", [3, 12, 13, 9], "held", {"TEAM": 32, "LOCAL": 128}, groups=2), "TABLED"),
    (path("groupnorm", [2, 6, 24, 32], "packed", {"TEAM": 128}, groups=2, dtype="f16"), "TABLED"),
    (path("groupnorm", [2, 80, 29, 31], *bands(256, 8, 2), **last(8, silu=True)), "MEET"),
    (path("groupnorm", [2, 120, 19, 31], *bands(128, 4, 1), **last(3, "f32")), "MEET"),
    (path("groupnorm", [1, 40, 47, 43], *bands(128, 4, 4), **last(8, "bf16")), "MEET"),
    (
        path("groupnorm", [2, 48, 7, 9], "whole", {"LOCAL": 128, "HELD": 8, "WIDTH": 8}, **last(4)),
        "ROUNDS",
    ),
    (path("argmax", [3, 8301], "gather", {"LOCAL": 128, "DEPTH": 2, "STEPS": 1}), "GATHERED"),
    (
        path(
            "matmul", [1, 13, 1370], "columns",
            {"LOCAL": 64, "WIDTH": 8, "DEPTH": 4, "GROUPS": 2}, bias=True,
        ),
        "GATHERED",
    ),
]  # fmt: skip


def run_as_if_large(worker, device, paths, wide=False, **options):
    for (case, choice), macro in paths:
        text = as_on_a_gpu(builtin_kernel(case, device.backend)).model_dump_json()
        fields = json.loads(text.replace("device.compute_units", "132"))
        fields["let"] |= AS_IF_LARGE | {"wide": wide}
        (variant,) = (each for each in fields["variant"] if each["name"] == choice.variant)
        variant["tune"] = {name: [value] for name, value in choice.config.items()}
        kernel = Manifest.model_validate(fields | {"variant": [variant]})
        planner = Planner(kernel, case, device)
        (step,) = planner.plan(planner.default()).steps
        defines = dict(step.program.defines)
        assert macro in defines, case.title()
        assert not (case.op == "extra-fuse" and "SHELF" in defines)
        (outcome,) = run_cases(worker, device, [case], kernel=kernel, **options)
        assert outcome.verdict == "pass", failures([case], [outcome])


def test_on_hip(hip_shim):
    run_as_if_large(*hip_shim, ROW_PATHS + PATHS)


def test_with_the_64_bit_indices_of_huge_cases(hip_shim):
    run_as_if_large(*hip_shim, ROW_PATHS[-1:] + PATHS[:2], wide=True)


def test_on_vulkan(worker, vulkan):
    """lavapipe's waves have 8 lanes: enough for the waves of a small group, and for f32 edges."""
    run_as_if_large(worker, vulkan, [x for x in ROW_PATHS if x[0][0].dtype == "f32"] + PATHS)


def test_on_opencl(worker, opencl):
    run_as_if_large(worker, opencl, PATHS)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["opencl", "vulkan", "hip"])
@pytest.mark.parametrize(("op", "shape"), [("softmax", [9, 256_000]), ("topk", [700, 9001])])
def test_groups_that_start_one_after_another(worker, backend, op, shape):
    device = find_device(worker, backend, "gpu")
    if device.vendor != "nvidia" or device.limits.compute_units > 170:
        pytest.skip("only a case that fills an NVIDIA GPU is staggered")
    case = parse_case({"op": op, "shape": shape})
    planner = Planner(builtin_kernel(case, backend), case, device)
    assert "STAGGERED" in dict(planner.plan(planner.default()).steps[0].program.defines)
    assert failures([case], run_cases(worker, device, [case])) == []


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["opencl", "vulkan", "hip"])
def test_on_a_gpu(worker, backend):
    device = find_device(worker, backend, "gpu")
    if device.vendor != "nvidia":
        pytest.skip("only NVIDIA's groups are known to start in order")
    run_as_if_large(worker, device, ROW_PATHS + PATHS, sanitize=backend == "hip")
