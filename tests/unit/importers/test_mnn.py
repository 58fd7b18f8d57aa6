"""`opgauge import` on MNN's JSON dumps. The example is as MNN 3.6.1's converter wrote it."""

import codecs
import json
from pathlib import Path

import pytest

from opgauge.base.errors import BadInput
from opgauge.files import load_job
from tests.support.commands import opgauge
from tests.support.fused import EXAMPLES

EXAMPLE = EXAMPLES / "model.mnn.json"
REFERENCES = ["--reference", "total=x * gain + r", "--reference", "y=leaky_relu(total, 0.125)"]


def imported(dump, *flags):
    Path("net.json").write_text(json.dumps(dump))
    ran = opgauge("import", "net.json", "--force", *flags)
    job = Path("net.job.json")
    return ran, json.loads(job.read_text())["cases"] if job.exists() else None


def net(*ops, dims=(2, 8, 6), **declared):
    """Ops that all read one input."""
    first = {"type": "Input", "main": {"dims": dims, "dformat": "NCHW"} | declared}
    others = [{"inputIndexes": [0], "name": op["type"]} | op for op in ops]
    listed = [op | {"outputIndexes": [place]} for place, op in enumerate([first, *others])]
    return {"oplists": listed, "tensorName": [f"t{place}" for place in range(len(listed))]}


@pytest.fixture
def dump():
    return json.loads(EXAMPLE.read_text())


def attribute(dump, key, place=0):
    return [item for item in dump["oplists"][3]["main"]["attr"] if item["key"] == key][place]


def test_the_example_gives_the_job_that_one_would_write():
    ran = opgauge("import", EXAMPLE, *REFERENCES)
    assert ran.status == 0
    assert "six decimals" in ran.out
    assert "yours to supply" not in ran.out
    extra, norm, softmax, search = load_job("model.job.json").cases
    (written,) = load_job(EXAMPLES / "gated_residual.toml").cases
    assert extra.tensor_specs() == written.tensor_specs()
    assert extra.program.bindings == written.program.bindings
    assert extra.program.global_size == (100, 37, 1)
    assert norm.brief() == {"op": "layernorm", "shape": [37, 100], "rms": True, "affine": False}
    assert softmax.brief() == {"op": "softmax", "shape": [37, 100]}
    assert search.brief() == {"op": "argmax", "shape": [37, 100]}


def test_a_missing_reference_is_asked_for_now_and_when_the_job_runs():
    assert "import with --reference total=FORMULA" in opgauge("import", EXAMPLE).out
    with pytest.raises(BadInput, match=r"cases\.0\.reference\.total: is empty"):
        load_job("model.job.json")


def test_group_size_is_the_number_of_groups(dump):
    attribute(dump, "global_size")["key"] = "group_size"
    program = imported(dump)[1][0]["program"]
    assert program["group_count"] == [100, 37, 1]
    assert "global_size" not in program


def test_a_negative_index_binds_nothing(dump):
    before = imported(dump)[1]
    dump["oplists"][3]["main"]["attr"].append({"key": "input", "i": 5, "list": {"i": [0, -1]}})
    assert imported(dump)[1] == before


def test_tensors_get_names_that_a_reference_can_use(dump):
    dump["tensorName"][:5] = ["/enc/x:0", "enc.x.0", "lambda", "17", "../../y"]
    case = imported(dump)[1][0]
    assert list(case["tensors"]) == ["enc_x_0", "enc_x_0_1", "t_lambda"]
    assert list(case["reference"]) == ["t_17", "y"]


@pytest.mark.parametrize(
    ("key", "change", "words"),
    [
        ("spirv", lambda item: item["tensor"]["int8s"].pop(), "truncated"),
        ("spirv", lambda item: item.update(key="metal"), "it carries no SPIR-V"),
        ("const", lambda item: item.update(b=False), "binding 6 is a uniform buffer"),
        ("const", lambda item: item.update(i=2), "binding 2 is given twice"),
        ("input", lambda item: item.update(list={"i": [0, 9]}), "which it lacks"),
    ],
)
def test_a_broken_extra_op_is_skipped_with_the_reason(dump, key, change, words):
    change(attribute(dump, key))
    ran, cases = imported(dump)
    assert words in next(line for line in ran.out.splitlines() if "1 x Extra" in line)
    assert [case["op"] for case in cases] == ["layernorm", "softmax", "argmax"]


@pytest.mark.parametrize(
    ("op", "declared", "fields"),
    [
        (
            {"type": "LayerNorm", "main": {"axis": [-2, -1], "epsilon": 1e-6, "gamma": [1] * 48}},
            {"dtype": "DT_HALF"},
            {"op": "layernorm", "axes": 2, "eps": 1e-6, "dtype": "f16"},
        ),
        (
            {"type": "LayerNorm", "main": {"epsilon": 1e-5, "group": 4, "external": [0, 48, 48]}},
            {},
            {"op": "layernorm", "group": 4},
        ),
        (
            {"type": "LayerNorm", "main": {"epsilon": 1e-5}, "inputIndexes": [0, 0]},
            {"dformat": "NC4HW4"},
            {"op": "layernorm", "layout": "nc4hw4", "affine": False, "residual": True},
        ),
        (
            {"type": "LayerNorm", "main": {"epsilon": 1e-5, "axis": [1], "gamma": [1] * 8}},
            {},
            {"op": "layernorm", "shape": [2, 6, 8]},
        ),
        (
            {"type": "LayerNorm", "defaultDimentionFormat": "NC4HW4"}
            | {"main": {"epsilon": 1e-5, "axis": [-1], "group": 2, "gamma": [1] * 8}},
            {},
            {"op": "layernorm", "layout": "nc4hw4"},
        ),
        (
            {"type": "GroupNorm", "main": {"epsilon": 1e-5, "group": 4, "bSwish": 1}},
            {},
            {"op": "groupnorm", "groups": 4, "affine": False, "silu": True},
        ),
        (
            {"type": "BatchMatMul", "inputIndexes": [0, 0], "main": {"adjY": True}},
            {},
            {"op": "matmul", "shape": [8, 8, 6], "batch": 2, "transpose_b": True},
        ),
        (
            {"type": "UnaryOp", "main": {"opType": "GELU"}},
            {},
            {"op": "extra-fuse", "tensors": {"x": {}}, "reference": {"y": "gelu_tanh(x)"}},
        ),
        ({"type": "SplitGeLU", "inputIndexes": [0, 0]}, {}, {"op": "splitgelu", "bias": True}),
        ({"type": "ArgMin", "main": {"topK": 1}}, {}, {"op": "argmax", "axis": 0, "mode": "min"}),
    ],
)
def test_fields_of_the_fixed_ops(op, declared, fields):
    imported(net(op, **declared))
    assert load_job("net.job.json").cases[0].brief() == {"shape": [2, 8, 6]} | fields


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ({"type": "LayerNorm", "main": {"axis": [0, 2]}}, "not neighbours"),
        ({"type": "LayerNorm", "main": {"axis": [-1], "gamma": [1] * 8}}, "a row has 6"),
        ({"type": "LayerNorm", "main": {"axis": [-1]}, "inputIndexes": [0, 0]}, "only in NC4HW4"),
        ({"type": "Softmax", "main": {"axis": 1}}, "along axis 1 of 3"),
    ],
)
def test_another_problem_is_skipped_with_the_reason(op, words):
    ran, cases = imported(net(op))
    assert (cases, words in ran.out) == (None, True)


def test_top_k_takes_its_k_from_a_constant():
    k = {"type": "Const", "main": {"dataType": "DT_INT32", "int32s": [3]}}
    imported(net(k, {"type": "TopKV2", "inputIndexes": [0, 1]}))
    assert load_job("net.job.json").cases[0].brief() == {"op": "topk", "shape": [2, 8, 6], "k": 3}


def test_an_eps_that_the_dump_lost_is_asked_for():
    norm = {"type": "LayerNorm", "main": {"axis": [-1]}}
    assert "yours to supply: eps" in imported(net(norm))[0].out


def test_equal_ops_share_a_case_and_the_rest_are_counted():
    top_five = {"type": "ArgMax", "main": {"topK": 5}}
    ran, cases = imported(net(*[{"type": "SplitGeLU"}, {"type": "Pooling"}] * 5, top_five))
    assert len(cases) == 1
    for words in ("and 2 more", "5 x Pooling", "1 x ArgMax: it gives more than one index"):
        assert words in ran.out


def test_shapes_come_from_the_flag_or_from_a_static_model():
    dump = net({"type": "Convolution"}, {"type": "SplitGeLU", "inputIndexes": [1]})
    assert "the dump lacks the shape of t1" in imported(dump)[0].out
    assert imported(dump, "--shape", "t1=3x10")[1][0]["shape"] == [3, 10]
    dump["extraTensorDescribe"] = [{"index": 1, "blob": {"dims": [5, 4]}}]
    assert imported(dump, "--dtype", "half")[1][0] == {
        "op": "splitgelu",
        "shape": [5, 4],
        "dtype": "f16",
    }


def test_a_dump_as_windows_saves_it(dump):
    text = EXAMPLE.read_text().replace("\n", "\r\n")
    Path("Saved Copy.JSON").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert opgauge("import", "Saved Copy.JSON", "-o", "net.job.json").status == 0
    assert json.loads(Path("net.job.json").read_text())["cases"] == imported(dump)[1]


def test_an_edited_job_is_not_overwritten():
    Path("model.job.json").write_text("edited")
    ran = opgauge("import", EXAMPLE)
    assert (ran.status, "--force" in ran.err) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["edited"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shape", "z=4"], "--shape: the model has no 'z'; it has x, r"),
        (["--shape", "x=0"], "--shape.x.0: should be greater"),
        (["--dim", "batch=1"], "no symbolic sizes"),
        (["--dtype", "f64"], "--dtype"),
        (["--reference", "z=x"], "the model has no 'z'; it has total, y"),
        (["--reference", "y=relu(w)"], "reference.y: w is not declared"),
        (["-o", "job.toml"], "must end in .json"),
        (["-o", "net.json"], "is the model itself"),
        (["-o", "net.json/job.json"], "cannot be written"),
    ],
)
def test_a_wrong_flag_is_named(dump, flags, words):
    ran, cases = imported(dump, *flags)
    assert (ran.status, cases) == (2, None)
    assert words in ran.err


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("net.json", '{"oplists": [', "line 1, column"),
        ("net.json", "[" * 100_000, "nested deeper"),
        ("net.json", '{"cases": []}', "no oplists"),
        ("net.json", '{"oplists": [{"inputIndexes": 3}]}', "oplists.0.inputIndexes"),
        ("net.json", '{"oplists": [{"type": "Input", "main": {"dims": 3}}]}', "op 0: dims"),
        ("net.json", '{"oplists": [{"type": "Pooling"}]}', "no op that gives a case"),
        ("net.mnn", "", "MNNConvert -f MNN"),
        ("net.pt", "", "must end in"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_file_is_named(name, text, words):
    Path(name).write_text(text)
    ran = opgauge("import", name)
    assert ran.status == 2
    assert name in ran.err
    assert words in ran.err
