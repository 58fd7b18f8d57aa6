"""The tutorial's commands, as it prints them."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.commands import opgauge

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_tutorial_works_as_written(opencl, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    monkeypatch.setenv("OPGAUGE_DATA_DIR", str(tmp_path / "data"))
    printed = ""
    for line in blocks("docs/tutorial.md", "sh").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program != "opgauge":
            subprocess.run([program, *words], check=True)
            continue
        ran = opgauge(*words, *["--device-id", opencl.id] * (words[0] == "run"))
        assert ran.status == line.endswith("# exit status 1"), ran.out + ran.err
        printed += ran.out
    assert "rms-norm" in Path("tunings.h").read_text()
    # The manifest's own form stays, since the kernel has promised no other.
    (shrunk,) = re.findall("shrunk to: .*", blocks("docs/tutorial.md", "text"))
    assert shrunk.endswith("rms=true beta=false")
    assert shrunk in printed
    assert shrunk in blocks("README.md", "text")
