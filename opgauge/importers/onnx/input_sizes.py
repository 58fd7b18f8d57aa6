"""Numbers for the sizes that a model's inputs give only by name."""

import re

from onnx import GraphProto, ValueInfoProto

from opgauge.importers.draft import JobDraft

LENGTHS = (128, 64, 16000)
"""The defaults to try: a text, one for a model with few positions, and a second of sound."""
_BY_NAME = (("batch|^[nb]$", 1), ("channel", 3), ("height|width|^[hw]$", 224))


def input_shapes(
    graph: GraphProto, draft: JobDraft, length: int
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """The shape of each input that has a rank, and the value of each named size."""
    weights = {weight.name for weight in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    shapes = dict(draft.choices.shapes)
    named = dict(draft.choices.dims)
    for value in inputs:
        for size, given in zip(declared_sizes(value), shapes.get(value.name, ()), strict=False):
            if isinstance(size, str):
                named.setdefault(size, given)
    places = _places(inputs)
    past = next((name for name in places if re.fullmatch(r"past_\w+", name)), "")
    new = past.removeprefix("past_")
    # Optimum writes "+ 1" however many tokens are new.
    totals = (f"total_{new}", f"{past} + 1")
    # A model with a cache gets one step of decoding.
    decoding = {past: length - 1, new: 1}

    def number(size: int | str, is_first: bool = False) -> int:
        if isinstance(size, int):
            return size
        if size not in named:
            terms = [past, new] if past and size in totals else re.split(r"\s*\+\s*", size)
            if len(terms) > 1:
                named[size] = sum(number(int(x) if x.isdecimal() else x) for x in terms)
            else:
                default = decoding.get(size) or _default(size, is_first, length)
                named[size] = draft.size(size, default, f"the size {size}{places.get(size, '')}")
        return named[size]

    for value in inputs:
        if value.name not in shapes and value.type.tensor_type.HasField("shape"):
            sizes = declared_sizes(value)
            shapes[value.name] = [
                number(size, axis == 0 and len(sizes) > 1) for axis, size in enumerate(sizes)
            ]
    return shapes, named


def declared_sizes(value: ValueInfoProto) -> list[int | str]:
    """A size without a name is called after its place, as in `x.0`."""
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else str(size.dim_param).strip("?") or f"{value.name}.{axis}"
        for axis, size in enumerate(value.type.tensor_type.shape.dim)
    ]


def _places(inputs: list[ValueInfoProto]) -> dict[str, str]:
    """Where each named size first stands, since a name such as `s70` tells nothing."""
    places: dict[str, str] = {}
    for value in inputs:
        for axis, size in enumerate(declared_sizes(value)):
            if isinstance(size, str):
                places.setdefault(size, f" (axis {axis} of {value.name})")
    return places


def _default(name: str, is_first: bool, length: int) -> int:
    for pattern, size in _BY_NAME:
        if re.search(pattern, name.lower()):
            return size
    return 1 if is_first else length
