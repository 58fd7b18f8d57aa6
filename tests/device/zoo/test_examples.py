"""The worked examples, and a user's way from a failure to its small case."""

import shlex
import shutil
from pathlib import Path

from opgauge.files import load_manifest
from tests.support.commands import opgauge
from tests.zoo.hunt import SMALL, blame, conformance, size

EXAMPLES = Path(__file__).parents[3] / "examples"
MANIFESTS = {
    "opencl": EXAMPLES / "opencl/row_norm.toml",
    "vulkan": EXAMPLES / "vulkan/geglu.toml",
    "hip": EXAMPLES / "hip/split_argmax.toml",
}


def assert_passes(worker, device):
    kernel = load_manifest(MANIFESTS[device.backend])
    cases = [case for case in conformance(kernel.op) if size(case) <= SMALL]
    outcomes, lines = blame(worker, device, kernel, cases)
    assert lines == []
    assert len(outcomes) > 20


def test_the_example_passes_conformance(worker, device):
    assert_passes(worker, device)


def test_the_hip_example_passes_on_the_host(hip_shim):
    assert_passes(*hip_shim)


def test_the_example_in_passes_passes_conformance(worker, vulkan):
    kernel = load_manifest(EXAMPLES / "vulkan/passes/rms_norm.toml")
    outcomes, lines = blame(worker, vulkan, kernel, conformance(kernel.op))
    assert (lines, len(outcomes) > 5) == ([], True)


def test_a_failure_is_shrunk_once_and_its_command_reproduces_it(opencl, tmp_path):
    shutil.copytree(EXAMPLES / "opencl", tmp_path, dirs_exist_ok=True)
    source = tmp_path / "row_norm.cl"
    tail = "c < cols; c += LOCAL_SIZE) {"
    source.write_text(source.read_text().replace(tail, tail.replace("cols", "max(cols & ~3, 4)")))
    shapes = [word for shape in ("9x1024", "9x1027", "50x77") for word in ("--shape", shape)]
    fields = ("--set", "eps=1e-6", "--set", "tolerance.atol=0.001")
    ran = opgauge("run", "--kernel", tmp_path / "row_norm.toml", *shapes, *fields, "--json")

    right, first, second = ran.json["results"]
    assert (ran.status, right["verdict"], first["fault"]) == (1, "pass", second["fault"])
    assert first["problems"][0]["pattern"] == "only the last 3 columns"
    assert (first["shrunk"]["shape"], second["shrunk"]) == ([1, 7], None)
    for result, case in ((first, first["shrunk"]), (second, second["case"])):
        (again,) = opgauge(*shlex.split(result["reproduce"])[1:], "--json").json["results"]
        assert (again["case"], again["fault"]) == (case, result["fault"])
