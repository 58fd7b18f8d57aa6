"""The new-job form."""

from pathlib import Path

import pytest

from opgauge.files import load_manifest
from opgauge.service.store import specs
from opgauge.suite import suites
from tests.system.dashboard.lab import HOSTILE, parse

EXAMPLE = Path(__file__).parents[3] / "examples" / "opencl"
MANIFEST = (EXAMPLE / "row_norm.toml").read_text()
KERNEL = {
    "suite": "smoke",
    "manifest": MANIFEST,
    "source": (EXAMPLE / "row_norm.cl").read_text(),
    "header_name": "group_sum.h",
    "header_text": (EXAMPLE / "group_sum.h").read_text(),
}
SHAPE = {"op": "layernorm", "shapes": "8x64"}


def submitted(lab, **fields):
    lab.announce()
    answer = lab.post("/jobs/new", **fields)
    assert answer.status_code == 303, parse(answer.text).all("p", "error")
    return specs.get(lab.db, answer.headers["location"].removeprefix("/jobs/"))


def test_each_field_reaches_the_job(shared_lab):
    spec = submitted(
        shared_lab,
        op="layernorm",
        dtype="f16",
        shapes="8x64\r\n\r\n [2, 3, 5] ",
        fields="rms = true\r\ntolerance.atol=1e-3",
        backend="opencl",
        device="gpu0",
        bench="on",
        tune="fast",
        labels="commit=007\r\nnote=a=b",
    )
    shared = {"op": "layernorm", "dtype": "f16", "rms": True, "tolerance": {"atol": 1e-3}}
    assert [case.brief() for case in spec.cases] == [
        shared | {"shape": shape} for shape in ([8, 64], [2, 3, 5])
    ]
    assert (spec.devices.id, spec.bench, spec.sanitize, spec.tune) == ("gpu0", True, False, "fast")
    assert spec.labels == {"commit": "007", "note": "a=b"}


def test_an_op_narrows_a_suite_and_a_fused_case_fits_the_fields(shared_lab):
    assert submitted(shared_lab, suite="smoke").suite == "smoke"
    narrowed = submitted(shared_lab, suite="smoke", op="argmax")
    assert narrowed.suite_cases() == suites.expand("smoke", "argmax")
    halves = submitted(shared_lab, suite="smoke", dtype="f16").suite_cases()
    assert {case.dtype for case in halves} == {"f16"}
    fields = "tensors.x={}\nreference.y=x * 0.5 + 3"
    (fused,) = submitted(shared_lab, op="extra-fuse", shapes="100", fields=fields).cases
    assert fused.brief()["reference"] == {"y": "x * 0.5 + 3"}


def test_a_pasted_kernel_is_the_one_in_the_files(shared_lab):
    as_sent = {name: text.replace("\n", "\r\n") for name, text in KERNEL.items()}
    spec = submitted(shared_lab, **as_sent, shapes="4x8")
    assert spec.kernel.hash == load_manifest(EXAMPLE / "row_norm.toml").hash
    assert [case.op for case in spec.cases] == ["layernorm"]


def test_a_second_click_makes_no_second_job(shared_lab):
    shared_lab.announce()
    first, again, changed = (
        shared_lab.post("/jobs/new", visit="1", op="argmax", shapes=shapes).headers["location"]
        for shapes in ("4", "4", "5")
    )
    assert first == again != changed


def manifest_with(old, new):
    assert old in MANIFEST
    return KERNEL | {"manifest": MANIFEST.replace(old, new)}


@pytest.mark.parametrize(
    ("fields", "place", "words"),
    [
        ({}, "shapes", "give a shape, or pick a suite"),
        ({"shapes": "8x64"}, "op", "a shape needs an op"),
        ({"suite": "nope"}, "suite", "smoke"),
        ({"suite": "smoke", "fields": "rms=true"}, "fields", "give a shape too"),
        (SHAPE | {"op": "layernrom"}, "op", "did you mean layernorm?"),
        (SHAPE | {"dtype": "f64"}, "dtype", "f64"),
        (SHAPE | {"shapes": f"\n8x64\n{HOSTILE}"}, "shapes", "is not a shape"),
        (SHAPE | {"shapes": "8x0"}, "shapes", "greater than or equal to 1"),
        (SHAPE | {"op": "splitgelu", "shapes": "8x63"}, "shapes", "even"),
        (SHAPE | {"fields": "rsm=true"}, "fields", "rsm: no such field; did you mean rms?"),
        (SHAPE | {"fields": "rms"}, "fields", "NAME=VALUE"),
        (SHAPE | {"fields": "a." * 5_000 + "b=1"}, "fields", "nested deeper"),
        (SHAPE | {"labels": "main"}, "labels", "NAME=VALUE"),
        (SHAPE | {"labels": "a b=c"}, "labels", "a b"),
        (SHAPE | {"tune": "hard"}, "tune", "fast"),
        (SHAPE | {"backend": "hip"}, "device", "no device matches"),
        (SHAPE | {"source": "kernel void k() {}"}, "manifest", "needs a manifest"),
        (KERNEL | {"source": ""}, "source", "names row_norm.cl"),
        (KERNEL | {"header_name": ""}, "headers", "needs a name"),
        (KERNEL | {"header_name": "../a.h"}, "headers", "relative path"),
        (KERNEL | {"backend": "vulkan"}, "manifest", "the kernel is opencl"),
        (KERNEL | {"manifest": "{,}"}, "manifest", "line 1, column 2"),
        (manifest_with('= "row-norm"', "= row-norm"), "manifest", "line 2"),
        (manifest_with("entry =", "entyr ="), "manifest", "did you mean entry?"),
        (manifest_with("i32(cols)", "i32(colz)"), "manifest", "colz"),
        (manifest_with('"layernorm"', '"lyernorm"') | {"shapes": "8"}, "manifest", "lyernorm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_stands_beside_its_field_and_nothing_typed_is_lost(
    shared_lab, fields, place, words
):
    shared_lab.announce()
    answer = shared_lab.post("/jobs/new", **fields)
    assert answer.status_code == (409 if place == "device" else 422)
    page = parse(answer.text)
    assert words in page.one(id=f"{place}-note").one("p", "error").text
    assert len(page.all("p", "error")) == 1
    assert not page.all(None, "pwn")
    for area in page.all("textarea"):
        assert area.raw_text == "\n" + fields.get(area.attributes["name"], "")


def test_several_errors_show_at_once(shared_lab):
    answer = shared_lab.post("/jobs/new", op="argmax", shapes="big", labels="x", manifest="=")
    invalid = parse(answer.text).all(**{"aria-invalid": "true"})
    assert {field.attributes["name"] for field in invalid} == {"shapes", "labels", "manifest"}


def test_a_kernel_needs_its_scope(lab):
    lab.announce()
    lab.post("/sign-in", token=lab.secret("submit"))
    answer = lab.post("/jobs/new", **KERNEL)
    assert answer.status_code == 403
    assert "scope custom-kernel" in parse(answer.text).one(id="manifest-note").text
    assert submitted(lab, **SHAPE).cases
