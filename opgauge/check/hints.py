"""Which other declaration a wrong output would be right under."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice, starmap

from opgauge.ops.case import Case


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
    for changes in _choices(case):
        others = ((field, x) for field, value in changes for x in case.variations([{field: value}]))
        found += islice(filter(None, starmap(hint, others)), 1)
    return found


def _choices(case: Case) -> Iterator[list[tuple[str, object]]]:
    """Lists of changes, the strictest first. Only the first of a list that fits is told."""
    for name, field in case.definition.fields.items():
        own = getattr(case, name)
        if isinstance(own, bool):
            yield [(name, not own)]
        elif isinstance(own, str):
            values = sorted(set(field.values) - {own}, key=lambda value: (value == "any", value))
            yield [(name, value) for value in values]
    coarser = ("tf32" if case.dtype == "f32" else "stored", "f16")
    looser = [("nonfinite", "any"), ("rounding", "any"), *(("arithmetic", x) for x in coarser)]
    yield [(name, value) for name, value in looser if value != getattr(case, name)]
