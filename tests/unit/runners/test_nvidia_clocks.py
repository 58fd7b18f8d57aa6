"""The idle CUDA context, against a stand-in for the driver's library."""

import ctypes
from types import SimpleNamespace

import pytest

from opgauge.runners.backends import nvidia_clocks


@pytest.mark.parametrize(("processor", "opened"), [("pci-0000:3b:00", [5]), ("gpu", [])])
def test_only_the_timed_gpu_is_opened(monkeypatch, processor, opened):
    def look_up(device, address):
        device._obj.value = 5
        return address != b"0000:3b:00.0"

    found = []
    cuda = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGetByPCIBusId=look_up,
        cuDevicePrimaryCtxRetain=lambda context, device: found.append(device.value),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: cuda)
    nvidia_clocks.hold.__wrapped__(processor)
    assert found == opened
