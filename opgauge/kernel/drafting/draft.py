"""Writes the draft. It guesses where it must, and its comments say where it did."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator

from opgauge.kernel.drafting.matching import by_name, match_tensors, match_values
from opgauge.kernel.drafting.signature import SCALAR_TYPES, Parameter, Signature
from opgauge.kernel.drafting.vocabulary import Vocabulary

_USUAL_LOCAL_SIZE = 64
_LOCAL_SIZE_MACRO = r"LOCAL|BLOCK|GROUP|THREADS|^WG|^L$"
_TYPE_MACRO = r"(?:T|\w*TYPE|\w*FLOAT|\w*REAL|SCALAR)(\d*)"
_COMPILERS_MACRO = r"(CLK?|FLT|DBL|HALF|U?INT\d*|U?LONG|M|GL|HUGE|CUDART)_\w+|INFINITY|NAN|MAXFLOAT"
# Code that gives away a form which the kernel's name does not.
_SIGNS = {
    "tanh": r"\btanhf?\s*\(|0\.044715",
    "rms": r"(?s)\A(?!.*(mean|[\w\])]\s*-\s*[A-Za-z(])).",  # Nothing is subtracted.
}


class Draft:
    def __init__(self, signature: Signature, op: Vocabulary, backend: str, title: str) -> None:
        """`title` is the kernel's name, which often tells its form."""
        self._signature, self._op, self._backend = signature, op, backend
        self._title = f"{title} {signature.entry}".lower()
        self._tensors = match_tensors(signature, op)
        values = [
            value
            for each in signature.parameters
            for value in each.members or [each]
            if value.kind in ("value", "spec")
        ]
        self._values = match_values(values, op, signature)
        self._defines = dict(self._macros())
        passed = " ".join(filter(None, (*self._values.values(), *self._defines.values())))
        self._passed = set(re.findall(r"\w+", passed))

    def lines(self, source: str) -> Iterator[str]:
        """All that follows the manifest's name, op and back end."""
        yield from (f"set.{name} = false" for name in self._unbound() if name in self._op.droppable)
        yield from ("", "[[variant]]", f"source = {quoted(source)}")
        yield "# TODO: check that these are the cases which the kernel takes."
        yield from self._other_forms()
        yield f"when = {quoted(' and '.join(self._conditions()))}"
        if self._has_local_size():
            yield "# To tune the work group, list several sizes that the kernel allows."
            yield f"tune = {{ L = [{self._signature.shared_length or _USUAL_LOCAL_SIZE}] }}"
        for name, text in self._defines.items():
            yield f"defines.{name} = {quoted(text)}" if text else f"# TODO: defines.{name} = ..."
        if switches := [name for name in self._signature.switches if name not in self._defines]:
            tested = f"TODO: the source tests macros that are left undefined: {', '.join(switches)}"
            yield from textwrap.wrap(tested, 100, initial_indent="# ", subsequent_indent="#   ")
        for each in self._signature.parameters:
            if each.kind == "spec" and each in self._values:
                yield f"spec.{each.place} = {quoted(self._values[each])}  # {each.name}"
            elif each.kind == "spec":
                yield f"# TODO: spec.{each.place} = ...  sets {each.name or 'a constant'}"
            elif each.kind == "buffer" and each not in self._tensors:
                size = f"4 * {each.lanes} * {self._op.rows} * {self._op.cols}".replace(" * 1 ", " ")
                yield f"scratch.{_scratch(each)} = {quoted(size)}  # TODO: its size in bytes"
        yield from self._launch()

    def _launch(self) -> Iterator[str]:
        yield from ("", "[[variant.launch]]")
        if self._signature.entry != "main":
            yield f"entry = {quoted(self._signature.entry)}"
        yield "args = ["
        for text, note in self._arguments():
            is_plain = re.fullmatch(rf'"(\w+\()?{re.escape(note)}\)?"', text)
            yield f"    {text}," if is_plain else f"    {text},  # {note}"
        yield "]"
        for tensor in self._unbound():
            if tensor not in self._op.droppable:
                yield f"# TODO: no parameter was found for the tensor {tensor}."
        owner = {"group": "a work group", "row": "a thread"}.get(self._signature.work)
        work = f"{owner} owns a row" if owner else "a thread owns an element"
        yield f"# TODO: check the grid. This one assumes that {work}."
        unit = "groups" if self._signature.work == "group" else "global"
        yield f"{unit} = {_listed(self._grid())}"
        if self._has_local_size():
            is_exact = self._signature.work == "group" or self._signature.checks_bounds
            yield f"local = {_listed(['L' if is_exact else f'gcd({self._grid()[0]}, L)'])}"
        elif self._signature.local_size and self._backend != "vulkan":
            yield f"local = {list(self._signature.local_size)}"

    def _grid(self) -> list[str]:
        rows, cols, axis = self._op.rows, self._op.cols, self._signature.row_axis
        if self._signature.work != "element":
            return ["1", rows] if axis else [rows]
        return [f"{rows} * {cols}"] if axis is None else [cols, rows] if axis else [rows, cols]

    def _has_local_size(self) -> bool:
        signature = self._signature
        needs_one = self._backend != "opencl" or signature.work == "group"
        has_local = any(each.kind == "local" for each in signature.parameters)
        is_open = signature.local_size is None
        return "L" in self._defines.values() or has_local or (is_open and needs_one)

    def _arguments(self) -> Iterator[tuple[str, str]]:
        binding = 0
        for each in self._signature.parameters:
            label = each.name or "a parameter without a name"
            if each.kind == "buffer":
                name = self._tensors.get(each) or _scratch(each)
                if each.place in (None, binding):
                    yield quoted(name), label
                else:
                    yield f"{{ binding = {each.place}, tensor = {quoted(name)} }}", label
                binding = (each.place or binding) + 1
            elif each.kind == "block":
                parts = ", ".join(map(self._typed, each.members))
                names = ", ".join(map(self._label, each.members))
                yield quoted(f"{'uniform' if each.is_readonly else 'buffer'}({parts})"), names
                binding += 1
            elif each.kind == "local":
                yield quoted(f"local_memory({4 * each.lanes} * L)"), f"TODO: the bytes of {label}"
            elif each.kind == "value":
                yield quoted(self._typed(each)), self._label(each)

    def _typed(self, value: Parameter) -> str:
        texts = [self._values.get(value, "0") if value.lanes == 1 else "0"] * min(value.lanes, 64)
        fallback = "f32" if re.fullmatch(_TYPE_MACRO, value.type) else "i32"
        return f"{value.type if value.type in SCALAR_TYPES else fallback}({', '.join(texts)})"

    def _label(self, value: Parameter) -> str:
        name = value.name or "this parameter"
        if value not in self._values or value.lanes > 1:
            return f"TODO: the value of {name}"
        return name if by_name(name, self._op) else f"TODO: {name} is guessed from its place"

    def _macros(self) -> Iterator[tuple[str, str | None]]:
        """Those that the source uses, and does not define."""
        code = re.sub(r'"[^"]*"', "", self._signature.code)
        own = {*re.findall(r"\b\w+[ \t*&]+([A-Z]\w*)\s*[=;,)\[({]", code.replace("return", ""))}
        for name in dict.fromkeys(re.findall(r"(?<![.\w])[A-Z][A-Z\d_]*\b(?!\s*\()", code)):
            if name in own or re.fullmatch(_COMPILERS_MACRO, name):
                continue
            if scalar := re.fullmatch(_TYPE_MACRO, name):
                yield name, f"'float{scalar[1]}'"
            else:
                yield name, "L" if re.search(_LOCAL_SIZE_MACRO, name) else by_name(name, self._op)

    def _unbound(self) -> list[str]:
        bound = self._tensors.values()
        needed = {None, *(self._op.flags.get(tensor) for tensor in bound)}
        tensors = (*self._op.inputs, *self._op.outputs)
        return [t for t in tensors if t not in bound and self._op.flags.get(t) in needed]

    def _conditions(self) -> Iterator[str]:
        types = (each.type for each in self._tensors if each.type in ("f32", "f16", "bf16"))
        yield f"dtype == '{next(types, 'f32')}'"
        for key, value in self._form().items():
            yield (
                key if value is True else f"not {key}" if value is False else f"{key} == {value!r}"
            )
        if "inner" in self._op.defaults and "inner" not in self._values.values():
            yield "inner == 1"
        if self._backend != "opencl":
            # Vulkan may allow only 65,535 groups in any dimension, and HIP in all but the first.
            for axis, size in enumerate(self._grid()):
                if size != "1" and (axis or self._backend == "vulkan"):
                    yield f"{size} <= {self._threads(axis)}device.max_groups[{axis}]"

    def _threads(self, axis: int) -> str:
        if self._signature.work == "group":
            return ""
        if self._signature.local_size:
            return f"{self._signature.local_size[axis]} * ".removeprefix("1 * ")
        return "L * " if axis == 0 and self._signature.checks_bounds else ""

    def _form(self) -> dict[str, object]:
        """The value of each field that the kernel is not told, and so cannot vary."""
        form: dict[str, object] = {}
        for key, values in self._op.forms.items():
            if key in self._op.flags.values():
                form[key] = any(self._op.flags.get(t) == key for t in self._tensors.values())
            elif key not in self._passed:
                named = (value for value in values if self._is_named(key, value))
                form[key] = next(named, self._op.defaults[key])
        return form

    def _is_named(self, key: str, value: object) -> bool:
        word = key if value is True else value
        if not isinstance(word, str):
            return False
        sign = _SIGNS.get(word)
        return word in self._title or bool(sign and re.search(sign, self._signature.code))

    def _other_forms(self) -> Iterator[str]:
        for key, value in self._form().items():
            if isinstance(value, str):
                others = ", ".join(repr(each) for each in self._op.forms[key] if each != value)
                yield f"#   {key} can also be {others}"


def quoted(text: str) -> str:
    """JSON's strings are TOML's too."""
    return json.dumps(text, ensure_ascii=False)


def _listed(expressions: Iterable[str]) -> str:
    return f"[{', '.join(text if text.isdigit() else quoted(text) for text in expressions)}]"


def _scratch(buffer: Parameter) -> str:
    return f"{buffer.name or f'binding{buffer.place}'}_scratch"
