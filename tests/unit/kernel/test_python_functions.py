"""What a manifest sends for a Python function, and what the function is called with."""

from pathlib import Path

import numpy as np
import pytest

from opgauge import make_job
from opgauge.base import limits
from opgauge.base.errors import BadInput, InterfaceMismatch
from opgauge.files import load_manifest
from opgauge.kernel.plan import Argument, Program
from opgauge.kernel.source_tree import source_tree
from opgauge.runners.backends import python_function
from opgauge.runners.backends.base import Dispatch, FunctionError, FunctionNotBuilt
from tests.support.services import fake_device


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def manifest(folder, variant, top='backend = "opencl"'):
    write(folder, {"m.toml": f'name = "k"\nop = "softmax"\n{top}\n[[variant]]\n{variant}'})
    return load_manifest(folder / "m.toml", root=folder)


def test_what_it_imports_and_reads_is_sent(tmp_path):
    code = """
import numpy, shared
from . import sibling
from .inner.deep import thing
def run(kind):
    open(Path(__file__).parent / "cl" / "a.cl"), open(os.path.join(HERE, "cl", "b.cl"))
    open(f"by_{kind}.cl"), ".env", "/etc/hostname", "missing.cl", "weights.bin", "*.txt"
    open(f"{HERE}/table.csv"), open(f"{kind}.txt", "w")
"""
    sent = {
        "pkg/__init__.py": "",
        "pkg/k.py": code,
        "pkg/sibling.py": "",
        "pkg/inner/deep.py": "from .. import k",
        "pkg/cl/a.cl": '#include "a.h"',
        "pkg/cl/a.h": "",
        "pkg/cl/b.cl": "",
        "pkg/by_rows.cl": "",
        "pkg/table.csv": "",
        "lib/shared.py": "",
    }
    others = {"pkg/.env": "", "pkg/unused.py": "", "pkg/notes.txt": "", "pkg/weights.bin": "\0"}
    write(tmp_path, sent | others)
    kernel = manifest(tmp_path, 'python = "pkg/k.py:run"', 'backend = "hip"\ninclude = ["lib"]')
    assert kernel.files == sent
    assert (kernel.variant[0].python, kernel.include) == ("pkg/k.py:run", ["lib"])


@pytest.mark.parametrize(
    ("folder", "name", "sent"),
    [
        ('os.path.join(os.path.dirname(__file__), "cl")', '"rows.cl"', ["pkg/cl/rows.cl"]),
        ('HERE.parent / "kernels"', '"sum.cl"', ["kernels/sum.cl"]),
        ('HERE + "/cl/"', '"r" + kind + ".cl"', ["pkg/cl/rows.cl"]),
        ('HERE / "cl"', '"%s.cl" % kind', ["pkg/cl/rows.cl", "pkg/cl/wide.cl"]),
        ('HERE / "cl"', '"w{}.cl".format(kind)', ["pkg/cl/wide.cl"]),
        ('HERE / "cl"', 'Path(kind).with_suffix(".cl")', ["pkg/cl/rows.cl", "pkg/cl/wide.cl"]),
        ('HERE / "cl"', '"notes.txt"', []),
        ('"../../outside"', '"rows.cl"', []),
    ],
)
def test_a_loader_names_the_folder_and_its_caller_the_source(tmp_path, folder, name, sent):
    code = {"pkg/loader.py": f"FOLDER = {folder}", "pkg/k.py": f"import loader\nload({name})"}
    others = ("pkg/cl/rows.cl", "pkg/cl/wide.cl", "pkg/cl/notes.txt", "kernels/sum.cl")
    write(tmp_path / "own", code | dict.fromkeys((*others, "../outside/rows.cl"), ""))
    kernel = manifest(tmp_path / "own", 'python = "pkg/k.py:run"')
    assert {Path(file).name for file in kernel.files} == {Path(x).name for x in (*code, *sent)}


@pytest.mark.parametrize(
    ("code", "sent"),
    [
        ('importlib.import_module("impl")', {"impl.py"}),
        ('files("data.cl").joinpath("a.cl")', {"data/cl/__init__.py", "data/cl/a.cl"}),
        ('build(open("b.cl"), ["-I", os.path.join(HERE, "inc")])', {"b.cl", "inc/b.h"}),
        ('build(open("b.cl"), f"-DN={n} -I{HERE}/inc")', {"b.cl", "inc/b.h"}),
        ('print("impl", "inc")', set()),
        ('if __name__ == "__main__": import impl; open("b.cl"), open("../private.txt")', set()),
    ],
)
def test_modules_and_headers_that_calls_name_are_sent(tmp_path, code, sent):
    empty = dict.fromkeys(("impl.py", "data/cl/__init__.py", "data/cl/a.cl", "inc/b.h"), "")
    write(tmp_path, empty | {"k.py": code, "b.cl": "#include <b.h>"})
    assert manifest(tmp_path, 'python = "k.py:run"').files.keys() == {"k.py", *sent}


def test_a_stray_file_that_cannot_be_sent_stops_nothing(tmp_path):
    sent = {"k.py": 'open(f"{name}.cl"), open("times.csv", "a")', "a.cl": ""}
    write(tmp_path, sent | {"a (copy).cl": "", "times.csv": "0" * (limits.SOURCE_BYTES + 1)})
    assert manifest(tmp_path, 'python = "k.py:run"').files == sent


def test_its_sources_arrive_as_they_are(tmp_path):
    files = {"k.py": 'open("cl/b.cl")', "cl/b.cl": '#include "b.h"', "inc/x/b.h": ""}
    write(tmp_path, files)
    kernel = manifest(tmp_path, 'python = "k.py:run"', 'backend = "opencl"\ninclude = ["inc/x"]')
    assert source_tree(kernel) == {name: text.encode() for name, text in files.items()}


def test_a_file_outside_the_root_is_not_sent(tmp_path):
    write(tmp_path, {"own/k.py": "open('../private.txt')", "private.txt": ""})
    with pytest.raises(BadInput, match="lies outside"):
        manifest(tmp_path / "own", 'python = "k.py:run"')


@pytest.mark.parametrize(
    ("variant", "backend", "words"),
    [
        ('python = "k.py"', "opencl", "a file and a function"),
        ('python = "gone.py:run"', "opencl", "gone.py"),
        ('python = "k.py:run"', "vulkan", "not on vulkan"),
        ('python = "k.py:run"\narrays = "torch"', "opencl", "arrays is for hip"),
        ('python = "k.py:run"\ndefines = { A = 1 }', "hip", "takes no defines"),
        ("", "hip", "needs a launch, or a function"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, variant, backend, words):
    write(tmp_path, {"k.py": ""})
    with pytest.raises(BadInput, match=words):
        manifest(tmp_path, variant, f'backend = "{backend}"')


def test_the_suite_follows_its_manifest(tmp_path):
    write(tmp_path, {"k.py": ""})
    when = "dtype == 'f32' and cols % 96 == 5 and not (has_mask or causal or log)"
    kernel = manifest(tmp_path, f'python = "k.py:run"\nargs = ["x", "y", "shape"]\nwhen = "{when}"')
    cases = make_job({"kernel": kernel, "suite": "conformance"}).followed_suite(fake_device()).cases
    assert len({case.shape[-1] for case in cases if case.shape[-1] % 96 == 5}) > 3


def test_a_field_that_only_shapes_a_buffer_is_not_said_to_be_passed(tmp_path):
    write(tmp_path, {"k.py": ""})
    variant = {"python": "k.py:run", "args": ["a", "b", "y", "m", "n", "k", "transpose_b"]}
    kernel = {"name": "k", "op": "matmul", "backend": "opencl", "variant": [variant]}
    job = make_job({"kernel": kernel | {"when": "m == 1"}, "suite": "conformance"}, tmp_path)
    assert job.followed_suite(fake_device()).untried_settings == ["transpose_b = true"]


def call(folder, files, arguments=(), source="k.py", library="cupy", entry="run"):
    write(folder, files)
    function = python_function.load(folder, Program(source, entry, python=library))
    with function.sources.in_use():
        return function.bound(Dispatch(function, None, arguments, [None] * len(arguments)), None)()


def test_values_and_tunables_arrive(tmp_path):
    tunables = [Argument("plain", value=name, keyword=name) for name in ("a", "b", "unknown")]
    arguments = [Argument("scalar", type="i32", data=b"\7\0\0\0"), *tunables]
    files = {"k.py": "def run(a, b=0): return a, b"}
    typed, by_name = call(tmp_path, files, arguments)
    assert (typed, type(typed), by_name) == (7, np.int32, "b")
    assert type(call(tmp_path, files, arguments, library="torch")[0]) is int


def test_the_function_may_belong_to_a_class(tmp_path):
    files = {"k.py": "class Op:\n @classmethod\n def apply(cls): return 7"}
    assert call(tmp_path, files, entry="Op.apply") == 7
    assert manifest(tmp_path, 'python = "k.py:Op.apply"').variant[0].python == "k.py:Op.apply"
    with pytest.raises(InterfaceMismatch, match=r"no function 'Gone\.apply'"):
        call(tmp_path, files, entry="Gone.apply")


def test_the_file_need_not_have_a_name_that_imports(tmp_path):
    assert call(tmp_path, {"my-k.v2.py": "def run(): return 7"}, source="my-k.v2.py") == 7


def test_a_module_of_a_package_may_import_its_neighbours_as_a_script_does(tmp_path):
    files = {"p/__init__.py": "", "p/v.py": "V = 7", "p/colorsys.py": "raise ImportError"}
    write(tmp_path, files | {"p/k.py": "import colorsys, v\ndef run(): return v.V"})
    sent = manifest(tmp_path, 'python = "p/k.py:run"').files
    assert call(tmp_path / "sent", sent, source="p/k.py") == 7


def test_a_package_imports_its_own_modules(tmp_path):
    for value in (1, 2):
        files = {"p/__init__.py": "", "p/v.py": f"V = {value}"}
        files["p/k.py"] = "def run():\n from .v import V\n return V"
        assert call(tmp_path / str(value), files, source="p/k.py") == value


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("def run(:", FunctionNotBuilt, "^SyntaxError"),
        ("import not_installed", FunctionNotBuilt, "^ModuleNotFoundError.*manifest's include"),
        ("def run(): open('gone.cl')", FunctionError, "^FileNotFoundError.*sent only if"),
        ("def walk(): pass", InterfaceMismatch, "no function 'run'; it has: walk"),
        ("def run(x): pass", InterfaceMismatch, "missing a required argument: 'x'"),
        ("def run(): raise SystemExit(0)", FunctionError, "^SystemExit"),
    ],
)
def test_mistakes_are_named(tmp_path, code, kind, words):
    with pytest.raises(kind, match=words):
        call(tmp_path, {"k.py": code})
