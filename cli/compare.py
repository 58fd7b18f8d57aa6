"""`opgauge compare`."""

from typing import Annotated

import typer

from opgauge.cli import options
from opgauge.errors import NothingToRun


def compare(
    base: Annotated[
        list[str],
        typer.Argument(metavar="BASE_JOB", help="A job's id, or labels such as branch=main."),
    ],
    new_job: Annotated[str, typer.Argument(help="A job's id.")],
    threshold: options.Threshold = None,
    known_failures: options.KnownFailures = None,
    as_json: options.Json = False,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    csv: options.CsvFile = None,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Say what broke, was fixed, or changed speed between two jobs. Nothing runs."""
    from opgauge.cli.connect import connect
    from opgauge.cli.outputs import ReportFiles, pointing_at
    from opgauge.cli.report_view import show_report
    from opgauge.cli.terminal import print_json
    from opgauge.gate.judge import Policy
    from opgauge.gate.known_file import load_known_failures
    from opgauge.gate.run import stored_report

    policy = Policy(known=load_known_failures(known_failures) if known_failures else [])
    files = ReportFiles(junit, markdown, csv)
    files.check()
    with connect(server, token) as client:
        baseline = options.baseline(base, "BASE_JOB")
        comparison = client.compare(baseline, new_job, threshold=options.share(threshold))
        report = pointing_at(server, stored_report(client, new_job, policy, comparison))
    files.write(report)
    if as_json:
        print_json(comparison)
    else:
        show_report(report, every_result=False)
    if not comparison.base_job_ids:
        raise NothingToRun("the two sides share no case on the same model of device")
    raise typer.Exit(report.gate.exit_status)
