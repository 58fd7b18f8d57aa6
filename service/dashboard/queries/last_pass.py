"""The last time that a failing result's series passed, and what has changed since."""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from opgauge.kernel.manifest import Manifest
from opgauge.reports.wording import choice
from opgauge.service.dashboard import sources
from opgauge.service.dashboard.formats import short_label
from opgauge.service.dashboard.queries.summaries import Summary
from opgauge.service.store import facets, results, specs
from opgauge.service.store.jobs import row_of
from opgauge.service.store.tables import results as table
from opgauge.wire.comparison import PULL_REQUEST_LABEL, REPEAT_LABEL
from opgauge.wire.result import Result


@dataclass(frozen=True)
class LastPass:
    result: Result
    changes: dict[str, tuple[str, str]]
    """What differs, with its value then and now."""
    edits: list[str]


def before(
    connection: Connection, failed: Result, job: Summary, kernel: Manifest | None
) -> LastPass | None:
    """In the same pull request or branch if it ever passed there, and else anywhere."""
    labels, number = job.job.labels, table.c.job
    query = (
        select(table.c.id)
        .where(table.c.series == failed.series, table.c.job < job.number)
        .where(table.c.verdict.concat("") == "pass", facets.lacks(number, REPEAT_LABEL))
        .order_by(table.c.job.desc(), table.c.id.desc())
        .limit(1)
    )
    places = [{name: labels[name]} for name in (PULL_REQUEST_LABEL, "branch") if name in labels]
    ids = (connection.scalar(query.where(*facets.each_labelled(number, x))) for x in (*places, {}))
    if (found := next(filter(None, ids), None)) is None:
        return None
    (passed,) = results.load(connection, [found], light=True)
    row = row_of(connection, passed.job_id)
    then, now = _facts(passed, row.labels), _facts(failed, labels)
    changes = {
        name: (then.get(name, "none"), now.get(name, "none"))
        for name in now | then
        if then.get(name) != now.get(name) and (name in now or name.startswith("Label"))
    }
    old = sources.kernel_of(passed, specs.options(connection, row.number).kernel)
    return LastPass(passed, changes, sources.edits(old, kernel) if old and kernel else [])


def _facts(result: Result, labels: dict[str, str]) -> dict[str, str]:
    """A result that did not get as far as a launch lacks some."""
    facts = {
        "Kernel's version": result.kernel.hash if result.kernel else "",
        "Candidate": choice(result.variant, result.config),
        "Driver": result.device.driver,
        "Host": result.device.host,
        **{f"Label {name}": short_label(name, value) for name, value in labels.items()},
    }
    return {name: value for name, value in facts.items() if value}
