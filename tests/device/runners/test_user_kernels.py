"""What a back end says about a user's kernel that does not compile, fit or keep to its memory."""

from contextlib import closing
from dataclasses import replace

import pytest

from opgauge.kernel.manifest import Manifest
from opgauge.runners.session.sanitizers import SANITIZERS
from opgauge.runners.worker import Worker
from tests.device.runners.increment import BODY_LINE, CASE, RIGHT, increment, sized
from tests.support.devices import find_device, run_cases
from tests.support.system import require

PLACE = f"increment.c:{BODY_LINE}"


@pytest.fixture(params=["opencl", "vulkan", "hip_shim", pytest.param("gpu", marks=pytest.mark.gpu)])
def each_language(request, worker):
    if request.param == "hip_shim":
        return request.getfixturevalue("hip_shim")
    if request.param == "gpu":
        return worker, find_device(worker, "hip", "gpu")
    return worker, request.getfixturevalue(request.param)


def outcome_of(worker, device, *arguments, sanitize=False, **changes):
    kernel = increment(device.backend, *arguments, **changes)
    (outcome,) = run_cases(worker, device, [CASE], kernel=kernel, sanitize=sanitize, shrink=False)
    return outcome


def kinds(outcome):
    return {problem.kind for problem in outcome.problems}


def test_a_compile_error_has_its_line(each_language):
    outcome = outcome_of(*each_language, "y[i] = misspelt;")
    assert outcome.verdict == "compile_error"
    assert "misspelt" in outcome.reason
    assert outcome.reason.count("/") == 0
    assert PLACE in outcome.reason.replace("(", ":")


def test_flags_and_defines_reach_the_compiler(each_language):
    body = "if (i < n) y[i] = x[i] + ONE + ZERO;\n#ifdef OFF\n#error\n#endif"
    outcome = outcome_of(*each_language, body, flags=["-DONE=1"], defines={"ZERO": 0, "OFF": False})
    assert (outcome.verdict, outcome.kernel.builtin) == ("pass", False)


def test_the_cpu_driver_passes_the_widest_vectors_to_its_library(worker, opencl):
    body = (
        "if (i < n / 16) vstore16(fma(vload16(i, x), (float16)1, (float16)1), i, y);"
        "if (i >= n / 16 * 16 && i < n) y[i] = x[i] + 1;"
    )
    assert outcome_of(worker, opencl, body).verdict == "pass"


@pytest.mark.parametrize(
    "args",
    [
        ["x", "y"],
        ["x", "i32(1)"],
        ["x", "y", "f32(1000)"],
        ["x", "y", "x"],
        ["x", "y", "i32(1000)", "i32(1)"],
    ],
    ids="-".join,
)
def test_arguments_that_do_not_fit_are_refused(each_language, args):
    outcome = outcome_of(*each_language, launch={"args": args})
    assert outcome.verdict == "compile_error"
    assert any(word in outcome.reason for word in ("argument", "binding", "push constant"))


def test_a_missing_entry_is_named(each_language):
    outcome = outcome_of(*each_language, launch={"entry": "absent"})
    assert outcome.verdict == "compile_error"
    assert "absent" in outcome.reason


def test_a_group_past_the_device_is_unsupported(worker, device):
    outcome = outcome_of(worker, device, launch={"local": [1 << 20]})
    assert (outcome.verdict, "work group" in outcome.reason) == ("unsupported", True)


def test_a_case_that_no_variant_takes_is_unsupported(worker, opencl):
    outcome = outcome_of(worker, opencl, when="dtype == 'f16'")
    assert (outcome.verdict, "dtype == 'f16'" in outcome.reason) == ("unsupported", True)


@pytest.mark.parametrize(("spare", "expected"), [(0, set()), (-4, {"out_of_bounds"})])
def test_launches_run_in_order_through_guarded_scratch(worker, device, spare, expected):
    fields = increment(device.backend).model_dump()
    (variant,) = fields["variant"]
    (launch,) = variant["launch"]
    variant["scratch"] = {"first": f"4 * shape[0] + {spare}", "second": "4 * shape[0]"}
    pairs = [("x", "first"), ("first", "second"), ("second", "y")]
    variant["launch"] = [launch | {"args": [*pair, "i32(shape[0])"]} for pair in pairs]
    case = CASE | {"reference": {"y": "x + 1 + 1 + 1"}}
    (outcome,) = run_cases(worker, device, [case], kernel=Manifest.model_validate(fields))
    assert kinds(outcome) == expected
    assert [problem.tensor for problem in outcome.problems] == ["first"] * len(expected)


def test_a_write_past_the_end_is_seen(worker, device):
    outcome = outcome_of(worker, device, f"{RIGHT} if (i == n) y[i] = 0;")
    assert kinds(outcome) == {"out_of_bounds"}


def test_a_grid_folds_at_the_device_limit(worker, vulkan):
    count = vulkan.limits.max_groups[0] + 10
    body = f"i += int(gl_WorkGroupID.y * gl_NumWorkGroups.x); {RIGHT}"
    outcomes = [
        run_cases(worker, vulkan, [sized(count)], kernel=increment("vulkan", body, launch))[0]
        for launch in ({"local": [1]}, {"local": [1], "fold": True})
    ]
    assert [outcome.verdict for outcome in outcomes] == ["fail", "pass"]
    assert kinds(outcomes[0]) == {"grid_limit"}
    assert f"{count:,} work groups" in outcomes[0].reason


FIXED_AT_64 = Manifest.model_validate_json(
    increment("vulkan", launch={"local": [1]})
    .model_dump_json()
    .replace("local_size_x_id = 0", "local_size_x = 64")
)


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (increment("vulkan", launch={"local": ["L"]}, tune={"L": [1, 64]}), "pass"),
        (FIXED_AT_64, "pass"),
        (
            increment(
                "vulkan", launch={"local": [1], "args": ["x", "big"]}, scratch={"big": 1 << 60}
            ),
            "unsupported",
        ),
        (increment("vulkan", launch={"global": [1 << 30], "local": [4096]}), "unsupported"),
    ],
    ids=["another candidate fits", "its own local size fits", "no memory", "no such group"],
)
def test_the_grid_limit_blames_no_other_kernel(worker, vulkan, kernel, verdict):
    (outcome,) = run_cases(worker, vulkan, [sized(vulkan.limits.max_groups[0] + 10)], kernel=kernel)
    assert outcome.verdict == verdict


def test_a_missing_sanitizer_is_told_from_one_that_ran(worker, opencl, monkeypatch):
    require("oclgrind")
    assert outcome_of(worker, opencl, sanitize=True).not_sanitized is None
    absent = replace(SANITIZERS["opencl"], is_installed=lambda: False)
    monkeypatch.setitem(SANITIZERS, "opencl", absent)
    with closing(Worker(backends=["opencl"])) as without:
        gap = outcome_of(without, opencl, sanitize=True).not_sanitized
    assert (gap.tool_missing, gap.reason) == (True, "Oclgrind is missing; apt-get install oclgrind")


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize(
    ("one", "cause"),
    [
        ("sub_group_reduce_max(1.0f)", "the function sub_group_reduce_max"),
        ("(half)(n > 0) * (half)(n > 1)", "half arithmetic"),
    ],
)
def test_what_oclgrind_lacks_is_named_and_blames_nobody(intel, one, cause, required):
    require("oclgrind")
    prelude = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
    kernel = increment(body=f"float one = {one}; if (i < n) y[i] = x[i] + one;", prelude=prelude)
    case = CASE | {"sanitize": True}
    (outcome,) = run_cases(*intel, [case], kernel=kernel, shrink=False, sanitize=required)
    assert (outcome.verdict, outcome.sanitizer) == ("pass", None)
    assert outcome.not_sanitized.reason.endswith(f"what the kernel uses: {cause}")


@pytest.fixture(params=["opencl", pytest.param("hip", marks=pytest.mark.gpu)])
def sanitized(request, worker):
    if request.param == "opencl":
        require("oclgrind")
        return request.getfixturevalue("opencl")
    require("compute-sanitizer")
    return find_device(worker, "hip", "gpu")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("if (i < n) y[i] = x[i + 1] == 12345 ? 0 : x[i] + 1;", "out_of_bounds"),
        ("tile[own] = i; if (i < n) y[i] = tile[63 - own] == 0.5f ? 0 : x[i] + 1;", "race"),
    ],
    ids=["stray read", "race"],
)
def test_the_sanitizer_gives_the_line_of_a_fault_with_no_effect(worker, sanitized, body, kind):
    outcome = outcome_of(worker, sanitized, body, sanitize=True)
    assert outcome.verdict == "fail"
    assert (kind, PLACE) in [(problem.kind, problem.location) for problem in outcome.problems]


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize(
    ("place", "problems"), [("63 - own", set()), ("64 - own", {"out_of_bounds"}), ("9", {"race"})]
)
def test_a_matrix_that_is_walked_flat_is_sanitized(worker, opencl, place, problems, required):
    require("oclgrind")
    body = f"""__local float m[8][8], other[8][8];
        for (int j = 0; j < 60; j++) ((volatile __local float*)other)[63 - own] = j;
        ((volatile __local float*)m)[{place}] = own; {RIGHT}"""
    case, kernel = CASE | {"sanitize": True}, increment(body=body)
    (outcome,) = run_cases(worker, opencl, [case], kernel=kernel, shrink=False, sanitize=required)
    assert (outcome.sanitizer, outcome.not_sanitized) == ("Oclgrind", None)
    assert kinds(outcome) - ({"sanitizer"} if problems else set()) == problems


def test_the_validation_layer_sees_a_stray_read(worker, vulkan):
    body = "if (i < n) y[i] = x[i + 1] == 12345 ? 0 : x[i] + 1;"
    outcome = outcome_of(worker, vulkan, body, sanitize=True)
    assert kinds(outcome) == {"out_of_bounds"}
    assert "the buffer of 4000 bytes is `x` or `y`" in outcome.notes
    assert outcome_of(worker, vulkan, body, sanitize=True, robust=True).verdict == "pass"


@pytest.mark.gpu
def test_dynamic_shared_memory_may_fill_what_a_kernel_leaves(worker):
    gpu = find_device(worker, "hip", "gpu")
    body = f"tile[own] = 1; __syncthreads(); {RIGHT.replace('+ 1', '+ tile[own]')}"
    room = gpu.limits.local_memory - 1024
    for nbytes, verdict in ((48 << 10, "pass"), (room, "pass"), (room + 16, "unsupported")):
        args = ["x", "y", "i32(shape[0])", f"local_memory({nbytes})"]
        (found,) = run_cases(worker, gpu, [CASE], kernel=increment("hip", body, {"args": args}))
        assert found.verdict == verdict, found.reason


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cluster", "groups", "verdict"), [(16, 32, "pass"), (32, 32, "unsupported"), (8, 20, "crash")]
)
def test_a_cluster_that_is_too_large_is_told_from_one_that_misfits(
    worker, cluster, groups, verdict
):
    gpu = find_device(worker, "hip", "gpu")
    if "clusters" not in gpu.features:
        pytest.skip("the GPU has no clusters")
    prelude = f"__cluster_dims__({cluster}, 1, 1) "
    found = outcome_of(worker, gpu, launch={"global": [64 * groups]}, prelude=prelude)
    assert found.verdict == verdict, found.reason
