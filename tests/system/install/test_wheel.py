"""The wheel, installed and run away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
FOLDERS = {"opgauge": "opgauge"} | {
    name: f"opgauge/{name}" for name in ("kernels", "migrations", "runners", "service")
}


def build(folder, *options):
    """The wheel. With no option it is made from an sdist, as for a release."""
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
        (folder / name / "__pycache__").mkdir(exist_ok=True)
        (folder / name / "__pycache__/stale.pyc").touch()
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    done = subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", *options, folder],
        env=os.environ
        | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "pyc")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert re.findall(r"(?im)^.*warning\b.*$", done.stdout) == []
    return next(folder.glob("dist/*.whl"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(tmp_path_factory.mktemp("wheel"), "--wheel")


def test_it_holds_every_source_file_and_one_package(wheel):
    assert contents(wheel).keys() == {
        f"{package}/{path.relative_to(ROOT / name)}"
        for name, package in FOLDERS.items()
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_an_sdist_gives_the_same_wheel(wheel, tmp_path):
    assert contents(build(tmp_path)) == contents(wheel)


def test_it_runs_the_main_job(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home)
    install = ["install", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", "pip", "--python", home, *install], check=True)
    # A folder named in a .pth file lends the dependencies, but not the checkout's editable hook.
    site = next(home.glob("lib/*/site-packages"))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *arguments):
        variables = os.environ | {"OPGAUGE_DATA_DIR": str(tmp_path / "store"), "PYTHONPATH": ""}
        command = [home / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    assert str(site) in run("python", "-c", "import opgauge; print(opgauge.__file__)")
    job = ["--op", "layernorm", "--shape", "64x300", "--backend", "opencl", "--kind", "cpu"]
    answer = json.loads(run("opgauge", "run", *job, "--bench", "--tune", "fast", "--json"))
    assert answer["passed"]
    assert answer["results"][0]["timing"]["median_us"] > 0
