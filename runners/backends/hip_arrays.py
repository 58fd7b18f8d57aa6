"""Device memory as CuPy arrays and torch tensors, with no copy, and graphs of their work."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from opgauge.base.errors import Unsupported
from opgauge.kernel.plan import Form
from opgauge.tensor.dtypes import TYPES

# In this mode, a capture fails if its thread waits for any stream.
_CAPTURE_THREAD_LOCAL = 1


@dataclass
class Graph:
    launch: Callable[[], None]
    results: Any
    """What the captured code returned. Each launch writes these arrays again."""
    pool: Any
    """Holds the memory that CuPy allocated during the capture."""


class CupyArrays:
    def __init__(self, ordinal: int, stream: Any) -> None:
        self._ordinal, self._stream = ordinal, stream

    @contextmanager
    def current(self) -> Iterator[None]:
        """Work goes to the executor's stream."""
        with self._stream:
            yield

    def array(self, address: int, form: Form) -> Any:
        return self._over(address, form, TYPES[form.dtype].numpy)

    def bits(self, address: int, form: Form) -> Any:
        """Always CuPy's, of unsigned integers, so that a copy keeps every NaN as it is."""
        return self._over(address, form, np.dtype(f"u{TYPES[form.dtype].numpy.itemsize}"))

    def bits_of(self, array: Any) -> Any:
        """Of an array of either library."""
        if not hasattr(array, "data_ptr"):
            return array.view(f"u{array.itemsize}")
        form = Form("", tuple(array.shape), tuple(array.stride()))
        return self._over(array.data_ptr(), form, np.dtype(f"u{array.element_size()}"))

    def capture(self, work: Callable[[], Any]) -> Graph:
        """After an exception the stream may still be capturing."""
        # Only another thread may allocate meanwhile, and a collection might free.
        with ThreadPoolExecutor(1, "", runtime.setDevice, (self._ordinal,)) as aside:
            pool = cupy.cuda.MemoryPool(lambda nbytes: aside.submit(_allocate, nbytes).result())
            gc.disable()
            try:
                with cupy.cuda.using_allocator(pool.malloc):
                    return Graph(*self._captured(work), pool)
            finally:
                gc.enable()

    def _captured(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        self._stream.begin_capture(_CAPTURE_THREAD_LOCAL)
        results = work()
        graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream), results

    def _over(self, address: int, form: Form, dtype: np.dtype[Any]) -> Any:
        size = dtype.itemsize
        memory = cupy.cuda.UnownedMemory(address, _reach(form) * size, None, self._ordinal)
        start = cupy.cuda.MemoryPointer(memory, form.offset * size)
        return cupy.ndarray(form.shape, dtype, start, tuple(step * size for step in form.strides))


class TorchArrays(CupyArrays):
    def __init__(self, ordinal: int, stream: Any) -> None:
        super().__init__(ordinal, stream)
        self._torch = torch = _import_torch()
        torch.cuda.set_device(ordinal)
        self._device = torch.device("cuda", ordinal)
        self._torch_stream = torch.cuda.ExternalStream(stream.ptr, self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._stream, self._torch.cuda.stream(self._torch_stream), self._torch.no_grad():
            yield

    def array(self, address: int, form: Form) -> Any:
        torch, dtype = self._torch, TYPES[form.dtype].numpy
        shape = (_reach(form) * dtype.itemsize,)
        interface = {"shape": shape, "typestr": "|u1", "data": (address, False), "version": 2}
        memory = SimpleNamespace(__cuda_array_interface__=interface)
        storage = torch.as_tensor(memory, device=self._device).untyped_storage()
        # Not a view of those bytes: torch.compile would trace through to its base.
        tensor = torch.empty(0, dtype=getattr(torch, dtype.name), device=self._device)
        return tensor.set_(storage, form.offset, form.shape, form.strides)

    def _captured(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        graph = self._torch.cuda.CUDAGraph()
        # It gives back the memory of earlier graphs, which a capture cannot.
        self._torch.cuda.empty_cache()
        graph.capture_begin(capture_error_mode="thread_local")
        results = work()
        graph.capture_end()
        return graph.replay, results


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise Unsupported(f"the worker's Python cannot import torch ({error})") from error
    if not torch.cuda.is_available():
        raise Unsupported(f"the worker's torch {torch.__version__} finds no GPU")
    return torch


def _allocate(nbytes: int) -> Any:
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(nbytes), 0)


def _reach(form: Form) -> int:
    """The elements from the start of its memory to its last."""
    steps = zip(form.shape, form.strides, strict=True)
    return form.offset + sum((size - 1) * stride for size, stride in steps) + 1
