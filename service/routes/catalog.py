"""What a job can ask for: devices, ops and suites."""

import inspect
from collections import Counter
from functools import cache
from typing import get_args

from fastapi import APIRouter

from opgauge.ops import OPS, suites
from opgauge.service.routes.common import Reads, Running
from opgauge.wire.api import DeviceStatus, OpInfo, SuiteInfo
from opgauge.wire.job import Page, SuiteName

router = APIRouter(tags=["catalog"], dependencies=[Reads])


@router.get("/devices")
def list_devices(service: Running) -> Page[DeviceStatus]:
    """Every known device, on one page."""
    return Page[DeviceStatus](items=service.dispatcher.devices())


@router.get("/ops")
@cache
def list_ops() -> Page[OpInfo]:
    return Page[OpInfo](
        items=[
            OpInfo(
                name=name, description=inspect.getdoc(op) or "", case_schema=op.model_json_schema()
            )
            for name, op in OPS.items()
        ]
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
