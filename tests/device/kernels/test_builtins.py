import itertools
import math
import re

import numpy as np
import pytest

from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.runners.session.sanitizers import SANITIZERS
from opgauge.suite import suites
from opgauge.wire.timing import Choice
from tests.device.kernels.paths import CLUSTER_PATHS, FORM_PATHS, PATHS, as_on_a_gpu
from tests.support.devices import failures, find_device, run_cases
from tests.support.hip import shim_worker
from tests.support.system import require

OPS = ["layernorm", "splitgelu", "argmax"]


def run_pinned(worker, device, case, choice, **options):
    kernel = as_on_a_gpu(builtin_kernel(case, device.backend))
    tunings = {kernel.hash: choice}
    (outcome,) = run_cases(worker, device, [case], kernel=kernel, tunings=tunings, **options)
    assert (outcome.variant, outcome.config) == (choice.variant, choice.config)
    return outcome


def run_paths(worker, device, paths=PATHS, **options):
    outcomes = [run_pinned(worker, device, case, choice, **options) for case, choice in paths]
    assert failures([case for case, _ in paths], outcomes) == []
    return outcomes


@pytest.mark.parametrize("op", OPS)
def test_conformance(worker, device, op):
    """lavapipe is slow under the validation layer, so it takes a sample."""
    cases = suites.expand("conformance", op)
    if device.kind == "cpu":
        cases = [case for case in cases if case.data != "sparse" or case.shape[-1] < 65_536]
        cases = cases[:: 7 if device.backend == "vulkan" else 1]
    assert failures(cases, run_cases(worker, device, cases)) == []


@pytest.mark.parametrize("op", OPS[1:])
def test_the_programs_of_large_cases_pass_conformance(worker, device, op):
    """Few of the suite's cases are large enough to get them."""
    cases = suites.expand("conformance", op)
    if device.kind == "cpu":
        cases = [case for case in cases if math.prod(case.shape) < 100_000][::53]
    kernel = as_on_a_gpu(builtin_kernel(cases[0], device.backend))
    text = kernel.model_dump_json()
    kernel = kernel.model_validate_json(text.replace("prod(shape) <= 2**21", "False"))
    assert kernel.model_dump_json() != text
    assert failures(cases, run_cases(worker, device, cases, kernel=kernel)) == []


@pytest.mark.parametrize(
    ("op", "shape"),
    [("splitgelu", [7, 74]), ("argmax", [13, 1027]), ("matmul", [1, 5, 37]), ("topk", [3, 70])],
)
def test_the_programs_and_arguments_of_huge_cases_are_right(worker, device, op, shape):
    """Their indices have 64 bits, except on Vulkan."""
    case = parse_case({"op": op, "shape": shape})
    text = as_on_a_gpu(kernel := builtin_kernel(case, device.backend)).model_dump_json()
    text, count = re.subn(r">= 2\*\*(29|31)", ">= 0", text)
    outcomes = run_cases(worker, device, [case], kernel=kernel.model_validate_json(text))
    assert count
    assert failures([case], outcomes) == []


def test_small_cases_share_a_few_programs(hip_shim):
    _, device = hip_shim
    gpu = device.model_copy(update={"kind": "gpu"})
    cases = [case for case in suites.expand("conformance", "argmax") if case.dtype == "f16"]
    planners = [Planner(builtin_kernel(x, "hip"), x, gpu) for x in cases if x.ties != "last"]
    plans = [planner.plan(planner.default()) for planner in planners]
    assert len({step.program for plan in plans for step in plan.steps}) <= 20


def run_sanitized(worker, device, paths):
    outcomes = run_paths(worker, device, paths, sanitize=True)
    if not (tool := SANITIZERS.get(device.runtime)) or not tool.is_installed():
        pytest.skip(f"the paths are right, but {device.runtime} has no sanitizer here")
    assert [outcome.not_sanitized for outcome in outcomes] == [None] * len(paths)
    assert [note for outcome in outcomes for note in outcome.notes if " ran it at " in note] == []


def test_every_path_is_right_and_clean_under_the_sanitizer(worker, device):
    run_sanitized(worker, device, PATHS)


def test_every_form_is_right_and_clean_under_the_sanitizer(worker, device):
    # Oclgrind simulates each instruction, and meets every path in the test above.
    run = run_paths if (device.backend, device.kind) == ("opencl", "cpu") else run_sanitized
    run(worker, device, FORM_PATHS)


def test_every_form_is_right_on_hip(hip_shim):
    run_paths(*hip_shim, FORM_PATHS)


@pytest.mark.parametrize("nan", ["skip", "propagate"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_last_of_equals_wins_among_nans_and_infinities(worker, device, axis, nan):
    """A row of nothing but skipped NaNs gives 0 all the same."""
    pairs = itertools.product([math.nan, -math.inf, 0.0, -0.0], repeat=2)
    rows = np.array(
        [[a] * 20 + [b] * 15 + [a] * 2 for a, b in pairs] + [[1.0] * 30 + [math.nan] * 7]
    )
    x = rows if axis else rows.T
    case = {"op": "argmax", "shape": x.shape, "axis": axis, "ties": "last", "nan": nan}
    cases = [case | {"inputs": {"x": x.tolist()}}]
    assert failures(cases, run_cases(worker, device, cases)) == []


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [("layernorm", {"gamma": "i8"}), ("splitgelu", {"y": "i32"}), ("argmax", {"x": "i32"})],
)
def test_written_kernels_decline_integer_values(worker, vulkan, op, dtypes):
    case = {"op": op, "shape": [3, 8], "dtypes": dtypes}
    (outcome,) = run_cases(worker, vulkan, [case | {"layout": "nc4hw4"} if op == OPS[0] else case])
    assert outcome.verdict == "unsupported"


@pytest.mark.gpu
def test_a_cluster_shares_a_row(worker):
    device = find_device(worker, "hip", "gpu")
    if "clusters" not in device.features:
        pytest.skip("the GPU has no clusters")
    run_sanitized(worker, device, CLUSTER_PATHS)


def test_the_cpu_variants_are_clean_under_oclgrind(worker, opencl):
    require("oclgrind")
    cases = [case for case, _ in PATHS + FORM_PATHS]
    outcomes = run_cases(worker, opencl, cases, sanitize=True)
    assert failures(cases, outcomes) == []
    assert [note for outcome in outcomes for note in outcome.notes] == []


@pytest.mark.parametrize("wave", [32, 64])
def test_hip_sources_assume_no_wave_size(wave):
    with shim_worker(wave) as (worker, device):
        assert device.limits.subgroup_size == wave
        run_paths(worker, device, PATHS)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_streaming_stores_on_the_cpu(worker, opencl, dtype):
    cases = [{"op": op, "shape": [1100, 4096], "dtype": dtype} for op in OPS[:2]]
    outcomes = run_cases(worker, opencl, cases)
    assert failures(cases, outcomes) == []
    assert all(outcome.config["STREAM"] for outcome in outcomes)


@pytest.mark.parametrize("streams", [4, 8])
def test_argmax_on_the_cpu_reads_rows_and_lines_that_its_streams_do_not_divide(
    worker, opencl, streams
):
    rows = 2 * opencl.limits.compute_units * 11 - 1
    forms = [{"shape": [rows, 37]}, {"shape": [2, 11, 37], "axis": 1}]
    kinds = [{"dtype": "f32"}, {"dtype": "f16", "mode": "min", "nan": "propagate"}]
    cases = [{"op": "argmax", "data": "mixed"} | form | kind for form in forms for kind in kinds]
    choice = Choice(variant="cpu", config={"STREAMS": streams, "SHARES": 2, "AHEAD": 32768})
    tunings = {builtin_kernel(parse_case(cases[0]), "opencl").hash: choice}
    outcomes = run_cases(worker, opencl, cases, tunings=tunings, sanitize=True)
    assert failures(cases, outcomes) == []
    assert [(outcome.config, outcome.notes) for outcome in outcomes] == [(choice.config, [])] * 4


@pytest.mark.parametrize("suite", ["models", "huge"])
def test_a_gpu_has_a_candidate_for_every_large_case(hip_shim, suite):
    _, device = hip_shim
    roomy = device.model_copy(
        update={"limits": device.limits.model_copy(update={"max_buffer": 1 << 40})}
    )
    for case in suites.expand(suite):
        planner = Planner(builtin_kernel(case, "hip"), case, roomy)
        assert planner.plan(planner.default()).steps


@pytest.mark.parametrize("op", OPS)
def test_the_smallest_devices_take_every_width(vulkan, op):
    """Vulkan promises only 128 threads a group."""
    limits = vulkan.limits.model_copy(update={"max_local_size": 128})
    small = vulkan.model_copy(update={"limits": limits})
    for rows in (1, 100, 2000):
        for cols in (2, 1000, 4098, 16000):
            case = parse_case({"op": op, "shape": [rows, cols]})
            planner = Planner(builtin_kernel(case, "vulkan"), case, small)
            assert all(step.grid.local[0] <= 128 for step in planner.plan(planner.default()).steps)
