"""A manifest or a job file gets no file sent that lies outside the caller's root."""

import json
import re
import tomllib
from functools import partial

import pytest

from opgauge import BadInput, load_job, load_manifest, make_job

MANIFEST = """name = "k"
op = "argmax"
backend = "opencl"
{top}
[[variant]]
source = "{source}"
args = ["x", "y"]
launch = [{{ entry = "k", global = ["1"] }}]
"""


@pytest.fixture
def repo(tmp_path):
    for folder in ("repo/.git", "repo/kernels", "repo/common", "other"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("repo/.env", "repo/.git/config", "repo/common/a.h", "other/b.h", "other/key"):
        (tmp_path / name).write_text("// words\n")
    (tmp_path / "repo/kernels/link.h").symlink_to(tmp_path / "other/key")
    return tmp_path / "repo"


def manifest(folder, header="", source="k.cl", top=""):
    (folder / "k.cl").write_text(f'#if 0\n#include "{header}"\n#endif\n')
    (folder / "k.toml").write_text(MANIFEST.format(source=source, top=top))
    return folder / "k.toml"


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"header": "../../other/b.h"}, "other/b.h lies outside"),
        ({"header": "../.env"}, ".env is hidden"),
        ({"header": "../.git/config"}, "config is hidden"),
        ({"header": "link.h"}, "other/key, lies outside"),
        ({"header": "key", "top": 'include = ["../../other"]'}, "other/key lies outside"),
        ({"source": "../../other/key"}, "other/key lies outside"),
        ({"top": 'preamble = "../../other/b.h"'}, "other/b.h lies outside"),
    ],
)
def test_a_manifest_reaches_only_its_repository(repo, fields, refusal):
    path = manifest(repo / "kernels", **fields)
    for load in (load_manifest, lambda path: make_job({"suite": "smoke", "kernel": str(path)})):
        with pytest.raises(BadInput, match=re.escape(refusal)):
            load(path)


@pytest.mark.parametrize(
    "job",
    [
        'suite = "smoke"\nkernel = "../other/k.toml"',
        'cases = [{ op = "argmax", shape = [1, 4], inputs = { x = "../other/key" } }]',
        'cases = [{ op = "extra-fuse", shape = [4], program = { opencl = "../other/b.h" } }]',
        'cases = [{ op = "extra-fuse", shape = [4], program = { spirv = "../other/key" } }]',
        'cases = [{ op = "../other/k.toml", shape = [4] }]',
    ],
)
def test_a_job_file_reaches_only_its_repository(repo, job):
    manifest(repo.parent / "other")
    (repo / "job.toml").write_text(job)
    with pytest.raises(BadInput, match="lies outside"):
        load_job(repo / "job.toml")


def test_the_caller_sets_the_root(repo, monkeypatch):
    near = manifest(repo / "kernels", "../common/a.h")
    assert "common/a.h" in load_manifest(near).files
    with pytest.raises(BadInput, match="lies outside"):
        load_manifest(near, root=repo / "kernels")
    far = manifest(repo / "kernels", "../../other/b.h")
    assert "other/b.h" in load_manifest(far, root=repo.parent).files
    monkeypatch.setenv("OPGAUGE_SOURCE_ROOT", str(repo.parent))
    assert "other/b.h" in load_manifest(far).files


def test_a_root_that_is_given_holds_a_jobs_own_fields_too(repo):
    job = {"cases": [{"op": "argmax", "shape": [1, 4], "inputs": {"x": "../other/key"}}]}
    assert make_job(job, repo).blobs
    with pytest.raises(BadInput, match="other/key lies outside"):
        make_job(job, repo, root=repo)


def test_a_manifest_may_lie_in_a_hidden_folder(repo):
    (repo / ".ci").mkdir()
    assert ".ci/k.cl" in load_manifest(manifest(repo / ".ci", "../common/a.h")).files


@pytest.mark.parametrize(
    "fields",
    [{"header": "../common/a.h"}, {"source": "../common/a.h"}, {"top": 'include = ["../common"]'}],
)
def test_outside_a_repository_a_manifest_reaches_only_its_folder(repo, fields):
    (repo / ".git").rename(repo / "git")
    path = manifest(repo / "kernels", **{"header": "a.h"} | fields)
    job = {"suite": "smoke", "kernel": str(path)}
    (repo / "job.json").write_text(json.dumps(job))
    inline = job | {"kernel": tomllib.loads(path.read_text())}
    for load in (
        partial(load_manifest, path),
        partial(load_job, repo / "job.json"),
        partial(make_job, job),
        partial(make_job, inline, path.parent),
    ):
        with pytest.raises(BadInput, match=r"common/a.h lies outside .*--source-root"):
            load()
        assert "// words" in load(root=repo).model_dump_json()


def test_outside_a_repository_a_job_file_reaches_its_folder_and_its_manifests(repo):
    (repo / ".git").rename(repo / "git")
    manifest(repo / "kernels")
    job = repo / "common/job.toml"
    job.write_text('suite = "smoke"\nkernel = "../kernels/k.toml"')
    assert list(load_job(job).kernel.files) == ["k.cl"]
    (repo / "x.npy").touch()
    for case in ('op = "argmax", inputs = { x = "../x.npy" }', 'op = "../kernels/k.toml"'):
        job.write_text(f"cases = [{{ shape = [1, 4], {case} }}]")
        with pytest.raises(BadInput, match="lies outside"):
            load_job(job)
