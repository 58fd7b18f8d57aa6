"""A user's op: what follows from its file, and how a mistake in it is refused."""

import json

import numpy as np
import pytest
from scipy import special

from opgauge import BadInput, make_job
from opgauge.ops import parse_case
from opgauge.ops.op_file import read_op
from opgauge.suite import suites
from opgauge.wire.job import JobSpec
from tests.support.host_memory import examine, uncaught
from tests.support.numpy_kernels import F, load, serial_mean, store

SOFTMAX = {
    "name": "scaled-softmax",
    "axes": ["rows", "cols"],
    "fields": {"scale": 0.5, "log": False},
    "tensors": {"x": {}, "bias": {"shape": ["cols"]}},
    "reference": {"y": "log_softmax(x * scale + bias) if log else softmax(x * scale + bias)"},
}


def op(reference, axes=("rows", "cols"), more=None, **tensors):
    table = {"name": "mine", "axes": axes, "tensors": tensors, "reference": {"y": reference}}
    return read_op(table | (more or {}))


def f32_suite(definition):
    cases = suites.expand("conformance", definition, {"dtype": "f32"})
    return [case for case in cases if np.prod(case.shape) < 60_000]


def kernel_of(function):
    def kernel(case, memory):
        inputs = [name for name, spec in memory.specs.items() if spec.role == "input"]
        store(memory, "y", np.asarray(function(*(load(memory, name) for name in inputs))))

    return kernel


def softmax(x, shift=lambda x: x.max(-1, keepdims=True), keep=lambda e: e):
    exponentials = np.exp(x - shift(x))
    return exponentials / keep(exponentials).sum(-1, keepdims=True)


def standardised(x, variance):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(np.maximum(variance, 0) + F(1e-5))


def one_pass(x):
    return standardised(x, serial_mean(x * x) - serial_mean(x) ** 2)


def rotated(x):
    return np.concatenate([-x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 2]], 1)


OPS = {
    "softmax": (
        op("softmax(x)", x={}),
        softmax,
        {
            "no maximum": lambda x: softmax(x, shift=lambda x: 0),
            "maximum from 0": lambda x: softmax(
                x, shift=lambda x: x.max(-1, keepdims=True, initial=0)
            ),
            "first as maximum": lambda x: softmax(x, shift=lambda x: x[:, :1]),
            "tail": lambda x: softmax(x, keep=lambda e: e[:, : max(e.shape[1] & ~3, 4)]),
        },
    ),
    "var": (
        op("(x - mean(x, -1, True)) / sqrt(var(x, -1, True) + 1e-5)", x={}),
        lambda x: standardised(x, x.var(-1, keepdims=True)),
        {"one pass": one_pass},
    ),
    "variance spelt out": (
        op(
            "d * rsqrt(sum(d * d, -1, True) / cols + 1e-5)",
            more={"let": {"d": "x - mean(x, -1, True)"}},
            x={},
        ),
        lambda x: standardised(x, x.var(-1, keepdims=True)),
        {"one pass": one_pass},
    ),
    "column sums": (
        op("sum(x, 0)", x={}),
        lambda x: x.cumsum(0)[-1],
        {"past 1,024 rows": lambda x: x[:1024].sum(0)},
    ),
    "matmul": (
        op("a @ b", ["m", "n", "k"], a={"shape": ["m", "k"]}, b={"shape": ["k", "n"]}),
        lambda a, b: a @ b,
        {
            "a tile of 16 only": lambda a, b: (
                a[:, : max(len(b) & ~15, 16)] @ b[: max(len(b) & ~15, 16)]
            )
        },
    ),
    "halves": (
        op(
            "concat([-x[:, cols // 2:], x[:, :cols // 2]], 1)",
            more={"require": ["cols % 2 == 0"]},
            x={},
        ),
        rotated,
        {"odd halves": lambda x: rotated(x) if x.shape[1] % 4 == 0 else np.roll(rotated(x), 1, 1)},
    ),
    "embedding": (
        op(
            "table[ids]",
            ["count", "vocab", "dim"],
            table={"shape": ["vocab", "dim"]},
            ids={"shape": ["count"], "dtype": "i32"},
        ),
        lambda table, ids: table[ids.astype(int)],
        {"8-bit index": lambda table, ids: table[ids.astype(int) % 16]},
    ),
    "top two": (
        op("argtopk(x, 2)", more={"require": ["cols > 1"]}, x={}),
        lambda x: np.lexsort(
            (-np.nan_to_num(x, nan=0, posinf=np.inf, neginf=-np.inf), ~np.isnan(x))
        )[:, :2],
        {"last of equals": lambda x: np.argsort(x, kind="stable")[:, :-3:-1]},
    ),
    "roots": (
        op("x / sqrt(v + 1e-5)", x={}, v={"shape": ["cols"]}),
        lambda x, v: x / np.sqrt(v + F(1e-5)),
        {"no root": lambda x, v: x / v},
    ),
    "exponentials as written": (
        op("exp(x) / (1 + exp(x)) + tanh(x)", x={}),
        lambda x: np.exp(x) / (1 + np.exp(x)) + np.tanh(x),
        {"no tanh": special.expit},
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_the_suite_of_an_op_passes_a_right_kernel_and_catches_wrong_ones(name):
    definition, right, wrong = OPS[name]
    cases = f32_suite(definition)
    assert len(cases) >= 30
    assert uncaught(cases, {"right": kernel_of(right)}) == ["right"]
    assert uncaught(cases, {bug: kernel_of(each) for bug, each in wrong.items()}) == []


def test_a_one_pass_variance_fails_in_extra_fuse():
    formula = "(x - mean(x, -1, True)) * rsqrt(var(x, -1, True) + 1e-5)"
    fields = {"tensors": {"x": {}}, "reference": {"y": formula}, "data": "large_mean"}
    case = parse_case({"op": "extra-fuse", "shape": [10, 4096]} | fields)
    findings = examine(case, lambda memory: kernel_of(one_pass)(case, memory))
    assert ([problem.kind for problem in findings.problems], findings.notes) == (["mismatch"], [])


def test_leading_sizes_fold_into_the_first_axis():
    case = parse_case({"op_file": SOFTMAX, "shape": [2, 3, 5], "scale": 2})
    assert case.variables() == {"rows": 6, "cols": 5}
    assert [spec.shape for spec in case.tensor_specs().values()] == [(2, 3, 5), (5,), (2, 3, 5)]
    assert case.title() == "scaled-softmax 2x3x5 f32 scale=2.0"


def test_a_case_is_named_by_what_its_op_computes():
    def key(**changes):
        return parse_case({"op_file": SOFTMAX | changes, "shape": [4, 4]}).key()

    assert key() == key(about="Mine.", suites={"models": [[8, 8]]})
    assert key() != key(reference={"y": "softmax(x + bias)"})


def test_fields_keep_their_defaults_unless_they_are_set():
    definition = read_op(SOFTMAX)
    assert {(c.scale, c.log) for c in suites.expand("conformance", definition)} == {(0.5, False)}
    chosen = suites.expand("smoke", definition, {"log": [True, False], "scale": 3})
    assert {(c.scale, c.log) for c in chosen} == {(3, True), (3, False)}


def test_set_gives_defaults_that_survive_the_way_to_a_service():
    settings = {"beta": False, "arithmetic": ["f32", "stored"], "dtypes": {"gamma": "f32"}}
    norm = {"op": "layernorm", "shape": [2, 8], "dtype": "f16"}
    job = make_job({"set": settings, "cases": [norm, norm | {"beta": True, "arithmetic": "f32"}]})
    found = [(case.beta, case.arithmetic, case.dtypes["gamma"]) for case in job.cases]
    assert found == [(False, "f32", "f32"), (False, "stored", "f32"), (True, "f32", "f32")]
    assert JobSpec.model_validate(job.as_sent()).cases == job.cases


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"axes": []}, "axes: is required"),
        ({"axis": ["rows"]}, "axis: no such field; did you mean axes"),
        ({"reference": {"y": "softmx(x)"}}, "reference.y: softmx is not a function; did you mean"),
        ({"reference": {"y": "x * scal"}}, "reference.y: scal is not declared"),
        ({"reference": {"y": "__import__('os')"}}, "reference.y: __import__ is not a function"),
        (
            {"tensors": {"x": {}, "bias": {"shape": ["col"]}}},
            "tensors.bias.shape: 'col': col is not",
        ),
        ({"tensors": {"x": {"dtype": "f64"}}}, "tensors.x.dtype"),
        ({"fields": {"scale": "big", "log": False}}, "fields.scale: a text needs its choices"),
        ({"fields": {"seed": 1}}, "fields.seed: seed is reserved"),
        ({"fields": {"cols": 1}}, "cols names two things"),
        ({"let": {"a": "b", "b": "a"}, "reference": {"y": "a"}}, "depends on itself"),
        ({"name": "my op"}, "name: 'my op' must begin with a letter, and hold only"),
        ({"tensors": {"x": {}, "bias": ["col"]}}, "tensors.bias.shape: 'col': col is not"),
        ({"reference": {"y": "flip(x)"}}, r"flip is not a function; did you mean x\[:, ::-1\]"),
        ({"require": ["cols < 0"]}, "requires cols < 0"),
        ({"about": "x" * 70_000}, "64000 characters"),
    ],
)
def test_a_mistake_is_refused_with_its_file_field_and_cause(changes, words, tmp_path):
    (tmp_path / "mine.op.json").write_text(json.dumps(SOFTMAX | changes))
    with pytest.raises(BadInput, match=f"mine.op.json: .*{words}"):
        make_job({"cases": [{"op": "mine.op.json", "shape": [3, 8]}]}, tmp_path)


def test_shapes_that_do_not_fit_are_refused(tmp_path):
    tensors = {"x": {}, "bias": {"shape": ["rows"]}}
    (tmp_path / "mine.op.json").write_text(json.dumps(SOFTMAX | {"tensors": tensors}))
    with pytest.raises(BadInput, match=r"mine.op.json: reference\.y: shapes .* do not broadcast"):
        make_job({"cases": [{"op": "mine.op.json", "shape": [3, 8]}]}, tmp_path)
