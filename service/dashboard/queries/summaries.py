"""What a job ran, in the few words that a list has room for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from opgauge.service.dashboard.queries import catalog
from opgauge.service.store import known_ops
from opgauge.service.store.jobs import as_job
from opgauge.service.store.tables import facets, jobs, specs
from opgauge.wire.device import Device
from opgauge.wire.job import Job

_PROGRAMS_NAMED = 3


@dataclass(frozen=True)
class Summary:
    job: Job
    number: int
    submitter: str
    kernel: str | None
    programs: list[str]
    """Those that its cases carry, and that have a result."""
    ops: list[str]
    models: dict[str, Device]
    settings: dict[str, Any]

    @property
    def subject(self) -> str:
        suite, only = self.settings["suite"], self.settings.get("only", {})
        cases = f"{suite} suite" if suite else ", ".join(self.ops)
        if suite and (op := only.get("op") or (only.get("op_file") or {}).get("name")):
            cases += f" of {op}"
        if suite and only.get("dtype"):
            cases += f" in {', '.join(only['dtype'])}"
        named = self.kernel or ", ".join(self.programs[:_PROGRAMS_NAMED])
        return f"{named}: {cases}" if named not in ("", cases) else cases

    @property
    def extras(self) -> list[str]:
        """What it does besides checking."""
        settings = self.settings
        asked = {
            "bench": settings["bench"],
            f"tune {settings['tune']}": settings["tune"] != "none",
            "against": settings["against"],
            "hot cache": settings["cache"] == "hot",
            "sanitize": settings["sanitize"],
            "explore": settings.get("explore_s"),
        }
        return [name for name, is_on in asked.items() if is_on]


def of(
    connection: Connection, job_ids: Iterable[str], models: Mapping[str, Device]
) -> dict[str, Summary]:
    """By id, newest first."""
    query = select(jobs, specs.c.settings).join(specs).where(jobs.c.id.in_(set(job_ids)))
    rows = connection.execute(query.order_by(jobs.c.number.desc())).all()
    numbers = [row.number for row in rows]
    kernels, programs = (catalog.kernels_of(connection, numbers, f) for f in ("kernel", "program"))
    ops = known_ops.names(connection)
    has = defaultdict(set)
    for name, values in (("op", ops), ("model", models)):
        # With every value spelt out, these are look-ups by the whole key.
        known = facets.c.name == name, facets.c.value.in_(list(values)), facets.c.job.in_(numbers)
        for facet in connection.execute(select(facets).where(*known)):
            has[facet.job].add((name, facet.value))
    return {
        row.id: Summary(
            as_job(row),
            row.number,
            row.submitter,
            next(iter(kernels.get(row.number, [])), None),
            programs.get(row.number, []),
            [op for op in ops if ("op", op) in has[row.number]],
            {key: device for key, device in models.items() if ("model", key) in has[row.number]},
            row.settings,
        )
        for row in rows
    }
