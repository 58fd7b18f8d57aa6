"""Which stored winners a task is given, so that an edited kernel keeps its tuning.

A version of a kernel that was tuned has its own winner. Any other keeps the one that it ran with
before, or else takes what its branch, and then the main branch, last ran with: its baseline was
timed with that. So tuning on one branch never changes what another runs with.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, Row, bindparam, func, select

from opgauge.base.errors import BadInput
from opgauge.kernel.manifest import Manifest
from opgauge.kernels import builtin_kernel
from opgauge.ops import AnyCase
from opgauge.service.store import branches, specs
from opgauge.service.store.columns import now
from opgauge.service.store.database import Upsert, upsert
from opgauge.service.store.devices import model_of
from opgauge.service.store.tables import tunings, winner_uses
from opgauge.wire.comparison import PULL_REQUEST_LABEL
from opgauge.wire.device import Device
from opgauge.wire.job import RunOptions
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.series import kernel_name_for, tuning_series_key
from opgauge.wire.task import StoredWinner

_NEWEST_SEARCHES = 8

_SEARCHED = tunings.c["kernel_name", "kernel_hash", "builtin", "cache", "best"]
# The name is no part of a version, so a kernel that was only renamed keeps its winner.
_OF_VERSIONS = select(tunings.c.work_key, *_SEARCHED).where(
    tunings.c.work_key.in_(bindparam("work_keys")),
    tunings.c.model == bindparam("model"),
    tunings.c.driver == bindparam("driver"),
    tunings.c.kernel_hash.in_(bindparam("hashes")),
)
_PREFERRED = (
    tunings.c.cache != bindparam("cache"),
    tunings.c.pull_request,
    tunings.c.result.desc(),
)
_RANKED = (
    select(
        *tunings.c["series", "pull_request"],
        *_SEARCHED,
        func.row_number().over(partition_by=tunings.c.series, order_by=_PREFERRED).label("place"),
    )
    .where(tunings.c.series.in_(bindparam("series")), tunings.c.driver == bindparam("driver"))
    .subquery()
)
_OF_SERIES = select(_RANKED).where(_RANKED.c.place <= _NEWEST_SEARCHES).order_by(_RANKED.c.place)
_USES = select(winner_uses).where(
    winner_uses.c.series.in_(bindparam("series")),
    winner_uses.c.driver == bindparam("driver"),
    winner_uses.c.used_by.in_(bindparam("users")),
)


def for_cases(
    connection: Connection,
    device: Device,
    labels: Mapping[str, str],
    options: RunOptions,
    by_key: Mapping[str, AnyCase],
) -> dict[str, list[StoredWinner]]:
    """By case key, the most trusted first. Those of the other cache mode serve as a last resort."""
    given = [options.kernel]
    if options.against is not None:
        given.append(None if options.against == "builtin" else options.against)
    series = {
        key: [tuning_series_key(kernel_name_for(kernel, case), case, device) for kernel in given]
        for key, case in by_key.items()
    }
    work = {key: case.work_key() for key, case in by_key.items()}
    hashes = [kernel.hash for kernel in [*options.manifests, *_programs(by_key.values(), device)]]
    users = list(dict.fromkeys([*map(_version, hashes), branches.name_of(labels), *branches.MAIN]))
    asked = {
        "model": model_of(device),
        "driver": device.driver,
        "cache": options.cache,
        "series": [each for some in series.values() for each in some],
        "work_keys": list(work.values()),
        "hashes": hashes,
        "users": users,
    }
    # Each with its rank: a version's own search, then the uses, then the newest searches.
    found: dict[str, list[tuple[int, bool, StoredWinner]]] = defaultdict(list)
    for row in connection.execute(_OF_VERSIONS, asked) if hashes else ():
        found[row.work_key].append((-1, row.cache != options.cache, _winner_of(row)))
    for row in connection.execute(_OF_SERIES, asked).all():
        # The worker alone knows its built-ins' version, and takes the first of that version.
        rank = -1 if row.builtin else len(users)
        if row.builtin or not row.pull_request or PULL_REQUEST_LABEL in labels:
            found[row.series].append((rank, row.cache != options.cache, _winner_of(row)))
    for row in connection.execute(_USES, asked):
        winner = StoredWinner(**row.winner)
        found[row.series].append((users.index(row.used_by), row.cache != options.cache, winner))
    return {
        key: _in_order(ranked for each in (work[key], *series[key]) for ranked in found[each])
        for key in by_key
    }


def note_uses(
    connection: Connection,
    job: int,
    labels: Mapping[str, str],
    device: Device,
    ran: Sequence[tuple[AnyCase, Outcome]],
) -> None:
    """`ran` holds the cases that passed with a winner, stored or new."""
    shared = {"driver": device.driver, "used_at": now()}
    rows = {}
    for case, outcome in ran:
        if (kernel := outcome.kernel) and not kernel.builtin and outcome.variant is not None:
            winner = StoredWinner(kernel=kernel, variant=outcome.variant, config=outcome.config)
            series = tuning_series_key(kernel.name, case, device)
            for user in (_version(kernel.hash), branches.name_of(labels)):
                rows[series, user] = {
                    "series": series,
                    "used_by": user,
                    "winner": winner.model_dump(),
                }
    if rows:
        shared["cache"] = specs.options(connection, job).cache
        # In the order of their keys, so that two transactions never wait for each other.
        ordered = [shared | rows[key] for key in sorted(rows)]
        connection.execute(_noting(connection.dialect.name), ordered)


@cache
def _noting(dialect: str) -> Upsert:
    adding = upsert(dialect, winner_uses)
    latest = {name: adding.excluded[name] for name in ("winner", "used_at")}
    return adding.on_conflict_do_update(index_elements=list(winner_uses.primary_key), set_=latest)


def _version(kernel_hash: str) -> str:
    return f"version={kernel_hash}"


def _programs(cases: Iterable[AnyCase], device: Device) -> list[Manifest]:
    found = []
    for case in cases:
        # The worker will say what is wrong with it.
        with suppress(BadInput, ValidationError):
            if case.has_custom_code:
                found.append(builtin_kernel(case, device.backend))
    return found


def _winner_of(search: Row[Any]) -> StoredWinner:
    kernel = KernelRef(name=search.kernel_name, hash=search.kernel_hash, builtin=search.builtin)
    return StoredWinner(kernel=kernel, **search.best)


def _in_order(ranked: Iterable[tuple[int, bool, StoredWinner]]) -> list[StoredWinner]:
    winners = [winner for *_, winner in sorted(ranked, key=lambda each: each[:2])]
    return list({winner.model_dump_json(): winner for winner in winners}.values())
