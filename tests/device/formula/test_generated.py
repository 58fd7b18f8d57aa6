"""Generated kernels on real drivers, against the reference."""

import itertools
import math

import numpy as np
import pytest

from opgauge.kernel.planner import Planner
from opgauge.kernels import generated_kernel
from opgauge.ops.inputs import generate
from opgauge.suite import suites
from opgauge.wire.timing import Choice
from tests.device.kernels.paths import as_on_a_gpu
from tests.support.devices import run_cases
from tests.support.fused import fused, worked_out
from tests.support.random_formulas import random_case
from tests.support.system import require

SEEDS = range(12)


def failures(worker, device, cases):
    """Each wrong output with its formula."""
    found = []
    for case, outcome in zip(cases, run_cases(worker, device, cases, shrink=False), strict=True):
        if outcome.verdict != "pass":
            wrong = [f"{case.reference.get(p.tensor)}: {p.message}" for p in outcome.problems]
            found += wrong or [f"{outcome.verdict}: {outcome.reason}"]
    return found


def on_every_pair(values, dtype, formulas):
    """One case whose `a` and `b` meet in every combination, in a whole tile and in the rest."""
    a, b = zip(*itertools.product(values, repeat=2), strict=True)
    repeats = 2048 // len(a) + 2
    reference = {f"y{place}": text for place, text in enumerate(formulas)}
    tensors = {name: {"dtype": dtype} for name in ("a", "b", *reference)}
    inputs = {"a": list(a) * repeats, "b": list(b) * repeats}
    return fused([len(a) * repeats], reference, {"inputs": inputs}, **tensors)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions(worker, device, seed):
    assert failures(worker, device, [random_case(seed)]) == []


def test_on_hip(hip_shim):
    cases = [*suites.expand("smoke", "extra-fuse"), random_case(0), random_case(1)]
    cases += [eight_bit_cases()[1], view_cases()[1]]
    assert failures(*hip_shim, cases) == []


def test_the_random_expressions_are_held_tightly():
    """They would pass just as well if their bounds allowed anything."""
    shares = []
    for case in map(random_case, SEEDS):
        specs = case.tensor_specs().items()
        inputs = {name: generate(case, name, x, 0) for name, x in specs if x.role == "input"}
        for wanted, bound in worked_out(case, inputs).values():
            shares.append(np.mean(bound <= 2e-3 * np.fmax(np.abs(wanted), 1)))
    assert np.mean(shares) > 0.9


def test_floats_at_their_edges(worker, device):
    sizes = (0.0, 1e-20, 1e-3, 0.24, 0.26, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, math.inf)
    values = [*sizes, *(-size for size in sizes), math.nan]
    of_two = ["a / b", "minimum(a, b)", "maximum(a, b)", "fmin(a, b)", "a <= b", "a != b"]
    of_two += ["(a + (abs(a) == 1e-20)) ** b", "a ** 3", "a - a + 0 * b", "where(a > b, a, b)"]
    of_one = ["sqrt", "rsqrt", "exp", "log", "log2", "sin", "atan", "tanh", "erf", "round", "ceil"]
    of_one += ["trunc", "f16", "bf16", "isnan", "isinf", "sign", "silu", "softplus", "reciprocal"]
    ordinary = on_every_pair(values, "f32", [*of_two, *(f"{name}(a)" for name in of_one)])
    # Halfway between two f16 or bf16 values, at the ends of f16, and at the end of f32.
    values = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8, 2.0**-25, 3 * 2.0**-25]
    values += [65519.0, -65520.0, 89.0, 1e38, 3e38]
    extreme = on_every_pair(values, "f32", ["f16(a)", "bf16(a)", "a / b", "tanh(a)", "cosh(a)"])
    assert failures(worker, device, [ordinary, extreme]) == []


def test_a_choice_between_the_compared_values_is_no_max_or_min(worker, device):
    """Those would pass over a NaN."""
    tests = ["a > b", "a >= b", "a < b", "not a < b", "not a <= b", "a == b", "a != b"]
    formulas = [f"where({test}, {pair})" for test in tests for pair in ("a, b", "b, a")]
    formulas += ["where(a < 0, 0, a)", "where(a > 0, a, 0)", "where(a < 0, -a, a)"]
    formulas += ["where(a > 1, 1, where(a < 0, 0, a))", "where(a + 1 > b, a + 1, b)"]
    formulas += ["relu(a)", "clip(a, 0, 1)", "leaky_relu(a)", "fmax(a, b)"]
    values = [0.0, 0.5, -2.0, 3.0, math.inf, -math.inf, math.nan]
    assert failures(worker, device, [on_every_pair(values, "f32", formulas)]) == []


def test_integers_at_their_edges(worker, device):
    formulas = [f"a {symbol} b" for symbol in ("+", "-", "*", "//", "%", "<<", ">>", "<")]
    formulas += ["-a", "abs(a)", "minimum(a, b)"]
    signed = on_every_pair([0, 1, -1, 7, -7, 33, 2**31 - 1, -(2**31)], "i32", formulas)
    unsigned = on_every_pair([0, 1, 7, 33, 2**31, 2**32 - 1], "u32", formulas)
    assert failures(worker, device, [signed, unsigned]) == []


def eight_bit_cases():
    tensors = {"q": {"dtype": "i8"}, "zero": {"dtype": "u8", "shape": [51, 1]}, "x": {}}
    outputs = {"wrapped": {"dtype": "i8"}, "byte": {"dtype": "u8"}}
    formulas = {"y": "(q - zero) * x", "wrapped": "q * 3 + zero", "byte": "u8(q) ^ i8(zero)"}
    fields = {"dtype": "f16", "data": "wide"}
    return [fused([51, cols], formulas, fields, **tensors, **outputs) for cols in (176, 177)]


def view_cases():
    formulas = [
        "x[:, :48] * gelu(x[:, 48:])",
        "x[:, 1:49] - x[::-1, ::2]",
        "x[1:, 3:] - x[:-1, :-3] + x[0, 3:] * x[1:, 5, None]",
        "transpose(x) + reshape(x, (96, 97))",
        "reshape(x, (97, 48, 2))[..., 1] + x[3, 4]",
        "reshape(x, -1)[8:] - reshape(x, -1)[:-8] * reshape(x, -1)[1:-7]",
        "swapaxes(reshape(x, (97, 4, 24)), 0, 1)",
        "x[2, 3] * 2",
    ]
    return [fused([97, 96], text, {"dtype": "f16"}, x={}) for text in formulas]


def test_tensors_of_eight_bits(worker, device):
    assert failures(worker, device, eight_bit_cases()) == []


def test_slices_transposes_and_reshapes_of_inputs(worker, device):
    assert failures(worker, device, view_cases()) == []


def test_the_suites_pass(worker, device):
    cases = [*suites.expand("smoke", "extra-fuse"), *suites.expand("conformance", "extra-fuse")]
    assert len({generated_kernel(case, device.backend).hash for case in cases}) <= 16
    assert failures(worker, device, cases) == []


def test_any_name_and_any_comment_compile(worker, device):
    names = ("float", "input", "L", "size", "main", "x_", "x__by16", "u32")
    reference = {"out": " + ".join(names) + " # */ \u00e9 ??/\\\n + 1", "compute": "2.5"}
    assert failures(worker, device, [fused([3, 700], reference, **{x: {} for x in names})]) == []


def test_operands_of_one_element(worker, device):
    text = "x * s + index(0) + index(-1)"
    cases = [fused(shape, text, x={}, s={"shape": [1]}) for shape in ([1, 1], [1, 4099])]
    assert failures(worker, device, cases) == []


def test_the_lanes_that_are_not_the_default_are_right(worker, device):
    """A GPU gives small cases half the lanes, and a CPU gives them all."""
    for case in [*view_cases(), *map(random_case, SEEDS[:4])]:
        kernel = generated_kernel(case, device.backend)
        lanes = (max if device.kind == "gpu" else min)(kernel.variant[0].tune["LANES"])
        choice = Choice(variant="0", config={"L": 64, "VECTORS": 1, "LANES": lanes})
        (outcome,) = run_cases(worker, device, [case], kernel=kernel, tunings={kernel.hash: choice})
        assert (outcome.verdict, outcome.config) == ("pass", choice.config)


def test_strides_as_constants(worker, device):
    for text in ("x[:, :2048] * gelu(x[:, 2048:])", "x[::-1, 1::2] - x[0, :2048]"):
        case = fused([3, 4096], text, {"dtype": "f16"}, x={})
        kernel = as_on_a_gpu(generated_kernel(case, device.backend))
        planner = Planner(kernel, case, device)
        assert ("KNOWN_size1", "2048") in planner.plan(planner.default()).steps[0].program.defines
        assert [x.verdict for x in run_cases(worker, device, [case], kernel=kernel)] == ["pass"]


@pytest.mark.parametrize(("local", "vectors", "lanes"), [(64, 4, 4), (1024, 1, 8), (128, 2, 8)])
def test_other_tunings_are_right(worker, device, local, vectors, lanes):
    case = fused([51, 5, 37], "x * row + index(0)", {"dtype": "f16"}, x={}, row={"shape": [37]})
    choice = Choice(variant="0", config={"L": local, "VECTORS": vectors, "LANES": lanes})
    kernel = generated_kernel(case, device.backend)
    (outcome,) = run_cases(worker, device, [case], kernel=kernel, tunings={kernel.hash: choice})
    assert (outcome.verdict, outcome.config) == ("pass", choice.config)


def test_more_work_groups_than_a_row_of_the_grid_holds(worker, vulkan):
    case = fused([65_536 * 256 + 5], "index()", y={"dtype": "i32"})
    choice = Choice(variant="0", config={"L": 64, "VECTORS": 1, "LANES": 4})
    tunings = {generated_kernel(case, "vulkan").hash: choice}
    (outcome,) = run_cases(worker, vulkan, [case], tunings=tunings)
    assert (outcome.verdict, outcome.config) == ("pass", choice.config)


def test_no_access_leaves_a_tensor(worker, opencl):
    """Guard bands cannot show a stray read whose value goes unused. Oclgrind can."""
    require("oclgrind")
    tensors = {"x": {}, "row": {"shape": [37]}, "column": {"shape": [57, 1]}}
    case = fused([57, 37], "x * row + column", {"dtype": "bf16"}, **tensors)
    kernel = generated_kernel(case, "opencl")
    (outcome,) = run_cases(worker, opencl, [case], kernel=kernel, sanitize=True)
    assert (outcome.verdict, outcome.notes) == ("pass", [])
