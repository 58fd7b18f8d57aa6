"""The new-job form."""

import io
from pathlib import Path

import numpy as np
import pytest

from opgauge.files import load_manifest
from opgauge.service.dashboard.starting_points import STARTING_POINTS
from opgauge.service.store import specs
from opgauge.suite import suites
from tests.support.services import fake_device
from tests.system.dashboard.lab import HOSTILE, OWN_PAGE, parse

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
JOB = "cases:\n- {op: argmax, shape: [4]}\n"


def submitted(lab, **fields):
    lab.announce()
    answer = lab.post("/jobs/new", **fields)
    assert answer.status_code == 303, parse(answer.text).all("p", "error")
    return specs.get(lab.db, answer.headers["location"].removeprefix("/jobs/"))


def test_each_field_reaches_the_job(lab):
    spec = submitted(
        lab,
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


def test_an_op_narrows_a_suite_and_a_fused_case_fits_the_fields(lab):
    assert submitted(lab, suite="smoke").suite == "smoke"
    narrowed = submitted(lab, suite="smoke", op="argmax")
    assert narrowed.suite_cases() == suites.expand("smoke", "argmax")
    halves = submitted(lab, suite="smoke", dtype="f16").suite_cases()
    assert {case.dtype for case in halves} == {"f16"}
    fields = "tensors.x={}\nreference.y=x * 0.5 + 3"
    (fused,) = submitted(lab, op="extra-fuse", shapes="100", fields=fields).cases
    assert fused.brief()["reference"] == {"y": "x * 0.5 + 3"}


def test_a_pasted_kernel_is_the_one_in_the_files(lab):
    as_sent = {name: text.replace("\n", "\r\n") for name, text in KERNEL.items()}
    spec = submitted(lab, **as_sent, shapes="4x8")
    assert spec.kernel.hash == load_manifest(EXAMPLE / "row_norm.toml").hash
    assert [case.op for case in spec.cases] == ["layernorm"]


def upload(lab, files, **fields):
    lab.announce()
    parts = [("upload", each) for each in files.items()]
    return lab.http.post("/jobs/new", data=fields, files=parts, headers=OWN_PAGE)


def spec_of(lab, answer):
    assert answer.status_code == 303, [each.text for each in parse(answer.text).all("p", "error")]
    return specs.get(lab.db, answer.headers["location"].removeprefix("/jobs/"))


def typed_in(page):
    """What a browser would send of a page's form."""
    form, fields = page.one("form", action="/jobs/new"), {}
    for node in form.all():
        if node.tag == "textarea":
            value = node.raw_text.removeprefix("\n")
        elif node.tag == "select":
            value = (node.all(selected=None) or node.all("option"))[0].attributes["value"]
        elif node.tag == "input" and "value" in node.attributes:
            value = node.attributes["value"]
        else:
            continue
        fields.setdefault(node.attributes["name"], []).append(value)
    return fields


@pytest.mark.parametrize("start", STARTING_POINTS)
def test_a_starting_point_is_accepted_as_it_stands(lab, start):
    lab.announce(fake_device(), fake_device("v", "vulkan"), fake_device("h", "hip"))
    spec = submitted(lab, **typed_in(lab.page("/jobs/new", start=start)))
    assert spec.has_custom_code == (start not in ("smoke", "formula"))


def test_uploads_load_as_their_folders_would(lab):
    lab.announce(fake_device("v", "vulkan"))
    passes = EXAMPLE.parent / "vulkan" / "passes"
    files = {path.name: path.read_bytes() for path in passes.rglob("*.*")}
    kernel = spec_of(lab, upload(lab, files, suite="smoke")).kernel
    assert sorted(kernel.files.values()) == sorted(
        load_manifest(passes / "rms_norm.toml").files.values()
    )


def test_an_uploaded_tensor_outlasts_an_error(lab):
    np.save(tensor := io.BytesIO(), np.arange(4, dtype=np.float32))
    job = "cases:\n- {op: argmax, shape: [4], inputs: {x: data/x.npy}}"
    answer = upload(lab, {"x.npy": tensor.getvalue()}, manifest=job, labels="oops")
    (case,) = submitted(lab, **typed_in(parse(answer.text)) | {"labels": ""}).cases
    assert lab.http.get(f"/api/v1/blobs/{case.inputs['x'].blob}").content == tensor.getvalue()


def test_a_path_never_leads_to_the_services_own_files(lab, tmp_path):
    def answers():
        texts = []
        for path in (f"{tmp_path}/k.cl", f"{'../' * 20}{tmp_path}/k.cl"):
            fields = manifest_with('"row_norm.cl"', f'"{path}"') | {"source": ""}
            texts.append(parse(lab.post("/jobs/new", **fields).text).one("p", "error").text)
        return texts

    without = answers()
    (tmp_path / "k.cl").write_text("// private")
    assert answers() == without == ["name k.cl by a short relative path"] * 2
    source = f'#include "{"../" * 20}{tmp_path}/k.cl"\n' + KERNEL["source"]
    assert "private" not in str(submitted(lab, **KERNEL | {"source": source}).kernel.files)


def test_a_python_kernel_brings_its_modules_and_none_of_the_services(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "private.py").write_text("")
    far = [f'from {"." * n} import private; open("{"../" * n}private.py")' for n in range(5, 10)]
    manifest = """
        name = "mine"
        op = "softmax"
        backend = "opencl"
        [[variant]]
        python = "mine.py:run"
        args = ["x", "y"]
    """
    code = "\n".join(["import helper", 'open("sizes.json")', *far])
    files = {"mine.py": code, "helper.py": "", "sizes.json": '{"rows": 4}'}
    answer = upload(lab, files, manifest=manifest, shapes="4x8")
    assert spec_of(lab, answer).kernel.files == files
    answer = upload(lab, {}, manifest=manifest, source="import torch", shapes="4x8")
    assert spec_of(lab, answer).kernel.files == {"mine.py": "import torch"}


def test_a_readers_form_is_refused_and_kept(lab):
    lab.post("/sign-in", token=lab.secret("read"))
    answer = lab.post("/jobs/new", **SHAPE)
    assert (answer.status_code, typed_in(parse(answer.text))["shapes"]) == (403, ["8x64"])


def test_a_second_click_makes_no_second_job(lab):
    lab.announce()
    first, again, changed = (
        lab.post("/jobs/new", visit="1", op="argmax", shapes=shapes).headers["location"]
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
        (SHAPE | {"fields": "op=argmax"}, "fields", "it is layernorm already"),
        (SHAPE | {"fields": "shape=[4]"}, "fields", "under Shapes"),
        ({"manifest": "suite: smoke", "suite": "models"}, "suite", "the job file says smoke"),
        ({"manifest": "suite: smoke\nbench: false", "bench": "on"}, "manifest", "bench: the job"),
        ({"manifest": JOB, "shapes": "4"}, "shapes", "cases of its own"),
        ({"manifest": JOB, "dtype": "f16"}, "dtype", "have their own"),
        ({"manifest": JOB.replace("[4]", "[0]")}, "manifest", "cases.0.shape"),
        ({"manifest": JOB, "source": "{}"}, "source", "must name it"),
        ({"manifest": "kernel: a/k.toml"}, "headers", "names a/k.toml; add it here"),
        ({"manifest": "cses: []"}, "manifest", "has no field of a job file"),
        (KERNEL | {"op": "argmax"}, "op", "the files are for layernorm"),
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
def test_an_error_stands_beside_its_field_and_nothing_typed_is_lost(lab, fields, place, words):
    lab.announce()
    answer = lab.post("/jobs/new", **fields)
    assert answer.status_code == (409 if place == "device" else 422)
    page = parse(answer.text)
    assert words in page.one(id=f"{place}-note").one("p", "error").text
    assert len(page.all("p", "error")) == 1
    assert not page.all(None, "pwn")
    for area in page.all("textarea"):
        assert area.raw_text == "\n" + fields.get(area.attributes["name"], "")


def test_several_errors_show_at_once(lab):
    answer = lab.post("/jobs/new", op="argmax", shapes="big", labels="x", manifest="=")
    invalid = parse(answer.text).all(**{"aria-invalid": "true"})
    assert {field.attributes["name"] for field in invalid} == {"shapes", "labels", "manifest"}


def test_a_kernel_needs_its_scope(lab):
    lab.announce()
    lab.post("/sign-in", token=lab.secret("submit"))
    answer = lab.post("/jobs/new", **KERNEL)
    assert answer.status_code == 403
    assert "scope custom-kernel" in parse(answer.text).one(id="manifest-note").text
    assert submitted(lab, **SHAPE).cases
