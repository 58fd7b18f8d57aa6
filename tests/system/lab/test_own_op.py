"""A user's op with its kernel, from the command through a lab to a real device."""

import shlex
import shutil
from pathlib import Path

from tests.support.commands import opgauge
from tests.system.lab.forked import Forked

EXAMPLE = Path(__file__).parents[3] / "examples/own-op"


def test_a_users_op_is_checked_tuned_gated_and_listed_in_a_lab(lab, opencl, tmp_path):
    token = lab.api.post("tokens", {"name": "all", "scopes": ["admin"]})["secret"]
    service = ("--server", lab.url, "--token", token)
    flags = ("--backend", "opencl", "--allow-custom-code")
    shutil.copytree(EXAMPLE, tmp_path / "op")
    kernel, source = tmp_path / "op/cross_entropy.toml", tmp_path / "op/cross_entropy.cl"
    run = ("run", "--kernel", kernel, "--device-id", opencl.id, *service)

    with Forked(tmp_path / "log", "worker", *flags, server=lab.url, token=token) as worker:
        worker.wait_for("connected to the broker")
        assert opgauge(*run, "--suite", "smoke", "--label", "branch=main").status == 0
        assert (
            opgauge(*run, "--shape", "64x500", "--set", "smoothing=0", "--tune", "fast").status == 0
        )
        (tuning,) = opgauge(
            "tunings", "--op", tmp_path / "op/cross_entropy.op.toml", "--json", *service
        ).json["items"]
        assert tuning["case"]["op"] == "cross-entropy"

        source.write_text(source.read_text().replace("total / classes", "total / (classes + 1)"))
        ran = opgauge(*run, "--suite", "smoke", "--baseline", "branch=main", "--json")
        failed = [result for result in ran.json["results"] if result["verdict"] == "fail"]
        assert (ran.status, {result["change"] for result in failed}) == (1, {"new_failure"})
        assert {result["case"]["smoothing"] for result in failed} == {0.1}
        shrunk = next(result for result in failed if result["shrunk"])
        assert shrunk["shrunk"]["shape"] == [1, 1]
        again = opgauge(*shlex.split(shrunk["reproduce"])[1:], "--json", "--token", token)
        assert [result["case"] for result in again.json["results"]] == [shrunk["shrunk"]]

    ops = lab.api.http.get("/api/v1/ops", headers={"Authorization": f"Bearer {token}"}).json()[
        "items"
    ]
    (listed,) = (op for op in ops if not op["builtin"])
    assert listed["case_schema"]["properties"]["smoothing"]["default"] == 0.1
