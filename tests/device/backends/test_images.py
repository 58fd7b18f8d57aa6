"""Each kind of image on real drivers: right kernels pass, and wrong ones fail under their name."""

from pathlib import Path

import pytest

from opgauge.base.errors import Unsupported
from opgauge.files import load_manifest
from opgauge.kernel.planner import Planner
from opgauge.ops import parse_case
from tests.support.devices import run_cases
from tests.support.image_kernels import (
    BY_ROWS,
    CL_2D,
    CL_ADD,
    CL_BUFFERS,
    IN_SLICES,
    VK_ADD,
    VK_BUFFERS,
    VK_FETCH,
    VK_SAMPLED,
    VK_STORAGE,
    case,
    kernel,
    launch,
)
from tests.support.system import require
from tests.zoo.hunt import SMALL, blame, conformance, size

EXAMPLES = Path(__file__).parents[3] / "examples/images"
SCRATCH = {"scratch": {"t": "prod(shape) * itemsize"}}


def in_two_passes(declarations, body):
    first = launch(declarations, body.replace(" + 1", ""), ("x", "t"))
    return kernel(first, launch(declarations, body, ("t", "y")), **SCRATCH)


# fmt: off
RIGHT = {
    "opencl": {
        "2D": kernel(launch(CL_2D, CL_ADD)),
        "one channel": kernel(launch(CL_2D, CL_ADD, lanes=1), image=BY_ROWS | {"channels": 1}),
        "over a buffer": kernel(launch(CL_BUFFERS, "if (inside) write_imagef(y, i, "
                                       "read_imagef(x, i) + 1);")),
        "3D": kernel(launch(CL_2D.replace("2d", "3d", 1), CL_ADD.replace("E, at", "E, deep")),
                     images={"x": IN_SLICES, "y": BY_ROWS}),
        "a sampler as an argument": kernel(launch(
            f"{CL_2D}, sampler_t own", CL_ADD.replace("EDGE", "own"), ("x", "y", "sampler()"))),
        "a read past the edge gives 0": kernel(launch(CL_2D, CL_ADD.replace(
            "+ 1", "+ 1 + read_imagef(x, EDGE, (int2)(width, at.y))"))),
        "its own size": kernel(launch(CL_2D, CL_ADD.replace(
            "inside", "all(at < get_image_dim(y))"))),
        "scratch": in_two_passes(CL_2D, CL_ADD),
        "an input as a pointer too": kernel(launch(
            f"{CL_2D}, __global const uchar *bytes", CL_ADD, ("x", "y", "x"))),
    },
    "vulkan": {
        "storage": kernel(launch(VK_STORAGE, VK_ADD)),
        "one channel": kernel(launch(VK_STORAGE, VK_ADD, lanes=1), image=BY_ROWS | {"channels": 1}),
        "sampled": kernel(launch(VK_SAMPLED, VK_FETCH.replace(
            "texelFetch(x, at, 0)", "textureLod(x, (at + 0.5) / vec2(width, height), 0)"))),
        "a read past the edge gives 0": kernel(
            launch(VK_SAMPLED, VK_FETCH.replace("+ 1", "+ 1 + textureLod(x, vec2(-3), 0)")),
            image=BY_ROWS | {"sampler": "sampler('clamp', 'unnormalized')"}),
        "a sampler of its own": kernel(launch(
            [") uniform texture2D x", VK_STORAGE[1], ") uniform sampler own"],
            VK_FETCH.replace("(x,", "(sampler2D(x, own),"), ("x", "y", "sampler()"))),
        "over a buffer": kernel(launch(VK_BUFFERS, "if (inside) imageStore(y, i, "
                                       "texelFetch(x, i) + 1);")),
        "3D": kernel(launch([each.replace("2D", "3D") for each in VK_SAMPLED],
                            VK_FETCH.replace(", at", ", deep")), image=IN_SLICES),
        "its own size": kernel(launch(VK_STORAGE, VK_ADD.replace(
            "+ 1", "+ (imageSize(x).x - width + 1)"))),
        "a write past the edge is dropped": kernel(launch(VK_SAMPLED, VK_FETCH.replace(
            "if (inside) ", "").replace("(x, at", "(x, min(at, ivec2(width, height) - 1)"))),
        "scratch": in_two_passes(VK_SAMPLED, VK_FETCH),
    },
}
WRONG = {
    "opencl": [
        ("unwritten", CL_2D, CL_ADD.replace("inside", "inside && i != 7")),
        ("out_of_bounds", CL_2D, CL_ADD.replace("inside", "at.x <= width && at.y < height")),
        ("out_of_bounds", CL_2D, CL_ADD.replace("inside", "at.x < width && at.y <= height")),
        ("mismatch", CL_2D, CL_ADD.replace("at) + 1", "at).yxzw + 1")),
        ("out_of_bounds", CL_BUFFERS, "if (inside) write_imagef(y, i, read_imagef(x, i + 1));"),
        ("input_modified", CL_2D.replace("read_only", "write_only"),
         "if (inside) { write_imagef(x, at, (float4)1); write_imagef(y, at, (float4)1); }"),
    ],
    "vulkan": [
        ("unwritten", VK_STORAGE, VK_ADD.replace("inside", "inside && i != 7")),
        ("out_of_bounds", VK_STORAGE, VK_ADD.replace("(x, at", "(x, at + ivec2(1, 0)")),
        ("mismatch", VK_SAMPLED, VK_FETCH.replace("0) + 1", "0).yxzw + 1")),
        ("out_of_bounds", VK_BUFFERS, "if (inside) imageStore(y, i + 1, texelFetch(x, i) + 1);"),
        ("input_modified", [VK_STORAGE[0].replace("readonly", ""), VK_STORAGE[1]],
         VK_ADD + "if (inside) imageStore(x, at, vec4(1));"),
    ],
}
# fmt: on
BEYOND_POCL = [
    RIGHT["opencl"]["one channel"],
    RIGHT["opencl"]["over a buffer"],
    *(kernel(launch(*parts)) for _, *parts in WRONG["opencl"] if parts[0] == CL_BUFFERS),
]


@pytest.fixture
def with_images(worker, device):
    if device.backend == "hip":
        pytest.skip("HIP has no images")
    return worker, device


def can_run(kernel, device):
    return not (device.driver.startswith("PoCL") and kernel in BEYOND_POCL)


def blamed(worker, device):
    cases = [case(), case(34, 132, "f16")]
    return [
        f"{name}: {outcome.verdict}: {outcome.reason}"
        for name, right in RIGHT[device.backend].items()
        if can_run(right, device)
        for outcome in run_cases(worker, device, cases, kernel=right, shrink=False)
        if outcome.verdict != "pass"
    ]


def assert_wrong_kernels_fail(worker, device):
    wanted, found = [], []
    for kind, *parts in WRONG[device.backend]:
        if can_run(wrong := kernel(launch(*parts)), device):
            (outcome,) = run_cases(worker, device, [case()], kernel=wrong, shrink=False)
            found.append(outcome.problems[0].kind if outcome.problems else outcome.reason)
            wanted.append(kind)
    assert found == wanted


def test_right_kernels_pass(with_images):
    assert blamed(*with_images) == []


def test_wrong_kernels_fail(with_images):
    assert_wrong_kernels_fail(*with_images)


def test_the_example_passes_conformance(with_images):
    worker, device = with_images
    example = load_manifest(EXAMPLES / f"geglu_{device.backend}.toml")
    cases = [each for each in conformance(example.op) if size(each) <= SMALL]
    outcomes, lines = blame(worker, device, example, cases)
    assert (lines, len(outcomes) > 5) == ([], True)


def test_on_intels_driver(intel):
    assert blamed(*intel) == []
    assert_wrong_kernels_fail(*intel)


def test_halves_in_2d_images_over_buffers(intel):
    body = "if (inside) write_imageh(y, at, read_imageh(x, EDGE, at) + 1.0h);"
    own = launch(CL_2D, body)
    own["source"] = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable" + own["source"]
    over = kernel(own, image=BY_ROWS | {"buffer": True})
    aligned, odd = run_cases(*intel, [case(6, 512, "f16"), case(6, 20, "f16")], kernel=over)
    assert aligned.verdict == "pass", aligned.reason
    assert odd.verdict == "unsupported"
    assert "rows take multiples of" in odd.reason


def test_a_device_without_them_points_to_intels(worker, opencl):
    over = kernel(launch(CL_2D, CL_ADD), image=BY_ROWS | {"buffer": True})
    for each in (over, *BEYOND_POCL[:2]):
        (outcome,) = run_cases(worker, opencl, [case(dtype="f16")], kernel=each)
        assert outcome.verdict == "unsupported"
        assert "extra `intel`" in outcome.reason
    limits = opencl.limits.model_copy(update={"max_image_size": (0, 0)})
    planner = Planner(over, parse_case(case()), opencl.model_copy(update={"limits": limits}))
    with pytest.raises(Unsupported, match="extra `intel`"):
        planner.default()


@pytest.mark.parametrize("cache", ["cold", "hot"])
def test_timed_runs_write_images_that_are_checked(with_images, cache):
    worker, device = with_images
    right = RIGHT[device.backend]["scratch"]
    (outcome,) = run_cases(worker, device, [case(64, 256)], kernel=right, bench=True, cache=cache)
    assert (outcome.verdict, outcome.reason) == ("pass", None)
    assert outcome.timing


def test_a_kernel_that_stops_writing_fails_when_timed(intel):
    """It is right in the two checked runs."""
    own = launch(CL_2D, "if (atomic_inc(&threads) < 2 * 64)" + CL_ADD, flags=["-cl-std=CL2.0"])
    own["source"] = "__global int threads = 0;" + own["source"]
    (checked,) = run_cases(*intel, [case()], kernel=kernel(own, name="a"))
    (timed,) = run_cases(*intel, [case()], kernel=kernel(own, name="b"), bench=True, shrink=False)
    assert (checked.verdict, timed.verdict) == ("pass", "fail")
    assert "failed in a timed run" in timed.notes[0]


def test_the_sanitizer_runs_image_kernels(worker, opencl):
    require("oclgrind")
    (outcome,) = run_cases(worker, opencl, [case()], kernel=RIGHT["opencl"]["2D"], sanitize=True)
    assert (outcome.verdict, outcome.not_sanitized) == ("pass", None)


WRITES_A_POINTER = launch("__global float *x, __global float *y", "", ("x", "t"))
MISFITS = {
    "list y in `images`": kernel(launch(CL_2D, CL_ADD), images={"x": BY_ROWS}),
    "list x in `images`": kernel(launch(VK_STORAGE, VK_ADD), images={"y": BY_ROWS}),
    "is r32f, but x has 5x6 rgba32f": kernel(launch(VK_STORAGE, VK_ADD, lanes=1)),
    "is a sampler in the shader": kernel(
        launch([*VK_STORAGE, ") uniform sampler s"], VK_ADD, "xyx")
    ),
    "as a 2D image, but it has 5x2x3": kernel(launch(CL_2D, CL_ADD), image=IN_SLICES),
    "t is passed as an image, and also as a buffer": kernel(
        WRITES_A_POINTER, launch(CL_2D, CL_ADD, ("t", "y")), **SCRATCH
    ),
}


@pytest.mark.parametrize("words", MISFITS)
def test_a_manifest_that_does_not_fit_its_kernel_is_told_why(worker, request, words):
    device = request.getfixturevalue(MISFITS[words].backend)
    (outcome,) = run_cases(worker, device, [case()], kernel=MISFITS[words])
    assert outcome.verdict == "compile_error"
    assert words in outcome.reason


def test_an_image_past_the_devices_size_is_unsupported(with_images):
    worker, device = with_images
    wide = case(1, 4 * device.limits.max_image_size[0] + 4)
    first = next(iter(RIGHT[device.backend].values()))
    (outcome,) = run_cases(worker, device, [wide], kernel=first)
    assert outcome.verdict == "unsupported"
    assert "2D images hold" in outcome.reason
