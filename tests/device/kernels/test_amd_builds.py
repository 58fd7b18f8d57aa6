import os
import subprocess
from pathlib import Path

import pytest

from opgauge.kernel.planner import source_tree
from opgauge.runners import backends
from opgauge.runners.backends.base import c_source
from opgauge.runners.executor import cache
from tests.device.kernels.paths import PATHS, plan_of
from tests.support.system import require

HEADERS = Path(backends.__file__).with_name("hip_headers")


@pytest.mark.parametrize(("architecture", "wave"), [("gfx90a", 64), ("gfx1030", 32)])
def test_hip_sources_compile_for_amd(hip_shim, tmp_path, architecture, wave):
    hipcc = require("hipcc")
    _, device = hip_shim
    device = device.model_copy(
        update={"limits": device.limits.model_copy(update={"subgroup_size": wave})}
    )
    compiled = set()
    for case, choice in PATHS:
        manifest, plan = plan_of(case, choice, device)
        folder = tmp_path / case.op
        cache.write_sources(folder, lambda manifest=manifest: source_tree(manifest))
        # hipcc takes seconds, so each source is compiled in one form.
        for program in (step.program for step in plan.steps):
            if program.source in compiled:
                continue
            compiled.add(program.source)
            unit = tmp_path / "unit.hip"
            signature = f'#define OPGAUGE_ENTRY {program.entry}\n#include "{HEADERS}/after.h"\n'
            unit.write_text(c_source(folder, program) + signature)
            options = [f"--offload-arch={architecture}", "-std=c++17", f"-I{folder / case.op}"]
            done = subprocess.run(
                [hipcc, "--genco", *options, unit, "-o", tmp_path / "unit.co"],
                env=os.environ | {"HIP_PLATFORM": "amd"},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            assert program.entry.encode() in (tmp_path / "unit.co").read_bytes()
    assert len(compiled) == 6
