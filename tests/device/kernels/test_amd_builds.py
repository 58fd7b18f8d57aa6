"""HIP sources, compiled for AMD's GPUs by hipRTC from the very text that the back end gives it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from opgauge.files import load_job, load_manifest
from opgauge.kernel.plan import Program
from opgauge.kernel.planner import Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.runners.backends import hip_source
from opgauge.runners.executor import cache
from opgauge.suite import suites
from tests.device.kernels.paths import PATHS, plan_of
from tests.support import hiprtc
from tests.support.drivers import CONDA, require_file

EXAMPLES = Path(__file__).parents[3] / "examples"
CHIPS = {"gfx90a": 64, "gfx1030": 32}
FUSED = {"tensors": {"x": {}}, "reference": {"y": "softmax(tanh(x)) * 2"}}
AS_FOR_HIPCC = """
#include <cfloat>
#include <cstdint>
#include <stdint.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
__global__ void kernel(__half* y, uint8_t a, std::uint32_t b, int64_t c) {
    y[hipBlockIdx_x * hipBlockDim_x + hipThreadIdx_x] = a ? -INFINITY : b ? FLT_MAX : c ? NAN : 0;
}"""


def complaints(chip, programs):
    """`programs` has pairs of a folder and a program."""
    library = require_file(CONDA, "lib/libhiprtc.so", "scripts/conda-packages")
    units = [
        (
            hip_source.text(folder, program),
            [*hip_source.options(folder, program, []), f"--offload-arch={chip}"],
            program.entry,
        )
        for folder, program in programs
    ]
    command = [sys.executable, "-P", hiprtc.__file__, library]
    done = subprocess.run(command, input=json.dumps(units), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(filter(None, json.loads(done.stdout)))


def default_plan(manifest, case, device):
    planner = Planner(manifest, case, device)
    return manifest, planner.plan(planner.default())


@pytest.mark.parametrize("chip", CHIPS)
def test_the_built_ins_compile(hip_shim, tmp_path, chip):
    """Each source in one form, and on the two chips in different ones."""
    _, device = hip_shim
    limits = device.limits.model_copy(update={"subgroup_size": CHIPS[chip]})
    device = device.model_copy(update={"limits": limits})
    cases = [*suites.expand("smoke"), parse_case({"op": "extra-fuse", "shape": [9, 70], **FUSED})]
    cases += load_job(EXAMPLES / "extra-fuse/dequantise.toml").cases
    plans = [default_plan(builtin_kernel(case, "hip"), case, device) for case in cases]
    plans += [plan_of(case, choice, device) for case, choice in PATHS]
    example = load_manifest(EXAMPLES / "hip/split_argmax.toml")
    plans.append(default_plan(example, parse_case({"op": "argmax", "shape": [2, 9000]}), device))
    programs = {}
    for manifest, plan in plans[:: 1 if CHIPS[chip] == 64 else -1]:
        folder = tmp_path / manifest.hash
        cache.write_sources(folder, lambda manifest=manifest: source_tree(manifest))
        programs |= {
            (manifest.op, manifest.name, s.program.source): (folder, s.program) for s in plan.steps
        }
    assert len(programs) > 10
    assert complaints(chip, programs.values()) == []


def test_a_source_written_for_hipcc_compiles(tmp_path):
    (tmp_path / "right.hip").write_text(AS_FOR_HIPCC)
    (tmp_path / "wrong.hip").write_text(AS_FOR_HIPCC.replace("FLT_MAX", "FLT_MOST"))
    programs = [(tmp_path, Program(name, "kernel")) for name in ("right.hip", "wrong.hip")]
    (complaint,) = complaints("gfx90a", programs)
    assert "wrong.hip:8" in complaint
