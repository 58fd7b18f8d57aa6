"""Which other declaration a wrong output would be right under."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice

from opgauge.ops.case import Case

# The strictest value of a field comes first, and only the first that fits is told.
_COMMON = {
    "rounding": ["any"],
    "nonfinite": ["any"],
    "arithmetic": ["tf32", "stored", "f16"],
}


def hints(case: Case, passed: Collection[str], passes: Callable[[Case], bool]) -> list[str]:
    """`passed` are the tensors that the kernel was given, and `passes` judges its outputs anew."""
    specs = case.tensor_specs()

    def hint(field: str, other: Case) -> str | None:
        theirs, value = other.tensor_specs(), getattr(other, field)
        if any(specs.get(name) != spec for name, spec in theirs.items()):
            return None
        setting = f"{field} = {str(value).lower() if isinstance(value, bool) else value}"
        gone = [name for name in specs if name not in theirs]
        if gone and not set(gone) & set(passed):
            names = " and ".join(f"`{name}`" for name in gone)
            return f"{names} {'is' if len(gone) == 1 else 'are'} never passed: set {setting}"
        keeps_outputs = all(specs[name].role == "input" for name in gone)
        return f"passes with {setting}" if keeps_outputs and passes(other) else None

    found: list[str] = []
    for field, values in _choices(case):
        others = case.variations({field: value} for value in values)
        found += islice(filter(None, (hint(field, other) for other in others)), 1)
    return found


def _choices(case: Case) -> Iterator[tuple[str, list[bool] | list[str]]]:
    for name, field in case.definition.fields.items():
        own = getattr(case, name)
        if isinstance(own, bool):
            yield name, [not own]
        elif isinstance(own, str):
            yield name, sorted(set(field.values) - {own}, key=lambda value: (value == "any", value))
    for name, values in _COMMON.items():
        yield name, [value for value in values if value != getattr(case, name)]
