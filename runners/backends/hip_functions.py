"""Runs Python functions on a HIP stream. A checked run calls one, and a timed batch replays a
graph of its calls, so that no time of Python's is in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
from cupy.cuda import runtime

from opgauge.base.errors import InterfaceMismatch
from opgauge.kernel.plan import Argument, Form
from opgauge.runners.backends import base
from opgauge.runners.backends.hip_arrays import CupyArrays, Graph
from opgauge.runners.backends.python_function import Call, Function
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import is_reshape

# In every type, bytes of this make an ordinary number.
_UNTOUCHED = b"\x3c"
_ADVICE = (
    "It must not wait for the device or read from it, and a side stream must wait for the "
    "current stream and be joined to it"
)


@dataclass(frozen=True)
class _Run:
    call: Call
    written: list[Any]
    """The bits of all its outputs."""
    returned: dict[str, tuple[Form, Any]]
    """Those that it must return, with the bits of their buffers."""
    memory: list[range]


class Calls(base.Batch):
    def __init__(self, arrays: CupyArrays, dispatches: Sequence[base.Dispatch]) -> None:
        self._arrays = arrays
        self._function: Function = dispatches[0].kernel
        distinct = {id(dispatch): dispatch for dispatch in dispatches}
        with arrays.current():
            runs = {key: self._bound(dispatch) for key, dispatch in distinct.items()}
        self._runs = [runs[id(dispatch)] for dispatch in dispatches]
        self._graph: Graph | None = None

    def release(self) -> None:
        self._graph, self._runs = None, []

    def ready_for_timing(self) -> None:
        if self._graph is None:
            with self._arrays.current():
                self._require_whole_capture(self._runs[0])
                self._graph = self._captured(self._runs)

    def launch(self) -> None:
        with self._arrays.current():
            if self._graph is not None:
                self._graph.launch()
            else:
                for run in self._runs:
                    self._call(run)

    def collect(self) -> None:
        """After the clock has stopped."""
        if self._graph is not None:
            with self._arrays.current():
                for run, result in zip(self._runs, self._graph.results, strict=True):
                    self._take(run, result)

    def _bound(self, dispatch: base.Dispatch) -> _Run:
        def array(argument: Argument, region: base.Region) -> Any:
            scratch = Form("u8", (region.nbytes,), (1,))
            return self._arrays.array(region.buffer + region.offset, argument.form or scratch)

        written, returned, memory = [], {}, []
        for argument, region in zip(dispatch.arguments, dispatch.regions, strict=True):
            if region is None:
                continue
            start = region.buffer + region.offset
            memory.append(range(start, start + region.nbytes))
            if (form := argument.form) and form.is_written:
                written.append(self._arrays.bits(start, form))
                if argument.is_returned:
                    returned[argument.name] = form, written[-1]
        return _Run(self._function.bound(dispatch, array), written, returned, memory)

    def _call(self, run: _Run) -> None:
        try:
            with self._function.sources.in_use():
                result = run.call()
        finally:
            # It may have used any stream. After a fault on the device, this raises too.
            runtime.deviceSynchronize()
        self._take(run, result)
        runtime.deviceSynchronize()

    def _captured(self, runs: Sequence[_Run]) -> Graph:
        try:
            with self._function.sources.in_use():
                return self._arrays.capture(lambda: [run.call() for run in runs])
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise base.NotCapturable(
                f"the function cannot be captured into a graph for timing ({cause}). {_ADVICE}"
            ) from error

    def _require_whole_capture(self, run: _Run) -> None:
        """Work on an unrelated stream runs during the capture, and is missing from the graph. A
        replay then leaves elements alone that a call writes."""
        called = _left_alone(run, lambda: self._call(run))
        graph = self._captured([run])
        runtime.deviceSynchronize()

        def collect() -> None:
            self._take(run, graph.results[0])

        def replay() -> None:
            graph.launch()
            collect()

        _left_alone(run, collect)
        # A kernel whose low bits vary may meet the mark by chance.
        by_chance = sum(bits.size for bits in run.written) // 1000
        if _left_alone(run, replay) > called + by_chance:
            raise base.NotCapturable(
                f"some of the function's work is not on the stream that is timed. {_ADVICE}"
            )

    def _take(self, run: _Run, result: Any) -> None:
        """Swaps returned arrays with the outputs' buffers. So their memory is left poisoned, and
        a later run that gets it back cannot pass with what this one wrote."""
        pairs = []
        for name, array in _by_name(result, list(run.returned)).items():
            form, buffer = run.returned[name]
            _require_form(name, array, form)
            found = self._arrays.bits_of(array)
            pairs.append((found, buffer.copy()))
            buffer[...] = found.reshape(buffer.shape)
        for found, poison in pairs:
            if found.flags.c_contiguous and not any(found.data.ptr in x for x in run.memory):
                found[...] = poison.reshape(found.shape)


def _left_alone(run: _Run, work: Callable[[], None]) -> int:
    """How many elements of the outputs the work does not write."""
    marks = [int.from_bytes(_UNTOUCHED * bits.itemsize) for bits in run.written]
    for bits, mark in zip(run.written, marks, strict=True):
        bits.fill(mark)
    runtime.deviceSynchronize()
    work()
    pairs = zip(run.written, marks, strict=True)
    return sum(int(cupy.count_nonzero(bits == mark)) for bits, mark in pairs)


def _by_name(result: Any, names: list[str]) -> dict[str, Any]:
    if not names:
        return {}
    if isinstance(result, Mapping):
        return {name: result.get(name) for name in names}
    arrays = result if isinstance(result, tuple | list) else [result]
    if len(arrays) != len(names):
        raise InterfaceMismatch(
            f"the function must return {', '.join(names)}, but returns {len(arrays)} values"
        )
    return dict(zip(names, arrays, strict=True))


def _require_form(name: str, array: Any, form: Form) -> None:
    if not (isinstance(array, cupy.ndarray) or getattr(array, "is_cuda", False)):
        raise InterfaceMismatch(
            f"{name} is not in args, so the function must return it as an array on the device, "
            f"but it returns {type(array).__name__}"
        )
    found, wanted = str(array.dtype).removeprefix("torch."), TYPES[form.dtype].numpy.name
    # Both libraries give indices in 64 bits.
    is_index = found == "int64" and not TYPES[form.dtype].is_float
    if not ((found == wanted or is_index) and is_reshape(tuple(array.shape), form.shape)):
        raise InterfaceMismatch(
            f"{name} is {wanted} of shape {form.shape}, but the function returns {found} of "
            f"shape {tuple(array.shape)}"
        )
