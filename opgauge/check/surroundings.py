"""Writes that landed where none belongs: in guards, gaps, padding and inputs."""

from collections.abc import Collection, Iterable

import numpy as np

from opgauge.check.host_buffer import HostBuffer, bits
from opgauge.check.memory import Memory
from opgauge.tensor.spec import Array
from opgauge.wire.verdict import Problem


def elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count:,} elements"


def trespasses_on(
    inputs: Collection[HostBuffer], outputs: Iterable[HostBuffer], memory: Memory
) -> list[Problem]:
    """Inputs that were damaged are written again."""
    problems = stray_writes((*outputs, *inputs), memory)
    for buffer in inputs:
        count, first = buffer.changes(memory)
        if count:
            message = (
                f"{buffer.name}: {count:,} of {buffer.stored.size:,} elements of this input "
                f"changed, the first at offset {first:,}"
            )
            problems.append(
                Problem(kind="input_modified", message=message, tensor=buffer.name, count=count)
            )
        if any(problem.tensor == buffer.name for problem in problems):
            buffer.upload(memory)
    return problems


def stray_writes(buffers: Iterable[HostBuffer], memory: Memory) -> list[Problem]:
    damage = ((buffer, buffer.guard_damage(memory)) for buffer in buffers)
    return [_stray_write(buffer, places) for buffer, places in damage if places.size]


def _stray_write(buffer: HostBuffer, places: Array) -> Problem:
    size = (buffer.home or buffer).stored.size
    before, after = places[places < 0], places[places >= size] - size + 1
    sides = []
    if before.size:
        sides.append(f"up to {-before[0]:,} before the start")
    if after.size:
        sides.append(f"up to {after[-1]:,} past the end")
    return Problem(
        kind="out_of_bounds",
        message=f"{buffer.name}: {elements(places.size)} written outside the tensor, "
        + " and ".join(sides),
        tensor=buffer.name,
        count=places.size,
        pattern=" and ".join(sides),
    )


def padding_problem(output: HostBuffer) -> Problem | None:
    """Of the host's copy. Gaps must stay as they were, and other padding must be 0."""
    layout, parts = output.spec.layout, [bits(part) for part in output.padding]
    if layout is None or layout.padding == "unspecified":
        return None
    poison = (output.home or output).poison_bits
    total = sum(part.size for part in parts)
    poisoned = sum(int(np.count_nonzero(part == poison)) for part in parts)
    if layout.padding == "gap":
        return _written_gaps(output.name, total - poisoned) if poisoned < total else None
    # Shifting a float's sign out lets -0 pass.
    count = sum(int(np.count_nonzero(part << int(output.spec.is_float))) for part in parts)
    if not count:
        return None
    return Problem(
        kind="unwritten" if count == poisoned else "mismatch",
        message=f"{output.name}: {count:,} of {total:,} padding lanes "
        f"{'never written' if count == poisoned else 'are not 0'}; they must be 0, unless "
        f"{output.name} is in the manifest's unspecified_padding",
        tensor=output.name,
        count=count,
        pattern="only the padding lanes",
        place="padding",
    )


def _written_gaps(name: str, count: int) -> Problem:
    return Problem(
        kind="out_of_bounds",
        message=f"{name}: {elements(count)} written in the gaps of the view",
        tensor=name,
        count=count,
        pattern="in the gaps of the view",
        place="padding",
    )
