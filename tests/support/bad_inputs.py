"""Wrong input of a megabyte or two, of each kind that is costly to refuse, and the ways in.

As a program, it sends each under a cap on memory, and prints the refusals as JSON.
"""

import json
import resource
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import psutil

from opgauge import BadInput, Client, load_job, load_manifest
from opgauge.gate.known_file import load_known_failures
from opgauge.service.settings import Settings
from tests.support.services import FakeRunner, client_of, fake_device, service_with, timed

MEGABYTE = 1_000_000
MEMORY_PER_BYTE = 100

CASE = {"op": "layernorm", "shape": [2, 4]}
LAUNCH = {"entry": "run", "args": ["x", "y"], "global": [1]}
MANIFEST = 'name = "k"\nop = "layernorm"\nbackend = "opencl"\n[[variant]]\nsource = "{}"\n'


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def names(count, value=0):
    return {f"k{number}": value for number in range(count)}


def case(**fields):
    return {"cases": [CASE | fields]}


def fused(formula, **tensors):
    fields = {"op": "extra-fuse", "shape": [2], "tensors": {"x": {}} | tensors}
    return {"cases": [fields | {"reference": {"y": formula}}]}


def formulas(texts):
    return {"cases": [fused(text)["cases"][0] for text in texts]}


def own_op(**fields):
    op = {"name": "own", "axes": ["n"], "tensors": {"x": {}}, "reference": {"y": "x"}} | fields
    return {"op": "own", "op_file": op, "shape": [2]}


def manifest(**variant):
    variant = {"source": "{}", "launch": [LAUNCH]} | variant
    return {"name": "k", "op": "layernorm", "backend": "opencl", "variant": [variant]}


def kernel(**variant):
    return case() | {"kernel": manifest(**variant)}


def chain(first, link, count):
    """YAML in which each anchor uses the one before it."""
    lines = [f"a{n}: &a{n} " + link.replace("*", f"*a{n - 1}") for n in range(1, count)]
    return "\n".join([f"a0: &a0 {first}", *lines])


def reported(**timing):
    outcome = timed().model_dump(mode="json")
    outcome["timing"] |= timing
    return {"attempt": 1, "results": [{"index": 0, "outcome": outcome}]}


JOBS = {
    "a shape of zeros": lambda: case(shape=[0] * 1_000_000),
    "a shape as text": lambda: case(shape="1x" * 500_000),
    "unknown fields": lambda: case() | names(100_000),
    "unknown fields of a case": lambda: case(**names(100_000)),
    "wrong cases": lambda: {"cases": [CASE | {"dtype": "f9", "seed": -1}] * 20_000},
    "a wrong last case": lambda: {"cases": [CASE | {"seed": n} for n in range(19_999, -2, -1)][1:]},
    "too many cases": lambda: {"cases": [{}] * 400_000},
    "too many labels": lambda: case() | {"labels": names(100_000, [])},
    "a tensor of junk": lambda: case(inputs={"x": [["", {}]] * 200_000}),
    "a tensor that ends in junk": lambda: case(inputs={"x": [0] * 500_000 + ["?"]}),
    "a tensor of empty lists": lambda: case(inputs={"x": [[[]]] * 200_000}),
    "unknown tensors": lambda: case(inputs=names(100_000, [0])),
    "a long field name": lambda: case(**{"eps" * 400_000: 1}),
    "a long op name": lambda: case(op="layernorm" * 120_000),
    "a long value": lambda: case(data="?" * MEGABYTE),
    "a long formula": lambda: fused("x+" * 500_000),
    "too many formulas": lambda: formulas(f"softmax(x * {n})" for n in range(10_000)),
    "a wrong last formula": lambda: formulas([*(f"softmax(x * {n})" for n in range(999)), "?"]),
    "too many tensors": lambda: fused("x", **names(100_000, {})),
    "unknown fields of an op": lambda: {"cases": [own_op(**names(100_000))]},
    "wrong axes of an op": lambda: {"cases": [own_op(axes=[0] * 500_000)]},
    "an op's long suite": lambda: {"cases": [own_op(suites={"smoke": [[0] * 500_000]})]},
    "an op's long expressions": lambda: {
        "cases": [
            own_op(sizes={f"k{n}": f"{n}{k}" + ",a" * 990 for n in range(30)}) for k in range(16)
        ]
    },
    "too many ops": lambda: {"cases": [own_op(fields={"cap": n}) for n in range(8_000)]},
    "a tune list of wrong values": lambda: kernel(tune={"L": [[]] * 400_000}),
    "a tune list that is too long": lambda: kernel(tune={"L": [0] * 500_000}),
    "wrong tunables": lambda: kernel(tune=names(80_000, [[]])),
    "too many tunables": lambda: kernel(tune=names(80_000, [0, 1])),
    "a long tunable name": lambda: kernel(tune={"L" * MEGABYTE: [[]] * 100}),
    "wrong arguments": lambda: kernel(launch=[LAUNCH | {"args": [names(20)] * 256}] * 32),
    "wrong constants": lambda: kernel(
        launch=[LAUNCH | {"args": [{"binding": 0, "u32": [-1] * 400_000}]}]
    ),
    "short expressions": lambda: kernel(let={f"k{n}": f"{n}+1" for n in range(60_000)}, rank="("),
    "long expressions": lambda: kernel(
        launch=[LAUNCH | {"args": [f"{n}{k}" + ",a" * 990 for n in range(256)]} for k in (1, 2)],
        rank="(",
    ),
}
ALSO_BY_CLIENT = ("a shape of zeros", "a shape as text", "wrong cases", "wrong tunables")
JOB_FILES = {
    "deep.json": lambda: "[" * MEGABYTE,
    "digits.json": lambda: '{"priority": ' + "9" * MEGABYTE + "}",
    "shape.toml": lambda: '[[cases]]\nop = "layernorm"\nshape = [' + "0," * 500_000 + "]",
    "tables.toml": lambda: "[[cases]]\n" * 100_000,
    "inline.toml": lambda: "cases = [" + "{a=0}," * 200_000 + "]",
    "dotted.toml": lambda: "a." * 500_000 + "a = 1",
    "dotted keys.toml": lambda: "".join(f"k{n}{'.a' * 30}=0\n" for n in range(15_000)),
    "most dotted keys.toml": lambda: "".join(f"k{n}{'.a' * 30}=0\n" for n in range(2_666)),
    "most values.toml": lambda: "a = [" + "0," * 349_000 + "]",
    "quotes.toml": lambda: 'a = "' + '\\"' * 500_000,
    "deep.toml": lambda: "a = " + "[" * MEGABYTE,
    "shape.yaml": lambda: "cases: [{op: layernorm, shape: [" + "0," * 500_000 + "]}]",
    "fields.yaml": lambda: "".join(f"k{n}: 0.5\n" for n in range(100_000)),
    "deep.yaml": lambda: "a: " + "[" * MEGABYTE,
    "aliases.yaml": lambda: chain("[0]", "[*, *]", 1_500),
    "wide aliases.yaml": lambda: (
        f"cases: [&a {{op: layernorm, shape: [{'0,' * 400}]}}{',*a' * 12_000}]"
    ),
    "aliased tensors.yaml": lambda: (
        f"cases: [&a {{op: argmax, shape: [999], inputs: {{x: [{'0,' * 999}]}}}}{',*a' * 240}, 0]"
    ),
    "aliased text.yaml": lambda: f"a: &a {'x' * 20_000}\ncases: [{'*a,' * 5_000}]",
    "merges.yaml": lambda: chain("{k: 0}", "{<<: [*, *]}", 1_500),
    "wide merges.yaml": lambda: f"a: &a {json.dumps(names(2_000))}\nb: [{'{<<: *a},' * 2_000}]",
}
OTHER_FILES = {
    "manifest.toml": (load_manifest, lambda: MANIFEST + f"tune.L = [{'[],' * 400_000}]"),
    "variants.json": (
        load_manifest,
        lambda: compact(manifest() | {"variant": [{"source": "{}"}] * 70_000}),
    ),
    "known.json": (load_known_failures, lambda: compact({"failure": [{}] * 400_000})),
    "known fields.json": (
        load_known_failures,
        lambda: compact({"failure": [{"reason": "r", "case": names(100_000)}]}),
    ),
    "known entries.json": (
        load_known_failures,
        lambda: compact({"failure": [{"reason": "r", "case": "argmax 2x4 f16"}] * 25_000 + [0]}),
    ),
    "known title.json": (
        load_known_failures,
        lambda: compact({"failure": [{"reason": "r", "case": "argmax" + " f16" * 250_000}]}),
    ),
}
# Only the service, which knows the devices, can tell that these are wrong.
PLANNED_JOBS = {
    "an unknown name among many candidates": lambda: kernel(
        tune={"L": list(range(20_000))}, rank="L", launch=[LAUNCH | {"args": ["unknown"]}]
    ),
    "cases of many families": lambda: (
        kernel(when="unknown")
        | {"cases": [CASE | c for n in range(1, 9_000) for c in ({"eps": n}, {"shape": [2, n]})]}
    ),
}
OTHER_ROUTES = {
    "tokens": lambda: {"name": "ci", "scopes": [0] * 500_000},
    "reservations": lambda: {"name": "branch", "value": "main", "tokens": [0] * 500_000},
    "worker/presence": lambda: {
        "devices": [fake_device().model_dump() | {"features": [0] * 2_000}] * 256
    },
    "worker/tasks/1/results": lambda: reported(samples_us=[""] * 400_000),
}
FORMS = {
    "shape": lambda: {"op": "layernorm", "shapes": "0x" * 500_000 + "0"},
    "shapes": lambda: {"op": "layernorm", "shapes": "0\n" * 20_000},
    "fields": lambda: {
        "op": "layernorm",
        "shapes": "1\n" * 20_000,
        "fields": "\n".join(f"{name}=0" for name in names(80_000)),
    },
    "tensors": lambda: {
        "op": "argmax",
        "shapes": "100000\n" * 19_999 + "0",
        "fields": f"inputs.x={[0] * 100_000}",
    },
    "dotted field": lambda: {"op": "argmax", "shapes": "1", "fields": "a." * 500_000 + "a=1"},
    "manifest": lambda: {"suite": "smoke", "manifest": "a." * 500_000 + "a = 1"},
}


def _posted(route, build):
    def prepare(http, folder):
        body = compact(build()).encode()
        return len(body), lambda: _detail(http.post(f"/api/v1/{route}", content=body))

    return prepare


def _detail(answer):
    assert answer.status_code == 422, answer.text[:500]
    return answer.json()["detail"]


def _typed(build):
    def prepare(http, folder):
        body = urlencode(build()).encode()
        headers = {"content-type": "application/x-www-form-urlencoded"}

        def send():
            answer = http.post("/jobs/new", content=body, headers=headers)
            assert answer.status_code == 422, answer.status_code
            return "the form again"

        return len(body), send

    return prepare


def _saved(name, load, build):
    def prepare(http, folder):
        (folder / name).write_text(build())
        return (folder / name).stat().st_size, lambda: _message(load, folder / name)

    return prepare


def _submitted(build):
    def prepare(http, folder):
        job = build()
        return len(compact(job)), lambda: _message(Client(http).submit, job)

    return prepare


def _message(take, given):
    try:
        take(given)
    except BadInput as error:
        return str(error)
    raise AssertionError("it was not refused")


# Each takes an HTTP client and a folder. It gives the input's size, and a call that sends it.
INPUTS = (
    {f"API: {name}": _posted("jobs", build) for name, build in (JOBS | PLANNED_JOBS).items()}
    | {f"API: {route}": _posted(route, build) for route, build in OTHER_ROUTES.items()}
    | {f"client: {name}": _submitted(JOBS[name]) for name in ALSO_BY_CLIENT}
    | {f"form: {name}": _typed(build) for name, build in FORMS.items()}
    | {f"file: {name}": _saved(name, load_job, build) for name, build in JOB_FILES.items()}
    | {f"file: {name}": _saved(name, *rest) for name, rest in OTHER_FILES.items()}
)

# These try only the time that right input takes before its mistake, so tests leave them out.
TIMED_ONLY = {
    "API: a wrong last case",
    "API: a wrong last formula",
    "file: most dotted keys.toml",
    "file: most values.toml",
    "file: known entries.json",
    "file: known title.json",
}


@contextmanager
def warm_service():
    """An HTTP client and a folder, with all that a first request would load in place."""
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder) / "data")
        with service_with(settings, FakeRunner()) as service, client_of(service) as http:
            http.post("/api/v1/jobs", json={})
            http.post("/jobs/new")
            yield http, Path(folder)


@contextmanager
def memory_cap(more):
    """Past this many bytes beyond what the process holds now, it is refused memory."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    held = psutil.Process().memory_info().data
    resource.setrlimit(resource.RLIMIT_DATA, (held + more, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def main():
    with warm_service() as place:
        for name, prepare in INPUTS.items():
            if name in TIMED_ONLY:
                continue
            print(name, file=sys.stderr)
            size, send = prepare(*place)
            with memory_cap(MEMORY_PER_BYTE * max(size, MEGABYTE)):
                print(json.dumps([name, send()]), flush=True)


if __name__ == "__main__":
    main()
