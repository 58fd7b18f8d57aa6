"""Programs that a case carries: on real drivers, and what is refused before one sees them."""

import base64
import subprocess

import numpy as np
import pytest

from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.files import load_job
from opgauge.files.documents import read_document
from tests.support.cases import ExtraFuse
from tests.support.commands import opgauge
from tests.support.devices import run_cases
from tests.support.fused import EXAMPLES, fused
from tests.support.system import require

SHADER = (EXAMPLES / "gated_residual.comp").read_text()
FREE_SIZE = "local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2"

# Each thread writes the size of its launch.
GEOMETRY = f"""#version 450
layout({FREE_SIZE}) in;
layout(binding = 0) writeonly buffer Y {{ uint y[6]; }};
void main() {{
    if (gl_GlobalInvocationID != uvec3(0)) return;
    for (int i = 0; i < 3; ++i) {{ y[i] = gl_NumWorkGroups[i]; y[3 + i] = gl_WorkGroupSize[i]; }}
}}"""
ENDLESS = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) volatile buffer Y { uint y[]; };
#define FOREVER(i) for (uint i = 0u; y[0] != 1u; ++i)
void main() { FOREVER(a) FOREVER(b) FOREVER(c) y[0] = 2u * (a + b + c); }"""


@pytest.fixture(scope="module")
def spirv(tmp_path_factory):
    require("glslangValidator")
    binary = tmp_path_factory.mktemp("spirv") / "shader.spv"
    source = EXAMPLES / "gated_residual.comp"
    subprocess.run(["glslangValidator", "-V", "--quiet", "-o", binary, source], check=True)
    return binary.read_bytes()


def residual(code=SHADER, **changes):
    """The example, with its program as GLSL text or as SPIR-V bytes."""
    (case,) = read_document(EXAMPLES / "gated_residual.toml")["cases"]
    as_spirv = isinstance(code, bytes)
    language = {"glsl": None, "spirv": base64.b64encode(code)} if as_spirv else {"glsl": code}
    return validate(ExtraFuse, case | {"program": case["program"] | language | changes})


def table(without=None, *added):
    bindings = residual().brief()["program"]["bindings"]
    return [item for item in bindings if item["binding"] != without] + list(added)


def launch_of(wanted, code=GEOMETRY, **sizes):
    program = {"glsl": code, "bindings": [{"binding": 0, "tensor": "y"}], **sizes}
    return fused([6], {}, {"program": program, "expected": {"y": wanted}}, y={"dtype": "u32"})


@pytest.mark.parametrize("name", ["generated", "gated_residual", "softmax", "dequantise"])
def test_the_examples_load(name):
    (case,) = load_job(EXAMPLES / f"{name}.toml").cases
    assert case.has_custom_code == (name != "generated")


def test_the_examples_pass(worker, device):
    cases = [case for path in sorted(EXAMPLES.glob("*.toml")) for case in load_job(path).cases]
    outcomes = run_cases(worker, device, [case for case in cases if case.runs_on(device.backend)])
    assert [outcome.verdict for outcome in outcomes] == ["pass", "pass"]


def test_the_hip_example_passes_on_the_host(hip_shim):
    (outcome,) = run_cases(*hip_shim, load_job(EXAMPLES / "dequantise.toml").cases)
    assert outcome.verdict == "pass"


def test_an_imported_op_passes_and_fails_with_one_constant_changed(worker, vulkan, tmp_path):
    job = tmp_path / "job.json"
    references = ["--reference", "total=x * gain + r", "--reference", "y=leaky_relu(total, 0.125)"]
    opgauge("import", EXAMPLES / "model.mnn.json", "-o", job, *references)
    good = load_job(job).cases[0]
    job.write_text(job.read_text().replace('"f32": [0.125]', '"f32": [0.12501]'))
    right, wrong = run_cases(worker, vulkan, [good, load_job(job).cases[0]])
    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert [(problem.kind, problem.tensor) for problem in wrong.problems] == [("mismatch", "y")]


def test_the_local_size_is_tuned_in_three_dimensions(worker, vulkan):
    program = {
        "glsl": f"""#version 450
            layout({FREE_SIZE}) in;
            layout(binding = 0) writeonly buffer Y {{ float y[2][2][2]; }};
            void main() {{
                uvec3 at = gl_GlobalInvocationID;
                y[at.z][at.y][at.x] = at.z * 100 + at.y * 10 + at.x;
            }}""",
        "global_size": [2, 2, 2],
        "bindings": [{"binding": 0, "tensor": "y"}],
    }
    case = fused([2, 2, 2], "index(0) * 100 + index(1) * 10 + index(2)", {"program": program})
    (outcome,) = run_cases(worker, vulkan, [case], tune="fast")
    assert (outcome.verdict, outcome.config_source) == ("pass", "tuned")
    assert (outcome.tuning.space, set(outcome.config)) == (8, {"LX", "LY", "LZ"})
    assert {tried.verdict for tried in outcome.tuning.landscape} == {"pass"}


def test_a_launch_is_as_given(worker, vulkan):
    fixed = GEOMETRY.replace(FREE_SIZE, "local_size_x = 24, local_size_y = 2")
    own = GEOMETRY.replace(FREE_SIZE, f"local_size_x = 16) in; layout({FREE_SIZE}")
    cases = [
        launch_of([3, 2, 5, 4, 2, 1], group_count=[3, 2, 5], local_size=[4, 2], global_size=[9]),
        launch_of([3, 1, 1, 16, 1, 1], own, group_count=[3]),
        launch_of([13, 4, 1, 8, 2, 1], global_size=[100, 7], local_size=[8, 2]),
        launch_of([5, 4, 1, 24, 2, 1], fixed, global_size=[100, 7]),
    ]
    assert [outcome.verdict for outcome in run_cases(worker, vulkan, cases)] == ["pass"] * 4


def test_a_fixed_local_size_is_said_to_be_beyond_tuning(worker, vulkan):
    case = residual(SHADER.replace(FREE_SIZE, "local_size_x = 24"))
    (outcome,) = run_cases(worker, vulkan, [case], tune="fast")
    assert (outcome.verdict, outcome.tuning) == ("pass", None)
    assert any("tuned" in note and "24" in note for note in outcome.notes)


def test_expected_values_stand_in_for_a_reference(worker, opencl):
    program = {
        "opencl": """__kernel void affine(__global float* y, __global const float* x,
                                          __constant float* terms, int2 range) {
            int i = get_global_id(0);
            if (i >= range.x && i < range.y) y[i] = x[i] * terms[0] + terms[1];
        }""",
        "entry": "affine",
        "global_size": [5],
        "bindings": [
            {"binding": 3, "i32": [0, 5]},
            {"binding": 1, "tensor": "x"},
            {"binding": 2, "f32": [0.1, 2]},
            {"binding": 0, "tensor": "y"},
        ],
    }
    x = np.arange(5.0)
    given = {"program": program, "inputs": {"x": x.tolist()}}
    cases = [
        fused([5], {}, given | {"expected": {"y": (x * slope + 2).tolist()}}, x={})
        for slope in (0.1, 0.1001)
    ]
    assert [outcome.verdict for outcome in run_cases(worker, opencl, cases)] == ["pass", "fail"]


def test_a_shader_that_never_ends_is_a_timeout_and_the_next_job_passes(worker, vulkan):
    assert vulkan.kind == "cpu", "this would hang a GPU"
    endless = launch_of([0] * 6, ENDLESS, group_count=[65_535, 65_535])
    (hung,) = run_cases(worker, vulkan, [endless], timeout_s=1)
    (following,) = run_cases(worker, vulkan, [residual()])
    assert (hung.verdict, following.verdict) == ("timeout", "pass")


def test_what_only_a_worker_can_find(worker, vulkan, spirv):
    # One float multiplication becomes an integer one, which reflection alone cannot see.
    words = np.frombuffer(spirv, np.uint32).copy()
    words[np.flatnonzero(words == (5 << 16 | 133))[0]] -= 1
    cases = {
        "spirv-val": residual(words.tobytes()),
        "binding 4 is missing": residual(bindings=table(4)),
        "binding 6 is a uniform": residual(bindings=table(6, {"binding": 6, "i32": [100, 37]})),
        "'slop'": residual(SHADER.replace("* slope", "* slop")),
    }
    for words, outcome in zip(cases, run_cases(worker, vulkan, list(cases.values())), strict=True):
        assert outcome.verdict == "compile_error"
        assert words in f"{outcome.reason} {outcome.log}"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bindings": table(4)}, "binding 4 is missing: the shader uses it"),
        ({"bindings": table(None, {"binding": 2, "tensor": "r"})}, "binding 2 is given twice"),
        (
            {"bindings": table(6, {"binding": 6, "i32": [100, 37]})},
            "binding 6 is a uniform buffer in the shader, but is given as storage",
        ),
        (
            {"bindings": table(7, {"binding": 7, "f32": [0.1], "uniform": True})},
            "binding 7 is a storage buffer in the shader, but is given as uniform",
        ),
        ({"bindings": table(2, {"binding": 2, "tensor": "z"})}, "z is none of the tensors"),
        ({"bindings": table(1, {"binding": 1, "tensor": "x"})}, "no binding holds the output y"),
        ({"bindings": table(7, {"binding": 7})}, "exactly one of tensor"),
        ({"entry": "gated"}, "no compute entry point 'gated'; it has: main"),
        ({"global_size": None}, "needs global_size"),
        ({"glsl": SHADER}, "exactly one of spirv, glsl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_spirv_is_held_against_its_table(spirv, changes, words):
    with pytest.raises(BadInput, match=words):
        residual(spirv, **changes)


def test_a_module_is_truncated_wherever_it_is_cut(spirv):
    for length in range(4, len(spirv), 22):
        with pytest.raises(BadInput, match=r"program: .*truncated"):
            residual(spirv[:length])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"opencl": "kernel.cl"}, "the service opens no paths"),
        ({"entry": "main"}, "opencl needs entry"),
        ({"local_size": None}, "with group_count, opencl needs local_size"),
        ({"bindings": [{"binding": 1, "tensor": "y"}]}, "binding 0 is missing"),
    ],
)
def test_a_c_program_is_whole(changes, words):
    (case,) = load_job(EXAMPLES / "softmax.toml").cases
    with pytest.raises(BadInput, match=words):
        validate(ExtraFuse, case.brief() | {"program": case.brief()["program"] | changes})
