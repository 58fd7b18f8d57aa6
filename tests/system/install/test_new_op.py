"""A built-in op is an op file, and a folder of kernels unless one can be generated."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opgauge

L1_NORM = """
name = "l1-norm"
axes = ["rows", "cols"]
tensors = { x = {} }
reference = { y = "x / (1 + sum(abs(x), 1, True))" }
"""

MANIFEST = """
name = "l1-norm"
op = "l1-norm"

[[variant]]
name = "plain"
source = "rows.c"
defines = { TYPE = "dtype", LOCAL_SIZE = 16 }

[[variant.launch]]
entry = "l1_norm"
args = ["x", "y", "u32(rows)", "u32(cols)"]
global = ["rows"]
local = [16]
"""

SOURCE = """
#include "../prelude/portable.h"

KERNEL(l1_norm, INPUT(0, x, TYPE) OUTPUT(1, y, TYPE), VALUE(uint, rows) AND VALUE(uint, cols)) {
    Index row = GROUP_ID * LOCAL_SIZE + LOCAL_ID, first = row * cols;
    if (row >= rows) return;
    float total = 1.0f;
    for (Index at = first; at < first + cols; at++) total += fabs(GET(TYPE, x, at));
    for (Index at = first; at < first + cols; at++) PUT(TYPE, y, at, GET(TYPE, x, at) / total);
}
"""

SWIGLU = """
name = "swiglu"
axes = ["rows", "width"]
require = [{ that = "width % 2 == 0" }]
tensors = { x = {} }
reference = { y = "silu(x[:, :width // 2]) * x[:, width // 2:]" }
"""

ADDED = {
    "ops/builtin/l1-norm.toml": L1_NORM,
    "kernels/l1-norm/manifest.toml": MANIFEST,
    "kernels/l1-norm/rows.c": SOURCE,
    "ops/builtin/swiglu.toml": SWIGLU,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, opencl):
    """The results of `opgauge run`, from a copy of the package that has the added files."""
    folder = tmp_path_factory.mktemp("package")
    package = shutil.copytree(Path(opgauge.__file__).parent, folder / "opgauge")
    for name, text in ADDED.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": str(folder), "OPGAUGE_DATA_DIR": str(folder / "data")}

    def results(*flags):
        command = [sys.executable, "-m", "opgauge.cli", "run", "--device-id", opencl.id, "--json"]
        done = subprocess.run(
            [*command, *flags], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, re.findall(r'"reason": ".*', done.stdout) or done.stderr
        return json.loads(done.stdout)["results"]

    return results


@pytest.mark.parametrize(("op", "kernel"), [("l1-norm", "l1-norm"), ("swiglu", "generated")])
def test_a_new_op_has_a_smoke_suite_and_its_kernel(run, op, kernel):
    results = run("--op", op, "--suite", "smoke")
    assert {result["case"].get("dtype", "f32") for result in results} == {"f32", "f16", "bf16"}
    found = {(x["verdict"], x["kernel"]["name"], x["kernel"]["builtin"]) for x in results}
    assert found == {("pass", kernel, True)}


def test_a_new_op_is_timed(run):
    (result,) = run("--op", "l1-norm", "--shape", "64x256", "--bench")
    assert (result["verdict"], result["variant"]) == ("pass", "plain")
    assert result["timing"]["median_us"] > 0
