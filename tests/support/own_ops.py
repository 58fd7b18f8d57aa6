"""Ops of one formula, and NumPy functions that play their kernels."""

from opgauge.ops import parse_case
from opgauge.suite.domain import patterns_of
from tests.support.host_memory import examine
from tests.support.numpy_kernels import load, store


def own(formula, **tensors):
    op = {"name": "own", "axes": ["rows", "cols"], "tensors": {"x": {}, **tensors}}
    return {"op_file": op | {"reference": {"y": formula}}}


def findings_of(fields, kernel, **style):
    """`kernel` takes the inputs by name, and gives `y` or a dict of outputs."""
    case = parse_case({"data": "mixed"} | fields)

    def run(memory):
        specs = {name: spec for name, spec in memory.specs.items() if spec.role == "input"}
        inputs = {
            name: load(memory, name) if x.is_float else memory[name] for name, x in specs.items()
        }
        found = kernel(**inputs, **style)
        for name, values in (found if isinstance(found, dict) else {"y": found}).items():
            store(memory, name, values)

    return examine(case, run, runs=1)


def is_blamed(fields, kernel, **style):
    return bool(findings_of(fields, kernel, **style).problems)


def blaming(fields, kernel, **style):
    """The patterns of the op's suite that blame the kernel."""
    names = patterns_of(parse_case(fields))
    return [name for name in names if is_blamed(fields | {"data": name}, kernel, **style)]


def largest(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)
