"""Guesses what each of a kernel's parameters stands for, by its name and then by its place."""

import re
from collections.abc import Sequence

from opgauge.kernel.drafting.signature import Parameter, Signature
from opgauge.kernel.drafting.vocabulary import Vocabulary

_TENSOR_NAMES = {
    "x": r"in|inp|inputs?|src\d?|source|logits",
    "y": r"out|outputs?|dst|dest|result|indices|index|idx",
    "gamma": r"w|g|weights?|scale|gain",
    "beta": r"b|bias|shift",
    "bias": r"b",
    "r": r"res|residual|skip",
}
_VALUE_NAMES = {
    "dim": r"head|d_head|d_k",
    "queries": r"q_len|seq_?len_q",
    "keys": r"kv?_len|seq_?len_kv?",
    "theta": r"(freq_|rope_)?base|rope_theta",
}
_ROWS = r"rows?|m|outer|outside|batch|tokens|height|h|ne01"
_COLS = r"cols?|columns|width|w|d|dim|hidden|inside|features|channels|c|len|length|half|ne00"
_ELEMENTS = r"size|total|count|numel|elements|elems|ne"
# An op's own sizes may be called `n` or `k` as well, and then they come first.
_ANY_SIZE = r"n|k"


def plain_name(name: str) -> str:
    """`numRows`, `n_rows` and `row_count` all come to `rows` or `row`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
    words = re.sub(r"^(n_?(?=rows|cols)|(n|num|use|is|do|p|data)_)", "", words)
    return re.sub(r"_(count|size|dim|ptr|data|buf|buffer)$", "", words)


def match_tensors(signature: Signature, op: Vocabulary) -> dict[Parameter, str]:
    buffers = [each for each in signature.parameters if each.kind == "buffer"]
    free = [*op.inputs, *op.outputs]
    found: dict[Parameter, str] = {}

    def take(parameter: Parameter, tensors: Sequence[str]) -> None:
        if parameter not in found and (left := [name for name in tensors if name in free]):
            found[parameter] = left[0]
            free.remove(left[0])

    for each in buffers:
        take(each, [name for name in free if name.lower() == plain_name(each.name)])
    written = [each for each in buffers if _is_written(each, signature.code)]
    for each in buffers:
        possible = op.outputs if each in written else op.inputs if each.is_readonly else free
        name = plain_name(each.name)
        take(each, [t for t in possible if re.fullmatch(_TENSOR_NAMES.get(t, t), name)])
    for each in written or [each for each in buffers if not each.is_readonly][-1:]:
        take(each, op.outputs)
    for each in buffers:
        take(each, [] if each in written else op.inputs)
    return found


def _is_written(buffer: Parameter, code: str) -> bool:
    store = rf"\b{buffer.name}\s*\[[^;]*?\]\s*=(?!=)|vstore\w*\s*\([^;]*\b{buffer.name}\b"
    return not buffer.is_readonly and bool(buffer.name and re.search(store, code))


def match_values(
    values: Sequence[Parameter], op: Vocabulary, signature: Signature
) -> dict[Parameter, str]:
    """An expression for each that can be guessed."""
    per_element = signature.work == "element"
    found = {each: text for each in values if (text := by_name(each.name, op))}
    vague = [
        each
        for each in values
        if each not in found and each.kind == "value" and each.lanes == 1
        if each.type in ("i32", "u32", "i64", "u64")
        if len(values) <= 4 or re.fullmatch(_ANY_SIZE, each.name.lower())
    ]
    count = f"{op.rows} * {op.cols}" if per_element else op.rows
    has_count = count in found.values() or op.rows in found.values()
    wanted = [count] * (not has_count) + [op.cols] * (op.cols not in found.values())
    if per_element and op.cols not in op.defaults.keys() & found.values() and len(vague) > 1:
        wanted = [op.rows if text == count else text for text in wanted]
    if per_element and len(vague) == 1 and _is_only_a_limit(vague[0], signature.code):
        wanted = [count]
    found |= zip(vague, wanted[-len(vague) :], strict=False)
    floats = [each for each in values if each not in found and each.type.startswith("f")]
    fields = [k for k, v in op.defaults.items() if isinstance(v, float) and k not in found.values()]
    if len(floats) == len(fields) == 1:
        found[floats[0]] = fields[0]
    return found


def _is_only_a_limit(value: Parameter, code: str) -> bool:
    """Its declaration aside, it is only compared, so it counts the threads."""
    compared = re.findall(rf"[<>]=?\s*(?:\w+\.)?{value.name}\s*\)", code)
    return len(re.findall(rf"\b{value.name}\b", code)) - 1 == len(compared) > 0


def by_name(name: str, op: Vocabulary) -> str | None:
    plain = plain_name(name).replace("epsilon", "eps")
    for key, value in op.defaults.items():
        is_alias = key in _VALUE_NAMES and re.fullmatch(_VALUE_NAMES[key], plain)
        if isinstance(value, int | float) and (is_alias or plain in (key.lower(), plain_name(key))):
            return key
    for key, values in op.forms.items():
        if plain in values:
            return f"{key} == '{plain}'"
    guesses = {_ROWS: op.rows, _COLS: op.cols, _ELEMENTS: f"{op.rows} * {op.cols}"}
    guesses |= {r"\w*stride\w*|ld[a-z]?": op.cols, r"\w*offset\w*": "0"}
    return next((text for names, text in guesses.items() if re.fullmatch(names, plain)), None)
