"""The command and the pytest fixture as users start them, on this host's real devices."""

import re
import shutil
from pathlib import Path

from tests.support.commands import opgauge, started

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_doctor_says_what_to_install_for_a_back_end_without_a_device(opencl, tmp_path):
    nowhere = str(tmp_path / "none.json")
    ran = opgauge("doctor", VK_DRIVER_FILES=nowhere, VK_ICD_FILENAMES=nowhere)
    assert ran.status == 0
    assert re.search(f"opencl: ready\n  {re.escape(opencl.name)}", ran.out)
    assert re.search(r"vulkan: no device\n  .+\n  to fix: .*mesa-vulkan-drivers", ran.out)


def test_serve_runs_a_job_and_ends_on_sigterm(opencl):
    with started("serve", "--port", "0") as service:
        url = service.stdout.readline().split()[-1]
        case = ("--op", "argmax", "--shape", "3x9", "--device-id", opencl.id)
        assert opgauge("run", *case, "--server", url).status == 0
        service.terminate()
        service.communicate()
    assert service.returncode == 0


def test_the_fixture_passes_a_right_kernel_and_explains_a_wrong_one(opencl):
    for folder in ("ci", "opencl"):
        shutil.copytree(EXAMPLES / folder, folder)
    Path("wrong.cl").write_text(Path("opencl/row_norm.cl").read_text().replace("+ beta", "- beta"))
    shutil.copy("opencl/group_sum.h", ".")
    manifest = Path("opencl/row_norm.toml").read_text()
    Path("wrong.toml").write_text(manifest.replace("row_norm.cl", "wrong.cl"))
    Path("test_wrong.py").write_text(
        "def test_wrong(check_kernel):\n"
        "    cases = [{'op': 'layernorm', 'shape': [2, 8]}]\n"
        "    check_kernel('wrong.toml', cases=cases, shrink=False)\n"
        "def test_absent(check_kernel):\n"
        "    check_kernel(suite='smoke', devices={'name': 'Example GPU'})\n"
    )
    with started("-q", "--tb=short", module="pytest") as tests:
        out, _ = tests.communicate()
    assert "2 failed, 2 passed" in out
    assert "mismatch: layernorm on" in out
    assert "no device matches name='Example GPU'" in out
