import pytest

from opgauge.runners.timing.flags import timing_flags
from opgauge.runners.timing.timer import METHODS

GIB = 1 << 30
STEADY = {
    "samples": [1e-3] * 15,
    "nbytes": GIB,
    "canary": (1e-3, 1e-3),
    "best_canary": 1e-3,
    "method": METHODS["gpu"],
    "rotation_bytes": GIB,
    "cache_bytes": 50 << 20,
    "is_cold": True,
}


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        ({}, []),
        ({"canary": (1e-3, 1.1e-3)}, ["disturbed"]),
        ({"canary": (1.2e-3, 1.2e-3)}, ["throttled"]),
        ({"samples": [1e-3, 1.2e-3] * 8}, ["noisy"]),
        ({"samples": [1e-4] * 15}, ["implausible"]),
        ({"samples": [0.0] * 15}, ["implausible"]),
        ({"samples": [1e-4] * 15, "is_cold": False}, []),
        ({"nbytes": 1 << 20, "is_cold": False}, ["cache_resident"]),
    ],
)
def test_each_doubt_is_flagged(changes, flags):
    assert timing_flags(**STEADY | changes) == flags
