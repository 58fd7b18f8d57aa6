"""A lab's week, with real kernels on a real device: each day's exit status, and its reason."""

import re
import shutil
from pathlib import Path

import pytest
from junitparser import JUnitXml

from opgauge.service.settings import Settings
from tests.support.commands import opgauge
from tests.support.services import listening, service_with

EXAMPLE = Path(__file__).parents[3] / "examples/opencl"
JOB = """\
kernel = "kernel/row_norm.toml"
bench = true
cache = "hot"
cases = [{ op = "layernorm", shape = [8, 64] }, { op = "layernorm", shape = [8, 37] }]
"""
STORE = "y[c] = value;"
REWRITE = ("rsqrt(", "1.0f / sqrt(")
BUG = (STORE, f"if (c < cols / 4 * 4) {STORE}")
SLOWDOWN = (STORE, f"for (volatile int i = 0; i < 20000; i++) {{}}\n{STORE}")
# The test shares its machine with anything, so noise and slowdown are set very far apart.
THRESHOLD = ("--threshold", "900")


class Updatable:
    """The real worker with one device, whose driver has the version that the test gives it."""

    def __init__(self, worker, device):
        self._worker = worker
        self.device = device

    def devices(self):
        return [self.device]

    def __getattr__(self, name):
        return getattr(self._worker, name)


@pytest.fixture
def lab(worker, opencl):
    return Updatable(worker, opencl)


def push(lab, branch, *edits, flags=()):
    """The service is started for each push, since it learns of a driver when it starts."""
    shutil.copytree(EXAMPLE, "kernel", dirs_exist_ok=True)
    source = Path("kernel/row_norm.cl")
    for old, new in edits:
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
    Path("job.toml").write_text(JOB)
    gate = ("--baseline", "branch=main", "--require", "backend=opencl", *THRESHOLD, *flags)
    reports = ("--junit", "junit.xml", "--markdown", "summary.md")
    with service_with(Settings(), lab) as service, listening(service) as url:
        ran = opgauge("run", "job.toml", "--server", url, *gate, *reports, GITHUB_REF_NAME=branch)
    junit = JUnitXml.fromfile("junit.xml")
    assert (junit.failures + junit.errors > 0) == (ran.status != 0), ran.out + ran.err
    return ran.status, Path("summary.md").read_text()


def test_a_week(lab):
    status, why = push(lab, "main")
    assert status == 0, why
    assert "nothing was compared" in why

    status, why = push(lab, "rewrite", REWRITE)
    assert status == 0, why
    assert "PASSED: 2 passed" in why
    assert "nothing was compared" not in why

    status, why = push(lab, "bug", BUG, flags=("--write-known-failures", "known.toml"))
    assert status == 1, why
    assert "FAILED: 1 failed, 1 passed" in why
    assert "unwritten: layernorm on" in why
    assert "layernorm 8x37 f32" in why
    assert "opgauge run --job" in why

    status, why = push(lab, "slow", SLOWDOWN)
    assert status == 1, why
    assert "FAILED: 2 slower" in why
    assert re.search(r"layernorm 8x37 f32 .* slower \| \+[\d.]+% .* in the baseline", why)
    assert "timed in turns" in why

    known = ("--known-failures", "known.toml")
    status, why = push(lab, "main", BUG, flags=known)
    assert status == 0, why
    assert "1 failing as known" in why

    old = lab.device.driver
    lab.device = lab.device.model_copy(update={"driver": f"{old} patch 2"})
    status, why = push(lab, "main", flags=known)
    assert status == 0, why
    assert "patch 2." in why
    assert "The driver of" in why
    assert "1 passed unexpectedly" in why
    assert "1 fixed" in why
