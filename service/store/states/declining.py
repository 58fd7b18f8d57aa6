"""A suite that follows its kernel has no case that the kernel declines, and so no result tells of
one. The cases that a branch ran before are put to the kernel here."""

from sqlalchemy import Connection, select

from opgauge.service.dispatch.planning import JobPlan
from opgauge.service.store import branches, cases, devices
from opgauge.service.store.tables import series_states
from opgauge.suite.kernel_cases import FOLLOWING, declined_among
from opgauge.tensor.dtypes import FLOAT_TYPES

_state = series_states.c


def newly_declined(connection: Connection, plan: JobPlan) -> set[str]:
    """The series. This takes a while, so it needs no transaction."""
    spec, found = plan.spec, set[str]()
    if (kernel := spec.kernel) is None or spec.suite not in FOLLOWING:
        return found
    taken_before = (
        select(_state.case_key, _state.series)
        .filter_by(branch=branches.name_of(spec.labels), kernel=kernel.name, op=kernel.op)
        .where(_state.dtype.in_(spec.only.dtype or FLOAT_TYPES), _state.verdict != "unsupported")
        .where(_state.version.is_distinct_from(kernel.hash))
    )
    for share in plan.shares:
        on_device = taken_before.filter_by(model=devices.model_of(share.device))
        if not (series := dict(connection.execute(on_device).all())):
            continue
        own = {plan.cases[index].key() for indexes in share.slices for index in indexes}
        others = cases.load(connection, series.keys() - own).values()
        asked = (case for case in others if case.op_file == kernel.op_file)
        found |= {series[case.key()] for case, _ in declined_among(asked, kernel, share.device)}
    return found
