"""Which services confine submitted code, and what they say when they cannot."""

import sys

import httpx
import pytest

from tests.device.runners.increment import CASE, increment
from tests.support.programs import Program, Replica

# Linux allows sixteen nested sets of Landlock rules, so under these no further one starts.
NO_LANDLOCK = (
    sys.executable,
    "-c",
    "import landlock, os, sys\n"
    "for _ in range(16):\n"
    "    rules = landlock.Ruleset(landlock.FSAccess.REFER)\n"
    "    rules.allow('/')\n"
    "    rules.apply()\n"
    "os.execv(sys.argv[1], sys.argv[1:])",
)
ONE_DRIVER = {"VK_DRIVER_FILES": "/dev/null", "VK_ICD_FILENAMES": "/dev/null"}


@pytest.mark.parametrize(
    ("within", "flags", "state"),
    [((), (), "on"), (NO_LANDLOCK, (), "unavailable"), (NO_LANDLOCK, ("--no-sandbox",), "off")],
    ids=["on", "unavailable", "off"],
)
def test_a_service_confines_code_or_refuses_it(opencl, tmp_path, within, flags, state):
    (tmp_path / "secret").write_text("planted_words")
    kernel = increment(body=f'\n#include "{tmp_path}/secret"\n').model_dump(mode="json")
    job = {"cases": [CASE], "kernel": kernel, "devices": {"id": opencl.id}}
    options = {"within": within, "data_dir": tmp_path, "environment": ONE_DRIVER}
    with (
        Replica(tmp_path / "log", *flags, **options) as service,
        httpx.Client(base_url=f"{service.ready().url}/api/v1", timeout=120) as http,
    ):
        assert {device["sandbox"] for device in http.get("devices").json()["items"]} == {state}
        answer = http.post("jobs", json=job)
        if state == "unavailable":
            assert answer.is_client_error
            assert "--no-sandbox" in answer.text
            assert "The cause: " in service.output()
            return
        route = f"jobs/{answer.json()['id']}"
        http.get(route, params={"wait": 60})
        results = http.get(f"{route}/results").text
    assert "compile_error" in results
    assert ("planted_words" in results) == (state == "off")


def test_doctor_says_why_there_is_no_sandbox(tmp_path):
    with Program(tmp_path / "log", "doctor", within=NO_LANDLOCK, environment=ONE_DRIVER) as doctor:
        doctor.wait_for("sandbox: unavailable")
