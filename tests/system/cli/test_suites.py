"""Faults that only a suite which follows its kernel finds, with default settings, on PoCL."""

import shutil
from pathlib import Path

import pytest

from tests.support.commands import opgauge
from tests.support.system import require

SOURCE = """
__kernel void norm(__global const float *x, __global float *y, int cols, float eps) {
    __local float partial[8];
    int t = get_local_id(0), row = get_group_id(0);
    float squares = 0, total = 0;
    for (int c = t; c < cols; c += 8) squares += x[row * cols + c] * x[row * cols + c];
    partial[t] = squares;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 1; t == 0 && i < 8; i++) partial[0] += partial[i];
    barrier(CLK_LOCAL_MEM_FENCE); // the total
    total = partial[0];
    for (int c = t; c < cols; c += 8) {
        float value = x[row * cols + c];
        y[row * cols + c] = value * rsqrt(total / cols + eps);
    }
}
"""
MANIFEST = """
name = "norm"
op = "layernorm"
backend = "opencl"
[[variant]]
source = "norm.cl"
when = "dtype == 'f32' and layout == 'plain' and rms and not (affine or residual) and {when}"
[[variant.launch]]
entry = "norm"
args = ["x", "y", "i32(cols)", "f32(eps)"]
groups = ["rows"]
local = [8]
"""
SMALL = "rows < 9 and cols in (24, 40)"


def run(when, *flags, old="", new=""):
    assert old in SOURCE
    Path("norm.cl").write_text(SOURCE.replace(old, new))
    Path("norm.toml").write_text(MANIFEST.format(when=when))
    return opgauge(
        "run", "--kernel", "norm.toml", "--dtype", "f32", "--kind", "cpu", "--json", *flags
    )


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        # PoCL runs the first thread first, and what is read beyond the end is never used.
        ("race", "barrier(CLK_LOCAL_MEM_FENCE); // the total", ""),
        ("out_of_bounds", "float value =", "volatile float next = x[row * cols + c + 8], value ="),
    ],
)
def test_what_passes_by_luck_fails_under_the_sanitizer(kind, old, new):
    require("oclgrind")
    ran = run(SMALL, "--suite", "conformance", old=old, new=new)
    failed = [result for result in ran.json["results"] if result["verdict"] != "pass"]
    assert ran.status == 1
    assert {(each["sanitizer"], each["problems"][0]["kind"]) for each in failed} == {
        ("Oclgrind", kind)
    }


def test_a_missing_sanitizer_is_reported_and_fails_nothing(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "oclgrind" else which(name))
    ran = run(
        SMALL, "--suite", "conformance", "--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv"
    )
    assert (ran.status, ran.json["coverage"][0]["sanitized"]) == (0, 0)
    for report in (ran.out, *(Path(f"r.{kind}").read_text() for kind in ("xml", "md", "csv"))):
        assert "Oclgrind is missing" in report


def test_exploring_finds_a_fault_and_shrinks_inside_the_domain():
    wrong = {"old": "total / cols", "new": "total / (cols % 360 == 0 ? 1 : cols)"}
    ran = run("cols % 120 == 0 and cols < 1200 and rows < 9", "--explore", 0.5, **wrong)
    shrunk = [result["shrunk"]["shape"] for result in ran.json["results"] if result["shrunk"]]
    assert (ran.status, ran.json["explored"]) == (1, ran.json["total"])
    assert shrunk[0] == [1, 360]


@pytest.mark.parametrize(("offset", "is_told"), [(1, False), (1e9, True)])
def test_a_summary_tells_when_its_passes_say_little(offset, is_told):
    Path("loose.op.toml").write_text(
        f'name = "loose"\naxes = ["cols"]\ntensors = {{ x = {{}} }}\n'
        f'reference = {{ y = "(x + {offset}) - {offset}" }}\n'
    )
    flags = ("--shape", "64", "--set", f"seed={list(range(41))}", "--backend", "opencl")
    ran = opgauge("run", "--op", "loose.op.toml", "--kind", "cpu", *flags)
    assert ran.status == 0
    assert "most bound used" in ran.out
    assert ("says little" in ran.out) == is_told
