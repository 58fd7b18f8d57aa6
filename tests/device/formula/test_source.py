"""The generated source: how a user gets it, when there is none, and that it builds for AMD."""

import io
import json
import math
import shlex
import zipfile

import pytest

from opgauge.base.errors import BadInput
from opgauge.files import load_job, load_manifest, make_job
from opgauge.kernels import generated_kernel
from opgauge.service.settings import Settings
from opgauge.suite import suites
from tests.support.commands import opgauge
from tests.support.devices import run_cases
from tests.support.fused import EXAMPLES, fused
from tests.support.services import FakeRunner, client_of, listening, service_with

JOB = EXAMPLES / "generated.toml"


def test_an_edited_copy_runs_as_a_kernel(worker, opencl, tmp_path):
    assert opgauge("source", JOB, "--output", tmp_path).status == 0
    source = tmp_path / "fused.c"
    assert opgauge("source", JOB).out == source.read_text()
    cases, manifest = load_job(JOB).cases, tmp_path / "fused.toml"
    (right,) = run_cases(worker, opencl, cases, kernel=load_manifest(manifest, "opencl"))
    source.write_text(source.read_text().replace("127.0f", "3.0f"))
    edited = load_manifest(manifest, "opencl")
    (wrong,) = run_cases(worker, opencl, cases, kernel=edited, shrink=False)
    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert opgauge("source", JOB, "--output", tmp_path).status == 2


def test_a_failure_is_shrunk_with_its_operands_and_its_command_reproduces_that(vulkan):
    fields = ["--set", 'tensors={"x": {}, "b": {"shape": [1001]}}', "--set", "data=wide"]
    fields += ["--set", "reference.y=exp(x + b) / (1 + exp(x + b)) # 'it' overflows"]
    flags = ["--op", "extra-fuse", "--shape", "30x1001", "--device-id", vulkan.id, "--json"]
    (result,) = opgauge("run", *flags, *fields).json["results"]
    shrunk = result["shrunk"]
    assert math.prod(shrunk["shape"]) < 100
    assert shrunk["tensors"]["b"]["shape"] == shrunk["shape"][1:]
    (again,) = opgauge(*shlex.split(result["reproduce"])[1:], "--json").json["results"]
    assert (again["case"], again["fault"]) == (shrunk, result["fault"])


def test_a_stored_jobs_source(tmp_path):
    generated = [case.brief() for case in suites.expand("smoke", "extra-fuse")]
    job = {"cases": [{"op": "argmax", "shape": [4]}, *generated]}
    with (
        service_with(Settings(data_dir=tmp_path), FakeRunner()) as service,
        client_of(service) as http,
        listening(service) as url,
    ):
        job_id = http.post("/api/v1/jobs", json=job).json()["id"]
        route = f"/api/v1/jobs/{job_id}"
        http.get(route, params={"wait": 60})
        last = http.get(f"{route}/results").json()["items"][-1]
        shown = http.get(f"{route}/source", params={"index": last["index"]})
        assert shown.headers["content-type"].startswith("text/plain")
        assert f"y = {last['case']['reference']['y']}" in shown.text
        assert (
            opgauge("source", "--job", job_id, "--case", last["index"], "--server", url).out
            == shown.text
        )

        archive = zipfile.ZipFile(io.BytesIO(http.get(f"{route}/source?download=true").content))
        archive.extractall(tmp_path / "kernel")
        assert "silu(a)" in load_manifest(tmp_path / "kernel/fused.toml", "hip").files["fused.c"]

        refusal = http.get(f"{route}/source?index=0")
        assert (refusal.status_code, "no generated kernel" in refusal.text) == (422, True)
        assert http.get("/api/v1/jobs/none/source").status_code == 404


def test_a_job_with_programs_only_has_no_source():
    ran = opgauge("source", EXAMPLES / "softmax.toml")
    assert (ran.status, "without a program" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"reference": {"y": "argmax(x, 1)"}},
            r"reference\.y: it takes a search, and a kernel is generated only",
        ),
        ({"reference": {"y": "softmax(x, 0)"}}, "only along the last axes"),
        ({"reference": {"y": "softmax(x) / sum(x)"}}, "all along the same rows"),
        ({"reference": {"y": "sum(x > 0, 1)"}}, "only floats"),
        # Without keepdims, a square's sums are broadcast along its columns.
        ({"shape": [3, 3], "reference": {"y": "x - sum(x, 1)"}}, "only its inputs"),
        ({"shape": [3, 3], "reference": {"y": "x[0] - sum(x, 1)"}}, "only its inputs"),
        ({"reference": {"y": "cumsum(x, 0)"}}, "cumsum.*give a kernel of your own"),
        (
            {"reference": {"y": "x", "z": "1"}, "tensors": {"x": {}, "z": {"shape": [3]}}},
            r"reference\.z: it gives 3 and y gives 2x3",
        ),
        ({"reference": {"y": "(x + 1)[1:]"}}, "only its inputs"),
        ({"reference": {"y": "reshape(transpose(x), (2, 3)) + x"}}, "only before it is cut"),
        ({"expected": {"y": [0] * 6}}, "y needs an expression"),
    ],
    ids=json.dumps,
)
def test_what_cannot_be_generated_is_refused_with_the_reason(fields, words):
    case = {"op": "extra-fuse", "shape": [2, 3], "tensors": {"x": {}}} | fields
    with pytest.raises(BadInput, match=rf"cases\.0\..*{words}"):
        make_job({"cases": [case]})


def test_a_references_comment_stays_a_comment():
    case = fused([4], "x # \\\n # ??/\r #error\u2028\x0c#error\n", x={})
    source = generated_kernel(case, "opencl").files["fused.c"]
    assert source.splitlines()[1:3] == ["//   y = x / error error", "//"]
