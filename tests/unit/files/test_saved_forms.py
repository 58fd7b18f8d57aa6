"""Job files and manifests as people save them give the same job as clean ones, or say why not."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from opgauge import BadInput, load_job, load_manifest, make_job
from opgauge.base import limits
from opgauge.files.jobs import parse_shape

EXAMPLE = Path(__file__).parents[3] / "examples/opencl"
CLEAN = {
    "cases": [{"op": "layernorm", "shape": [8192, 4096], "dtype": "f16", "eps": 1e-6, "rms": True}],
    "devices": {"backend": "vulkan", "name": "4090"},
    "labels": {"commit": "1234e56", "driver": "580.10"},
}
SPELLINGS = {
    "job.json": json.dumps(CLEAN, indent=2),
    "commented.json": """\
// nightly
{
  "cases": [
    {"op": "layernorm", "shape": [8192, 4096,], "dtype": "f16", /* ü */ "eps": 1e-6, "rms": true},
  ],
  "devices": {"backend": "vulkan", "name": "4090"}, // "//" in a comment
  "labels": {"commit": "1234e56", "driver": "580.10",},
}
""",
    "nulls.yaml": """\
cases:
  - {op: layernorm, shape: [8192, 4096], dtype: f16, eps: 1e-6, rms: true, seed: ~, inputs: null}
devices: {backend: vulkan, name: 4090, tags: null}
labels: {commit: 1234e56, driver: 580.10}
bench:
kernel:
""",
    "job.toml": """\
devices = { backend = "Vulkan", name = "4090" }
labels = { commit = "1234e56", driver = "580.10" }

[[cases]]  # ünïcode in a comment
op = "LayerNorm"
shape = "8192x4096"
dtype = "F16"
eps = 1e-6
rms = true
""",
    "JOB.YML": """\
---
cases:
  - {op: layernorm, shape: [8192, 4096], dtype: float16, eps: 1e-6, rms: yes}
devices: {backend: vulkan, name: 4090}
labels:
  commit: 1234e56
  driver: 580.10
""",
}
SAVES = {
    "clean": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM, CRLF and no last line end": lambda text: (
        text.rstrip().replace("\n", "\r\n").encode("utf-8-sig")
    ),
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_job_file(tmp_path, name, save):
    (tmp_path / name).write_bytes(save(SPELLINGS[name]))
    assert load_job(tmp_path / name) == make_job(CLEAN)


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_kernel_keeps_its_hash_and_so_its_tunings(tmp_path, save):
    for path in EXAMPLE.iterdir():
        text = path.read_text().replace('"layernorm"', '"LayerNorm"')
        (tmp_path / path.name).write_bytes(save(text).rstrip() + b"\n")
    manifest = load_manifest(tmp_path / "row_norm.toml")
    assert set(manifest.files) == {"row_norm.cl", "group_sum.h"}
    assert manifest.hash == load_manifest(EXAMPLE / "row_norm.toml").hash


@pytest.mark.parametrize(
    "text", ["8192x4096", "8192,4096", "8192X4096", " 8192 x 4096 ", "[8192, 4096]", "(8192,4096,)"]
)
def test_a_shape(text):
    assert parse_shape(text) == [8192, 4096]


@pytest.mark.parametrize(
    "text", ["", "8x", "8.5x4", "-8x4", "4,096", "8,192x768", "1e3", "4x8 2x8"]
)
def test_what_is_no_shape(text):
    with pytest.raises(BadInput, match=r"^shape: "):
        parse_shape(text)


BOMB = "a0: &a0 [0]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
ARGMAX = '{"cases": [{"op": "argmax", "shape": [2], %s}]}'
REFUSED = {
    "utf-16.json": ("{}".encode("utf-16"), "save it as UTF-8"),
    "comma.json": ('{\n"süite": 1,,\n}'.encode(), "line 2, column 12: missing a name"),
    "comment.json": (b"{\n  # nightly\n}", "line 2, column 3: missing a name"),
    "quotes.json": (b"{'suite': 1}", "double quotes, in \"{'suite': 1}"),
    "empty.json": (b"\n", "is empty"),
    "twice.json": (b'{"suite": "smoke", "suite": "models"}', "duplicate key 'suite'"),
    "twice.yaml": (b"suite: smoke\nsuite: models\n", "line 2, column 1"),
    "tab.yaml": (b"devices:\n\tname: H200\n", "indent with spaces, not tabs"),
    "bare.toml": (b"suite = smoke\n", "line 1, column 9: "),
    "pasted.toml": ('suite =\xa0"smoke"\n'.encode(), "replace the no-break space"),
    "pasted.yaml": ("bench:\xa0true\nsuite: smoke\n".encode(), "replace the no-break space"),
    "list.json": (b"[]", "named fields at its top level"),
    "empty.yaml": (b"", "a job needs cases, a suite, or explore_s"),
    "job.txt": (b"{}", "must end in one of .json"),
    "deep.json": (b"[" * 100_000, "nested deeper"),
    "bomb.yaml": (BOMB.encode(), "its aliases expand"),
    "loop.yaml": (b"cases: &a [*a]\n", "*a names nothing that is complete"),
    "object.yaml": (b"suite: !!python/object/apply:os.getcwd []\n", "only plain data"),
    "typo.toml": (b'suit = "smoke"\n', "suit: no such field; did you mean suite?"),
    "axis.json": (
        (ARGMAX % '"axes": 0').encode(),
        "cases.0.axes: no such field; did you mean axis",
    ),
    "size.json": ((ARGMAX % '"inputs": {"x": [1]}').encode(), "cases.0.inputs.x: got 1 elements"),
    "gone.json": ((ARGMAX % '"inputs": {"x": "x.npy"}').encode(), "x.npy cannot be read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput) as refusal:
        load_job(tmp_path / name)
    assert str(refusal.value).startswith(f"{tmp_path / name}: ")
    assert cause in str(refusal.value)


def test_spaces_around_a_label_do_not_keep_a_job_out_of_its_baseline(tmp_path):
    (tmp_path / "job.json").write_text('{"suite": "smoke", "labels": {"branch": " main "}}')
    assert load_job(tmp_path / "job.json").labels == {"branch": "main"}


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(limits.BODY_BYTES + 1)
    with pytest.raises(BadInput, match=f"the limit is {limits.BODY_BYTES}"):
        load_job(tmp_path / "big.json")


def test_paths_are_relative_to_their_file_and_may_have_backslashes(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "my kernels")
    (tmp_path / "jobs").mkdir()
    np.save(tmp_path / "jobs/x.npy", np.ones((2, 4), np.float32))
    case = {"op": "layernorm", "shape": [2, 4], "inputs": {"x": "x.npy"}}
    fields = {"kernel": "..\\my kernels\\row_norm.toml", "cases": [case]}
    (tmp_path / "jobs/job.json").write_text(json.dumps(fields))
    job = load_job(tmp_path / "jobs/job.json")
    digest = hashlib.sha256((tmp_path / "jobs/x.npy").read_bytes()).hexdigest()
    assert job.kernel == load_manifest(EXAMPLE / "row_norm.toml")
    assert job.cases[0].blobs() == job.blobs.keys() == {digest}


def test_a_header_above_the_source_travels_with_it(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "src")
    (tmp_path / "src/group_sum.h").rename(tmp_path / "common.h")
    source = tmp_path / "src/row_norm.cl"
    source.write_text(source.read_text().replace("group_sum.h", "../common.h"))
    manifest = load_manifest(tmp_path / "src/row_norm.toml", root=tmp_path)
    assert set(manifest.files) == {"src/row_norm.cl", "common.h"}
    assert manifest.variant[0].source == "src/row_norm.cl"


def test_a_manifests_fault_is_not_laid_on_the_job_file(tmp_path):
    shutil.copy(EXAMPLE / "row_norm.toml", tmp_path)
    (tmp_path / "job.yaml").write_text("suite: smoke\nkernel: row_norm.toml\n")
    with pytest.raises(BadInput, match=r"^\S*row_norm.toml: variant.0.source: .* cannot be read"):
        load_job(tmp_path / "job.yaml")
