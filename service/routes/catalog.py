"""What a job can ask for: devices, ops and suites."""

from collections import Counter
from functools import cache, lru_cache
from typing import get_args

from fastapi import APIRouter

from opgauge.ops import OPS, users_model
from opgauge.ops.case import Case
from opgauge.ops.op_file import read_op
from opgauge.service.routes.common import Reads, Running, Store
from opgauge.service.store import cases
from opgauge.suite import suites
from opgauge.wire.api import DeviceStatus, OpInfo, SuiteInfo
from opgauge.wire.job import Page, SuiteName

_MOST_USERS_OPS = 200

router = APIRouter(tags=["catalog"], dependencies=[Reads])


@router.get("/devices")
def list_devices(service: Running) -> Page[DeviceStatus]:
    """Every known device, on one page."""
    return Page[DeviceStatus](items=service.dispatcher.devices())


@router.get("/ops")
def list_ops(db: Store) -> Page[OpInfo]:
    """The built-in ops, and then the latest that users' jobs have brought."""
    own = [users_model(read_op(table)) for table in cases.users_ops(db, _MOST_USERS_OPS)]
    return Page[OpInfo](items=list(map(_described, [*OPS.values(), *own])))


@lru_cache(512)
def _described(model: type[Case]) -> OpInfo:
    op = model.definition
    return OpInfo(
        name=op.name,
        description=op.about,
        case_schema=model.model_json_schema(),
        builtin=model in OPS.values(),
        op_file=op.meaning,
    )


@router.get("/suites")
@cache
def list_suites() -> Page[SuiteInfo]:
    return Page[SuiteInfo](
        items=[
            SuiteInfo(name=name, cases=Counter(case.op for case in suites.expand(name)))
            for name in get_args(get_args(SuiteName)[0])
        ]
    )
