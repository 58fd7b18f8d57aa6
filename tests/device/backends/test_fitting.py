"""A case is unsupported only if no candidate fits, also where only the driver can tell."""

import math

import pytest

from opgauge.kernel.plan import PastGridLimit
from opgauge.kernel.planner import Planner
from opgauge.ops import parse_case
from tests.device.runners.increment import CASE, increment, sized
from tests.support import image_kernels
from tests.support.devices import find_device, run_cases
from tests.support.drivers import driver_worker

USES_SHARED = "tile[i % TILE] = 1; barrier(); if (i < n) y[i] = x[i] + tile[i % TILE];"


def with_tiles(*sizes):
    fields = {"tune": {"T": list(sizes)}, "defines": {"TILE": "T"}}
    return increment("vulkan", USES_SHARED, prelude="shared float tile[TILE];", **fields)


def test_a_smaller_group_runs_where_the_kernel_refuses_the_first():
    kernel = increment(launch={"local": ["L"]}, tune={"L": [256, 512, 128, 32, 16]})
    with driver_worker("rusticl") as pair:
        (outcome,) = run_cases(*pair, [CASE], kernel=kernel)
    assert (outcome.verdict, outcome.config) == ("pass", {"L": 32})


@pytest.mark.parametrize("tune", ["none", "fast"])
def test_less_shared_memory_runs_where_the_first_has_no_room(worker, vulkan, tune):
    (outcome,) = run_cases(worker, vulkan, [CASE], kernel=with_tiles(1 << 20, 64), tune=tune)
    assert (outcome.verdict, outcome.config) == ("pass", {"T": 64})


def test_where_nothing_fits_the_default_says_why(worker, vulkan):
    (outcome,) = run_cases(worker, vulkan, [CASE], kernel=with_tiles(1 << 20, 1 << 19))
    assert outcome.verdict == "unsupported"
    assert f"{4 << 20} bytes of shared memory" in outcome.reason


def test_a_buffer_variant_takes_a_tensor_that_no_image_holds(worker, opencl):
    images = image_kernels.kernel(image_kernels.launch(image_kernels.CL_2D, image_kernels.CL_ADD))
    pointers = "__global const float4 *x, __global float4 *y"
    buffers = image_kernels.kernel(image_kernels.launch(pointers, "if (inside) y[i] = x[i] + 1;"))
    both = images.model_dump(exclude_defaults=True)
    both["variant"] += buffers.model_dump(exclude_defaults=True)["variant"]
    cases = [image_kernels.case(), image_kernels.case(opencl.limits.max_image_size[1] + 1, 4)]
    outcomes = run_cases(worker, opencl, cases, kernel=images.model_validate(both))
    assert [(each.verdict, each.variant) for each in outcomes] == [("pass", "0"), ("pass", "1")]


def test_on_rocm_a_grid_holds_fewer_than_four_billion_threads_in_a_row(hip_shim):
    _, device = hip_shim

    def grid(**fields):
        launch = {"global": ["shape[0] * 2**20"], "local": [256], **fields}
        planner = Planner(increment("hip", launch=launch), parse_case(sized(4096)), device)
        return planner.plan(planner.default()).steps[0].grid

    with pytest.raises(PastGridLimit):
        grid().require_room((256, 1, 1), device.limits)
    folded = grid(fold=True)
    folded.require_room((256, 1, 1), device.limits)
    assert math.prod(folded.size) * 256 == 1 << 32


def test_on_rocm_a_name_tells_the_chip_and_batches_are_graphs(hip_shim):
    """The stand-in launches nothing while it captures, and its graphs cannot be uploaded."""
    assert hip_shim[1].name.endswith("(gfx000, 4 units)")
    twice = increment("hip").model_dump(exclude_defaults=True)
    twice["variant"][0]["launch"][0]["repeat"] = {"turn": 2}
    (outcome,) = run_cases(*hip_shim, [CASE], kernel=increment().model_validate(twice))
    assert outcome.verdict == "pass", outcome.reason


@pytest.mark.gpu
def test_a_hip_source_has_the_headers_that_hipcc_has(worker):
    prelude = "#include <cfloat>\n#include <cstdint>\n#include <stdint.h>\n"
    body = "uint32_t at = i; if (i < n) y[at] = x[at] < FLT_MAX ? x[at] + 1 : n ? INFINITY : NAN;"
    kernel = increment("hip", body, prelude=prelude)
    (outcome,) = run_cases(worker, find_device(worker, "hip", "gpu"), [CASE], kernel=kernel)
    assert outcome.verdict == "pass", outcome.reason
