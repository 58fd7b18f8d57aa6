"""`opgauge import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.cli import options

if TYPE_CHECKING:
    from opgauge.importers import JobDraft

_OPS_NAMED = 3


def import_model(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="An ONNX model, a GGUF file, a Hugging Face config.json, or MNN's JSON dump.",
        ),
    ],
    output: Annotated[
        Path | None,
        options.option(
            "Output", "Default: MODEL.job.json in this folder.", "--output", "-o", metavar="FILE"
        ),
    ] = None,
    force: Annotated[bool, options.option("Output", "Replace existing files.", "--force")] = False,
    dim: Annotated[
        list[str] | None,
        options.option("Cases", "A size that the model leaves open.", metavar="NAME=N"),
    ] = None,
    shape: Annotated[
        list[str] | None, options.option("Cases", "A tensor's shape.", metavar="TENSOR=1x8x64")
    ] = None,
    dtype: Annotated[
        str | None, options.option("Cases", "In place of the model's float type.", metavar="NAME")
    ] = None,
    reference: Annotated[
        list[str] | None,
        options.option("Cases", "What an Extra op's output should be.", metavar="OUTPUT=FORMULA"),
    ] = None,
) -> None:
    """Write a job file with a case for each op of a model that opgauge knows."""
    from opgauge.base.validation import validate
    from opgauge.cli.new_files import write_new_files
    from opgauge.cli.terminal import say
    from opgauge.files.jobs import parse_shape
    from opgauge.importers import Choices, read_model

    stem = model.resolve().name if model.is_dir() else model.stem.removesuffix(".mnn")
    output = output or Path(f"{stem}.job.json")
    if output.suffix.lower() != ".json":
        raise BadInput("the job is written as JSON, so its name must end in .json", "--output")
    shapes = pairs(shape, "--shape")
    flags = {
        "--dim": pairs(dim, "--dim"),
        "--shape": {name: parse_shape(text, "--shape") for name, text in shapes.items()},
        "--dtype": dtype,
        "--reference": pairs(reference, "--reference"),
    }
    draft = read_model(model, validate(Choices, flags))
    if draft.entries and output.resolve() == model.resolve():
        raise BadInput("is the model itself", "--output")
    if draft.entries:
        write_new_files(draft.files(output), replace=force)
    for line in _summary(draft):
        say(line)
    if not draft.entries:
        raise BadInput(f"{model} has no op that gives a case")
    pending = any(entry.to_supply for entry in draft.entries)
    say(f"Wrote {output}. {'Complete it, then run' if pending else 'Run'} it with opgauge run.")


def _summary(draft: "JobDraft") -> list[str]:
    from opgauge.ops import parse_case

    lines = []
    for index, entry in enumerate(draft.entries):
        case, names = entry.case, entry.ops
        others = len(names) - _OPS_NAMED
        ops = ", ".join(names[:_OPS_NAMED]) + (f" and {others} more" if others > 0 else "")
        if "reference" in case:
            # Its formulas may be the user's to supply, and it is no valid case until then.
            words = [case["op"], "x".join(map(str, case["shape"])), case["dtype"]]
            words += filter(None, case["reference"].values())
        else:
            words = [parse_case(case).title()]
        lines.append(f"cases.{index}: {' '.join(words)}, from {ops}")
        lines += [f"  yours to supply: {item}" for item in entry.to_supply]
    skipped: dict[str, list[str]] = {}
    for what, count in draft.skipped.most_common():
        op, _, reason = what.partition(": ")
        skipped.setdefault(reason or "these are not imported on their own", []).append(
            f"{count} x {op}"
        )
    lines += [f"skipped: {', '.join(ops)}: {reason}" for reason, ops in skipped.items()]
    return lines + [f"note: {note}" for note in draft.notes]
