"""`opgauge tunings`."""

from pathlib import Path
from typing import Annotated

from opgauge.base.errors import BadInput, NothingToRun
from opgauge.cli import options
from opgauge.cli.options import option


def tunings(
    op: options.Op = None,
    shape: Annotated[
        str | None, option("Cases", "Look up this shape, or else the nearest.", metavar="SIZES")
    ] = None,
    dtype: Annotated[str | None, option("Cases", "f32, f16 or bf16.", metavar="TYPE")] = None,
    kernel: Annotated[
        str | None, option("Cases", "A kernel's name or hash.", metavar="NAME")
    ] = None,
    backend: options.Backend = None,
    device: options.DeviceName = None,
    device_id: options.DeviceId = None,
    as_json: options.Json = False,
    export: Annotated[
        Path | None, option("Output", "Write a .json, .csv or C .h file.", metavar="FILE")
    ] = None,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """List, look up or export the stored work sizes."""
    from opgauge.cli.connect import connect
    from opgauge.cli.outputs import write_file
    from opgauge.cli.terminal import print_items, say, show_table
    from opgauge.files.jobs import parse_shape
    from opgauge.files.ops import with_op_file
    from opgauge.reports import tuning_export, wording

    form = tuning_export.FORMS.get(export.suffix.lower()) if export else None
    if export and not form:
        raise BadInput(f"the name must end in one of {', '.join(tuning_export.FORMS)}", "--export")
    op = op and with_op_file({"op": op}, Path())["op"]
    sizes = parse_shape(shape, "--shape") if shape else None
    with connect(server, token) as client:
        matching = client.tunings(
            op=op,
            shape=sizes,
            dtype=dtype,
            kernel=kernel,
            backend=backend,
            name=device,
            device_id=device_id,
        )
        found = sorted(matching, key=tuning_export.order)
    if as_json:
        print_items(found)
    if not found:
        raise NothingToRun("no stored tuning matches; `opgauge run --tune fast` makes some")
    if export and form:
        write_file(export, tuning_export.export(found, form))
        say(f"Tunings written to {export}: {len(found)}", stderr=True)
    elif not as_json:
        rows = (
            [
                f"{tuning.device_name} ({tuning.backend})",
                tuning.driver,
                tuning.case.title(),
                tuning.match or "",
                tuning.kernel.name,
                wording.choice(tuning.best.variant, tuning.best.config),
                wording.duration(tuning.best_us),
                f"{tuning.gain:.2f}x" if tuning.gain else "",
            ]
            for tuning in found
        )
        show_table(("device", "driver", "case", "match", "kernel", "best", ">time", ">gain"), rows)
