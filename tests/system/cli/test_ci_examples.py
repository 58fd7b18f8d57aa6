"""The CI examples use only flags and files that exist."""

import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from opgauge.cli import connect
from tests.support.commands import opgauge
from tests.support.services import FakeRunner, timed

EXAMPLES = Path(__file__).parents[3] / "examples"
COMMANDS = {
    "github.yml": lambda workflow: workflow["jobs"]["gate"]["steps"][-2]["run"],
    "gitlab-ci.yml": lambda pipeline: pipeline["kernels"]["script"][-1],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_runs_as_written(name, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        connect, "local_worker", lambda backend: FakeRunner(answer=lambda *_: timed())
    )
    words = shlex.split(COMMANDS[name](YAML().load(EXAMPLES / "ci" / name)))
    words = [word.replace("$CI_DEFAULT_BRANCH", "main") for word in words]
    ran = opgauge(*words[words.index("opgauge") + 1 :], GITHUB_REF_NAME="main")
    assert ran.status == 0, ran.err
    assert {"junit.xml", "results.csv"} <= {path.name for path in Path("reports").iterdir()}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_set_up_in_its_comment_reserves_main(name):
    for command in re.findall(
        r"^#   opgauge (.*)", (EXAMPLES / "ci" / name).read_text(), re.MULTILINE
    ):
        assert opgauge(*command.split()).status == 0
    reserved = opgauge("label", "list", "--json").json["items"]
    assert reserved == [{"name": "branch", "value": "main", "tokens": ["ci-main"]}]
