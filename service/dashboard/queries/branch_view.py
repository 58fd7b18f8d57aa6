"""The branch and kernel that the overview and the support matrix are asked for."""

from dataclasses import dataclass
from typing import Annotated, Self

from fastapi import Depends, Query
from sqlalchemy import ColumnElement, Connection, Table, func, select

from opgauge.base.errors import BadInput
from opgauge.service.dashboard.formats import branch_title
from opgauge.service.routes.common import Store
from opgauge.service.store import branches
from opgauge.service.store.states.state import BUILT_IN
from opgauge.service.store.tables import branches as branch_table
from opgauge.service.store.tables import support_cells

BUILT_IN_CHOICE = "(built-in)"
"""In a URL, where an empty value asks for nothing."""

_BRANCHES_OFFERED = 100
_KERNELS_OFFERED = 200
_FIRST_CHOICES = (*branches.MAIN, branches.UNLABELLED)


@dataclass(frozen=True)
class View:
    branch: str
    kernel: str | None
    """None for every kernel."""
    branches: dict[str, str]
    """Titles by label: the main branch, and then those that ran last."""

    @classmethod
    def of(cls, connection: Connection, label: str | None, kernel: str | None) -> Self:
        if label and ("=" not in label or label.partition("=")[0] not in branches.LABELS):
            raise BadInput(
                "must be branch=NAME or pull_request=NUMBER; the Jobs page takes any label", "label"
            )
        name, last_job = branch_table.c["name", "last_job"]
        query = select(name).order_by(name.in_(_FIRST_CHOICES).desc(), last_job.desc())
        known = connection.scalars(query.limit(_BRANCHES_OFFERED)).all()
        known = [*(each for each in _FIRST_CHOICES if each in known), *known]
        branch = label or next(iter(known), branches.UNLABELLED)
        titles = {each: branch_title(each) for each in (*known, branch)}
        return cls(branch, BUILT_IN if kernel == BUILT_IN_CHOICE else kernel, titles)

    @property
    def title(self) -> str:
        return self.branches[self.branch]

    def parameters(self, kernel: str | None = None) -> dict[str, str | None]:
        """For a link to this view, or to one of its kernels."""
        kernel = self.kernel if kernel is None else kernel
        return {"label": self.branch, "kernel": BUILT_IN_CHOICE if kernel == BUILT_IN else kernel}

    def conditions(self, table: Table) -> list[ColumnElement[bool]]:
        of_kernel = [] if self.kernel is None else [table.c.kernel == self.kernel]
        return [table.c.branch == self.branch, *of_kernel]

    def kernels(self, connection: Connection) -> list[str]:
        """The branch's, as a URL names them. It steps from name to name, and reads no other row."""
        kernel = support_cells.c.kernel
        first = select(func.min(kernel).label("name")).where(support_cells.c.branch == self.branch)
        steps = first.cte(recursive=True)
        following = first.where(kernel > steps.c.name).scalar_subquery()
        steps = steps.union_all(select(following).where(steps.c.name.is_not(None)))
        names = select(steps).where(steps.c.name.is_not(None)).limit(_KERNELS_OFFERED)
        return [name or BUILT_IN_CHOICE for name in connection.scalars(names)]


def _asked(
    db: Store,
    label: Annotated[tuple[str, ...], Query(max_length=1)] = (),
    kernel: str | None = None,
) -> View:
    with db.read() as connection:
        return View.of(connection, next(iter(label), None), kernel)


AskedView = Annotated[View, Depends(_asked)]
