"""A preamble and include folders serve every back end."""

from opgauge.kernel.manifest import Manifest
from tests.device.runners.increment import CASE, increment
from tests.support.devices import run_cases


def assert_builds(worker, device):
    kernel = increment(device.backend, "if (i < n) y[i] = x[i] + ONE;", prelude="#include <a.h>\n")
    files = kernel.files | {"lib/a.h": "#ifdef EARLY\n#define ONE 1\n#endif\n"}
    fields = {"files": files, "include": ["lib"], "preamble": "#define EARLY"}
    kernel = Manifest.model_validate(kernel.model_dump() | fields)
    (outcome,) = run_cases(worker, device, [CASE], kernel=kernel)
    assert outcome.verdict == "pass", outcome.reason


def test_a_preamble_comes_first_and_headers_are_found(worker, device):
    assert_builds(worker, device)


def test_the_same_holds_for_hip_on_the_host(hip_shim):
    assert_builds(*hip_shim)
