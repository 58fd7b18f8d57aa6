"""`opgauge source`."""

from pathlib import Path
from typing import Annotated

from opgauge.base.errors import BadInput
from opgauge.cli import options
from opgauge.cli.options import option


def source(
    job_file: options.JobFile = None,
    job: Annotated[
        str | None, option("Cases", "A stored job, in place of a file.", metavar="ID")
    ] = None,
    case: Annotated[
        int | None,
        option("Cases", "Default: the first with a generated kernel.", metavar="INDEX", min=0),
    ] = None,
    output: Annotated[
        Path | None,
        option(
            "Output", "Write it with its headers and manifest.", "--output", "-o", metavar="FOLDER"
        ),
    ] = None,
    force: Annotated[bool, option("Output", "Replace existing files.", "--force")] = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Print the kernel that opgauge generates from the formulas of a job's case."""
    from opgauge.cli.connect import connect
    from opgauge.cli.new_files import write_new_files
    from opgauge.cli.terminal import say
    from opgauge.files import load_job
    from opgauge.formula.generate import SOURCE_NAME
    from opgauge.kernels.export import MANIFEST_NAME, kernel_files

    if job_file and not job:
        files = kernel_files(load_job(job_file), case, "--case")
    elif job and not job_file:
        with connect(server, token) as client:
            files = kernel_files(client.spec(job), case, "--case")
    else:
        raise BadInput("give either a job file or --job")
    if output is None:
        print(files[SOURCE_NAME], end="")
        return
    write_new_files({output / name: text.encode() for name, text in files.items()}, replace=force)
    manifest = output / MANIFEST_NAME
    say(f"Wrote {output / SOURCE_NAME}. Run it with --kernel {manifest} and a --backend.")
