"""Half arithmetic and subgroups, on the driver that the extra `intel` brings."""

import re

import pytest

from opgauge.runners.backends import intel_cpu
from tests.device.runners.increment import CASE, increment
from tests.support.commands import opgauge
from tests.support.devices import run_cases

HALF = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
# From 2,048 on, halves are two apart, so only real half arithmetic loses the 0.5.
IN_HALVES = "half big = n + 1048; big += 0.5h; if (i < n) y[i] = x[i] + (float)(big - 2047.0h);"
IN_SUBGROUPS = (
    "float one = sub_group_reduce_max(own >= 0 ? 1.0f : 0); if (i < n) y[i] = x[i] + one;"
)
KERNELS = {
    "half arithmetic": increment(body=IN_HALVES, prelude=HALF),
    "subgroups": increment(body=IN_SUBGROUPS),
}


@pytest.mark.parametrize("ability", KERNELS)
def test_it_runs_what_pocl_cannot(intel, ability):
    (outcome,) = run_cases(*intel, [CASE], kernel=KERNELS[ability])
    assert outcome.verdict == "pass", outcome.reason


@pytest.mark.parametrize("ability", KERNELS)
def test_pocls_compile_error_points_to_it(worker, opencl, ability):
    (outcome,) = run_cases(worker, opencl, [CASE], kernel=KERNELS[ability])
    assert outcome.verdict == "compile_error"
    assert f"lacks {ability}; the extra `intel`" in outcome.reason


def test_a_half_function_builds_under_fast_math(intel):
    body = "if (i < n) y[i] = x[i] + (float)exp((half)(n - 1000));"
    kernel = increment(body=body, prelude=HALF, flags=["-cl-fast-relaxed-math"])
    (outcome,) = run_cases(*intel, [CASE], kernel=kernel)
    assert outcome.verdict == "pass", outcome.reason


def test_another_error_does_not(opencl):
    log = "error: k.cl:3:1: use of undeclared identifier 'second_half'"
    assert intel_cpu.with_advice(log, opencl) == log


def test_it_joins_the_hosts_other_devices_and_ends_the_doctors_advice(intel, opencl):
    worker, device = intel
    ids = [each.id for each in worker.devices()]
    assert ids.index(opencl.id) < ids.index(device.id)
    assert "extra `intel`" in intel_cpu.advice([opencl])
    assert intel_cpu.advice([opencl, device]) is None


def test_the_doctor_tries_each_device(opencl, tmp_path):
    # A compiler that is there, and does not work.
    for name in ("glslangValidator", "spirv-val"):
        (tmp_path / name).write_text("#!/bin/sh\necho error: out of order; exit 1")
        (tmp_path / name).chmod(0o755)
    ran = opgauge("doctor", PATH=f"{tmp_path}:/usr/bin:/bin")
    assert "opencl: ready" in ran.out
    assert "vulkan: not working" in ran.out
    assert re.search("cannot run a kernel: .*out of order", ran.out)
