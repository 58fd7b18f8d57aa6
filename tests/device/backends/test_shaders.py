"""How a Vulkan shader is built, specialized, and held to what its device has."""

import base64
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from opgauge.kernel.manifest import Manifest
from tests.support.devices import find_device, run_cases
from tests.support.system import require

CASE = {"op": "extra-fuse", "shape": [100], "tensors": {"x": {}}, "reference": {"y": "x + 1"}}
BUFFERS = """layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };"""
RIGHT = "if (i < 100) y[i] = x[i] + 1;"
FIXED, OPEN = "layout(local_size_x = 32) in;", "layout(local_size_x_id = 233) in;"


def shader(head=FIXED, body=RIGHT):
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x;\n{body} }}"
    return f"#version 450\n{head}\n{BUFFERS}\n{main}\n"


def kernel(*parts, files=None, launch=({},), **top):
    launches = [{"global": [100], **each} for each in launch]
    fields = {"name": "k", "op": "extra-fuse", "backend": "vulkan", "args": ["x", "y"]}
    fields |= {"source": "src/k.comp", "files": {"src/k.comp": shader(*parts), **(files or {})}}
    return Manifest.model_validate(fields | {"variant": [{"launch": launches}]} | top)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def target(request, worker):
    return find_device(worker, "vulkan", request.param)


@pytest.fixture
def run(worker, target):
    def outcome(manifest, **options):
        return run_cases(worker, target, [CASE], kernel=manifest, shrink=False, **options)[0]

    return outcome


def assert_verdict(outcome, verdict, words=""):
    assert outcome.verdict == verdict, outcome.reason
    assert words in (outcome.reason or "")


TYPED = f"""#extension GL_EXT_shader_explicit_arithmetic_types : require
{FIXED}
layout(constant_id = 0) const int WHOLE = 0;
layout(constant_id = 1) const bool FLAG = false;
layout(constant_id = 2) const float PART = 0;
layout(constant_id = 9) const uint64_t WIDE = 0;"""


def test_constants_take_their_types_from_the_shader(run):
    body = f"if (WHOLE == -3 && FLAG && PART == 2.0 && WIDE >> 40 == 1) {{ {RIGHT} }}"
    spec = {0: "-6 / 2", 1: "cols > 1", 2: 2, 9: "u64(2**40)"}
    assert_verdict(run(kernel(TYPED, body, spec=spec)), "pass")


def test_local_leaves_the_shaders_own_constants_alone(run):
    body = f"if (WHOLE == 0 && !FLAG && PART == 0) {{ {RIGHT} }}"
    assert_verdict(run(kernel(TYPED, body, local=[32])), "pass")


@pytest.mark.parametrize(
    ("spec", "verdict", "words"),
    [
        ({5: 1}, "compile_error", "no specialization constant 5; it has: 0 WHOLE, 1 FLAG"),
        ({0: 1.5}, "compile_error", "constant 0 is a 32-bit int, but is given 1.5"),
        ({1: 2}, "compile_error", "constant 1 is a bool, but is given 2"),
        ({0: 2**31}, "unsupported", "cannot hold 2147483648"),
    ],
)
def test_a_constant_that_does_not_fit_is_named(run, spec, verdict, words):
    assert_verdict(run(kernel(TYPED, spec=spec)), verdict, words)


@pytest.mark.parametrize(
    "fields", [{"spec": {233: 16}}, {"local": [16]}, {"spec": {233: 16}, "local": [16]}]
)
@pytest.mark.parametrize("version", ["1.1", "1.3"])
def test_spec_or_local_sets_the_work_group(run, fields, version):
    body = f"if (gl_WorkGroupSize.x == 16) {{ {RIGHT} }}"
    assert_verdict(run(kernel(OPEN, body, target=version, **fields)), "pass")


def test_spec_and_local_must_agree(run):
    assert_verdict(run(kernel(OPEN, spec={233: 16}, local=[8])), "compile_error", "local[0] is 8")


def test_the_tuner_tries_constants(worker, vulkan):
    variant = {"tune": {"L": [8, 16, 32]}, "launch": [{"global": [100], "spec": {233: "L"}}]}
    tuned = kernel(OPEN, f"if (gl_WorkGroupSize.x != 16) {{ {RIGHT} }}", variant=[variant])
    (outcome,) = run_cases(worker, vulkan, [CASE], kernel=tuned, tune="wide")
    verdicts = {each.config["L"]: each.verdict for each in outcome.tuning.landscape}
    assert verdicts == {8: "pass", 16: "fail", 32: "pass"}


def test_each_launch_has_its_own_module_and_takes_the_constants_it_has(run, tmp_path):
    head = f"{FIXED} layout(constant_id = 4) const uint FROM = 100;"
    (tmp_path / "k.comp").write_text(shader(head, f"if (i >= FROM) {{ {RIGHT} }}"))
    subprocess.run([require("glslangValidator"), "-V", "k.comp"], cwd=tmp_path, check=True)
    module = base64.b64encode((tmp_path / "comp.spv").read_bytes())
    both = kernel(FIXED, f"if (i < 50) {{ {RIGHT} }}", spec={4: 50}, launch=[{}, {"spirv": module}])
    assert_verdict(run(both), "pass")


HEADERS = {
    "lib/prelude.glsl": '#include "one.glsl"\n' + FIXED,
    "lib/one.glsl": "#define ONE 1",
    "more/plus.glsl": "float plus(float value) { return value + ONE; }",
}


def test_a_preamble_and_headers_need_no_extension_line(run):
    body = "if (i < 100) y[i] = plus(x[i]);"
    fields = {"files": HEADERS, "preamble": "lib/prelude.glsl", "include": ["more"]}
    assert_verdict(run(kernel("#include <plus.glsl>", body, **fields)), "pass")


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("src/k.comp", "/* not\n#version 310 es */\n#version 450 // so\n\nwrong;", "src/k.comp:5"),
        ("src/own.glsl", "\nwrong;", "src/own.glsl:2"),
        ("lib/one.glsl", "\n\nwrong;", "lib/one.glsl:3"),
    ],
)
def test_an_error_keeps_its_file_and_line(run, name, text, place):
    files = HEADERS | {"src/own.glsl": "", name: text}
    outcome = run(kernel('#include "own.glsl"', files=files, preamble="lib/prelude.glsl"))
    assert_verdict(outcome, "compile_error", place)


def test_robust_access_drops_stray_writes_only_on_request(run):
    unchecked = (FIXED, "y[i] = x[i] + 1;")
    assert_verdict(run(kernel(*unchecked, robust=True)), "pass")
    assert [problem.kind for problem in run(kernel(*unchecked)).problems] == ["out_of_bounds"]


def test_shared_memory_is_counted_once_it_is_specialized(run, target):
    head = f"{FIXED} layout(constant_id = 0) const uint N = 16; shared vec2 tile[2 * N];"
    body = f"tile[i % 32] = vec2(0); {RIGHT}"
    most = target.limits.local_memory // 16
    assert_verdict(run(kernel(head, body, spec={0: most})), "pass")
    assert_verdict(run(kernel(head, body, spec={0: most + 1})), "unsupported", "shared memory")


@pytest.mark.parametrize(
    ("feature", "extension", "one"),
    [
        ("subgroup_clustered", "KHR_shader_subgroup_clustered", "subgroupClusteredAdd(0.5, 2)"),
        ("subgroup_quad", "KHR_shader_subgroup_quad", "subgroupQuadSwapVertical(1.0)"),
        ("atomic_add_f32", "EXT_shader_atomic_float", "(atomicAdd(cell, 1.0), 1.0)"),
        ("clock", "EXT_shader_realtime_clock", "max(1.0, -float(clockRealtime2x32EXT().x))"),
    ],
)
def test_a_right_shader_runs_where_the_device_has_its_feature(run, target, feature, extension, one):
    head = f"#extension GL_{extension} : require\n{FIXED} shared float cell;"
    outcome = run(kernel(head, f"float one = {one}; if (i < 100) y[i] = x[i] + one;"))
    if feature in target.features:
        assert_verdict(outcome, "pass")
    else:
        assert_verdict(outcome, "unsupported", feature)


def test_subgroups_have_the_size_that_the_device_states(run):
    head = "#extension GL_KHR_shader_subgroup_arithmetic : require\nlayout(local_size_x = 128) in;"
    body = f"if (subgroupAdd(1) == SIZE) {{ {RIGHT} }}"
    assert_verdict(run(kernel(head, body, defines={"SIZE": "device.subgroup_size"})), "pass")


@pytest.fixture
def older(vulkan, monkeypatch):
    """The CPU device in this process, as it would be if it stopped at Vulkan 1.1 and had no
    clock."""
    from opgauge.runners.backends import vulkan_device

    monkeypatch.setattr(vulkan_device.vk, "VK_VERSION_MINOR", lambda version: 1)
    physical = next(p for p in vulkan_device.physical_devices() if p.device.kind == "cpu")
    return replace(physical, timestamp_bits=0)


def test_an_older_device_works_through_its_extensions(older, tmp_path):
    from opgauge.base.errors import Unsupported
    from opgauge.kernel.plan import Argument, Grid, Program
    from opgauge.runners.backends.base import Dispatch
    from opgauge.runners.backends.vulkan import Vulkan

    assert {"float16", "int8", "storage8"} <= set(older.device.features)
    assert "VK_KHR_shader_float16_int8" in older.features.extensions
    head = f"#extension GL_EXT_shader_explicit_arithmetic_types : require\n{FIXED}"
    (tmp_path / "k.comp").write_text(shader(head, "y[i] = float(float16_t(x[i]) + 1.0hf);"))
    context = Vulkan(older, tmp_path)
    with pytest.raises(Unsupported, match=r"SPIR-V 1\.5, and the device takes 1\.3"):
        context.compile(tmp_path, Program("k.comp", "main", target="vulkan1.2"), None)

    x, y, values = context.allocate(128), context.allocate(128), np.arange(32, dtype=np.float32)
    context.write(x, values.view(np.uint8))
    pipeline = context.compile(tmp_path, Program("k.comp", "main"), None)
    grid, arguments = Grid((1, 1, 1), "groups", None, 1), [Argument("buffer")] * 2
    (seconds,) = context.run([context.record([Dispatch(pipeline, grid, arguments, [x, y])])])
    context.read(y, values.view(np.uint8))
    assert (values.tolist(), seconds > 0) == (list(range(1, 33)), True)


def test_large_blocks_serve_again_within_an_eighth_of_the_memory(older, tmp_path, monkeypatch):
    from opgauge.runners.backends import vulkan_blocks
    from opgauge.runners.backends.vulkan import Vulkan

    limits = older.device.limits.model_copy(update={"memory": 1 << 30})
    device = older.device.model_copy(update={"limits": limits})
    context = Vulkan(replace(older, device=device), tmp_path)
    freed, free = [], vulkan_blocks.vk.vkFreeMemory
    monkeypatch.setattr(vulkan_blocks.vk, "vkFreeMemory", lambda *x: freed.append(free(*x)))
    regions = [context.allocate(20 << 20) for _ in range(6)]
    for region in regions:
        context.release(region)
    assert len(freed) == 2

    again, last = context.allocate(32 << 20), np.zeros(4, np.uint8)
    assert again.buffer.block in [each.buffer.block for each in regions[2:]]
    context.fill(again, 0x01020304)
    context.read(again.part(again.nbytes - 4, 4), last)
    assert last.tolist() == [4, 3, 2, 1]
    context.release(again)
    context.free_spares()
    assert len(freed) == 6
