"""`opgauge jobs`, `show` and `compare`, which read stored jobs and run nothing."""

from itertools import islice
from typing import Annotated

import typer

from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.cli import options
from opgauge.cli.options import option


def jobs(
    label: Annotated[
        list[str] | None,
        option("Jobs", "Only those with this label. Repeat for more.", metavar="K=V"),
    ] = None,
    limit: Annotated[int, option("Jobs", "How many to list.", metavar="N", min=1)] = 20,
    as_json: options.Json = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """List the stored jobs, newest first."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_items, say, show_table
    from opgauge.wire.comparison import REPEAT_LABEL

    labels = pairs(label, "--label")
    with connect(server, token) as client:
        wanted = (
            job
            for job in client.jobs(labels)
            if REPEAT_LABEL in labels or REPEAT_LABEL not in job.labels
        )
        found = list(islice(wanted, limit))
    if as_json:
        print_items(found)
    elif not found:
        say("No job has these labels." if labels else "There are no jobs.")
    else:
        rows = (
            [
                job.id,
                f"{job.created_at.astimezone():%Y-%m-%d %H:%M}",
                "; ".join([job.status, *job.waiting]),
                ", ".join(f"{count} {verdict}" for verdict, count in job.counts.items()),
                " ".join(f"{name}={value}" for name, value in job.labels.items()),
            ]
            for job in found
        )
        show_table(("=id", "=submitted", "status", "verdicts", "labels"), rows)


def show(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")],
    known_failures: options.KnownFailures = None,
    write_known_failures: options.WriteKnownFailures = None,
    as_json: options.Json = False,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    csv: options.CsvFile = None,
    every_result: options.EveryResult = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Report on a stored job as `run` does, with the same exit status."""
    from opgauge.cli.connect import connect
    from opgauge.cli.outputs import ReportFiles, deliver
    from opgauge.gate.known_file import load_known_failures
    from opgauge.gate.run import stored_report

    known = load_known_failures(known_failures) if known_failures else None
    files = ReportFiles(junit, markdown, csv, write_known_failures)
    files.check()
    with connect(server, token) as client:
        report = stored_report(client, job, known)
    deliver(report, server, files, as_json=as_json, every_result=every_result)
    raise typer.Exit(report.gate.exit_status)


def compare(
    sides: Annotated[
        list[str],
        typer.Argument(
            metavar="BASE_JOB NEW_JOB",
            help="Two jobs' ids. Labels such as branch=main may stand for the first.",
        ),
    ],
    threshold: options.Threshold = None,
    known_failures: options.KnownFailures = None,
    as_json: options.Json = False,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    csv: options.CsvFile = None,
    every_result: options.EveryResult = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Say what broke, was fixed, or changed speed between stored jobs."""
    from opgauge.cli.connect import connect
    from opgauge.cli.outputs import ReportFiles, deliver
    from opgauge.gate.judge import Policy, judge
    from opgauge.gate.known_file import load_known_failures
    from opgauge.gate.run import stored_runs

    *base, new_job = sides
    if not base or "=" in new_job:
        raise BadInput("give the baseline and then the new job's id; `opgauge jobs` lists ids")
    baseline, least = options.baseline(base, "BASE_JOB"), options.share(threshold)
    known = load_known_failures(known_failures) if known_failures else []
    policy = Policy(known, baseline=baseline, threshold=least, only_compares=True)
    files = ReportFiles(junit, markdown, csv)
    files.check()
    with connect(server, token) as client:
        comparison = client.compare(baseline, new_job, threshold=least)
        report = judge(client.job(new_job), stored_runs(client, new_job), policy, comparison)
    deliver(report, server, files, as_json=as_json, every_result=every_result, answer=comparison)
    raise typer.Exit(report.gate.exit_status)
