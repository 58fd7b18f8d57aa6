"""A kernel that is a Python function: how it is imported and called, on any back end."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.plan import Argument, Program
from opgauge.runners.backends.base import Dispatch, FunctionError, FunctionNotBuilt, Kernel, Region

Call = Callable[[], Any]

# By the names of their classes, since the libraries that raise them need not be installed.
_COMPILER_ERRORS = {"CompilationError", "CompileException"}
_NO_ROOM = {"OutOfResources", "OutOfMemoryError"}
# By words of an exception's summary.
_ADVICE = {
    "ModuleNotFoundError": "install it on the worker; or, to have it sent, import it by its name "
    "and add its folder to the manifest's include",
    "FileNotFoundError": "a file is sent only if it is text of at most 8 MiB, and the code has its "
    "relative path in a string",
    "PermissionError": "in a service's sandbox, it can write only to tempfile.gettempdir()",
    "clCreateSubBuffer": "a tensor is a sub-buffer already, so pass the kernel an offset",
    "INVALID_MEM_OBJECT|INVALID_CONTEXT": "programs and buffers must belong to queue.context",
}
_OWN_FOLDER = str(Path(__file__).parent)


class Sources:
    """One manifest's files. Another manifest may have modules of the same names, so these can be
    imported only while its own code runs."""

    def __init__(self, folder: Path, source: str, include: tuple[str, ...]) -> None:
        self._folder, self._file = folder, folder / source
        top = self._file.parent
        while (top / "__init__.py").exists() and top != folder:
            top = top.parent
        self._roots = [str(top), *(str(folder / name) for name in include)]
        self._parts = self._file.relative_to(top).with_suffix("").parts
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before, own_folder = set(sys.modules), str(self._file.parent)
        sys.modules.update(self._modules)
        # Last, since a module of a package may have the name of a library.
        sys.path[:] = [*self._roots, *sys.path, own_folder]
        try:
            with chdir(self._file.parent):
                yield
        finally:
            sys.path[:] = [entry for entry in sys.path if entry not in (*self._roots, own_folder)]
            own = [name for name in sys.modules.keys() - before if self._holds(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in own}

    def module(self) -> ModuleType:
        if len(self._parts) > 1:
            return importlib.import_module(".".join(self._parts).removesuffix(".__init__"))
        # Not by its own name, which may be that of a module that is loaded, such as `select`.
        name = f"kernel_{self._folder.name}_{self._file.stem.replace('.', '_')}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, self._file)
            assert spec is not None and spec.loader is not None  # noqa: PT018
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _holds(self, module: object) -> bool:
        # Statically, since lazy modules import more when they are asked.
        spec = inspect.getattr_static(module, "__spec__", None)
        place = getattr(spec, "origin", None) or getattr(spec, "submodule_search_locations", "")
        return str(self._folder) in str(place)


_sources = cache(Sources)


@dataclass
class Function(Kernel):
    program: Program
    sources: Sources
    target: Callable[..., Any]

    def bound(
        self,
        dispatch: Dispatch,
        tensor: Callable[[Argument, Region], object],
        first: tuple[object, ...] = (),
    ) -> Call:
        """Ready to call while its sources are in use. `tensor` makes what stands for a buffer."""
        values, tunables = list(first), []
        for argument, region in zip(dispatch.arguments, dispatch.regions, strict=True):
            if argument.keyword:
                tunables.append(argument)
            elif not argument.is_returned:
                values.append(tensor(argument, region) if region else self._value(argument))
        return partial(_call, self.target, values, self._keywords(values, tunables))

    def _value(self, argument: Argument) -> object:
        if argument.kind == "plain":
            return argument.value
        numbers = np.frombuffer(argument.data, f"{argument.type[0]}{int(argument.type[1:]) // 8}")
        value = numbers[0] if len(numbers) == 1 else numbers.copy()
        # Triton takes no NumPy numbers, and torch.compile would trace them as tensors.
        return value.tolist() if self.program.python == "torch" else value

    def _keywords(self, values: list[object], tunables: list[Argument]) -> dict[str, object]:
        """The tunables that it has parameters left for."""
        try:
            signature = inspect.signature(self.target)
            outermost = inspect.signature(self.target, follow_wrapped=False)
        except (TypeError, ValueError):
            # A compiled extension does not tell its parameters.
            return {}
        parameters = list(signature.parameters.values())
        filled = {p.name for p in parameters[: len(values)] if p.kind <= p.POSITIONAL_OR_KEYWORD}
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
        keywords = {}
        for tunable in tunables:
            name = str(tunable.keyword)
            if name not in filled and (takes_any or name in signature.parameters):
                keywords[name] = tunable.value
            elif tunable.is_only_keyword:
                raise InterfaceMismatch(
                    f"the tunable {name} changes nothing: {self.program.entry}{signature} has no "
                    "free parameter of that name, and args does not use it"
                )
        try:
            outermost.bind(*values, **keywords)
        except TypeError as error:
            queue = ", the queue first" if self.program.python == "pyopencl" else ""
            raise InterfaceMismatch(
                f"{self.program.entry}{signature} is given {len(values)} arguments{queue}: {error}"
            ) from None
        return keywords


def load(folder: Path, program: Program) -> Function:
    sources = _sources(folder, program.source, program.include)
    with sources.in_use():
        try:
            module = sources.module()
        except BaseException as error:
            raise FunctionNotBuilt(_report(error)) from None
    target: object = module
    for name in program.entry.split("."):
        target = getattr(target, name, None)
    if not callable(target):
        own = (n for n, x in vars(module).items() if inspect.isfunction(x))
        raise InterfaceMismatch(
            f"{program.source} has no function {program.entry!r}; it has: "
            f"{', '.join(own) or 'none'}"
        )
    return Function("", (None,) * 3, program, sources, target)


def _call(target: Callable[..., Any], values: list[object], keywords: dict[str, object]) -> Any:
    try:
        return target(*values, **keywords)
    except Unsupported:
        raise
    except BaseException as error:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if kinds & _NO_ROOM:
            raise Unsupported(_summary(error)) from None
        if kinds & _COMPILER_ERRORS or str(error).startswith("clBuildProgram failed"):
            raise FunctionNotBuilt(_report(error)) from None
        raise FunctionError(_report(error)) from None


def _summary(error: BaseException) -> str:
    """A compiler's own complaint comes some lines into its exception."""
    lines = str(error).strip().splitlines() or [""]
    complaint = next((line for line in lines if "error: " in line), lines[0])
    return f"{type(error).__name__}: {complaint}".rstrip(": ")


def _report(error: BaseException) -> str:
    """One line, and then the traceback without opgauge's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith((_OWN_FOLDER, "<frozen"))
    ]
    summary = _summary(error)
    advice = next((f"; {text}" for words, text in _ADVICE.items() if re.search(words, summary)), "")
    return f"{summary}{advice}\n{''.join(report.format())}"
