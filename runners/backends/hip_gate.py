"""Holds a stream back while it is filled, so that the device never waits for Python."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cupy.cuda import compiler, driver, runtime

# It gives up after some 30 ms of reads across the bus, since the host may itself wait for the
# stream, as it does when the queue is full.
_SOURCE = """
__global__ void wait_for_host(const volatile unsigned* is_open) {
    for (int polls = 0; polls < 20000 && !*is_open; polls++) {}
}
"""
_ENTRY = "wait_for_host"
_MAPPED = 2


class Gate:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        binary, names = compiler.compile_using_nvrtc(
            _SOURCE, (), name_expressions=[_ENTRY], log_stream=None, cache_in_memory=True
        )
        self._function = driver.moduleGetFunction(driver.moduleLoadData(binary), names[_ENTRY])
        self._is_open = ctypes.c_uint.from_address(runtime.hostAlloc(4, _MAPPED))
        self._argument = ctypes.pointer(self._is_open)
        self._arguments = ctypes.pointer(self._argument)

    @contextmanager
    def closed(self) -> Iterator[None]:
        self._is_open.value = 0
        one_thread, arguments = (1, 1, 1, 1, 1, 1, 0), ctypes.addressof(self._arguments)
        driver.launchKernel(self._function, *one_thread, self._stream.ptr, arguments, 0)
        try:
            yield
        finally:
            self._is_open.value = 1
