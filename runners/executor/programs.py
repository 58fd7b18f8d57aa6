"""The child's compiled programs. A failure is remembered too, so a suite meets it only once."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from opgauge.kernel.plan import Extent, Plan, Program
from opgauge.runners.backends.base import Context, Kernel
from opgauge.runners.executor import cache

_PROGRAMS_KEPT = 1024

_Key = tuple[str, Program, Extent | None]


class Programs:
    def __init__(self, context: Context, cache_dir: Path) -> None:
        self._context = context
        self._cache_dir = cache_dir
        self._compilers = ThreadPoolExecutor(context.compilers)
        self._kept: dict[_Key, Future[Kernel]] = {}
        """The one that was used last comes last."""

    def begin(self, plans: Iterable[Plan]) -> list[Future[Kernel]]:
        return [future for plan in plans for future in self._futures(plan)]

    def compile(self, plans: Iterable[Plan]) -> None:
        """Side by side. All have ended on return, so that none runs while a kernel is timed."""
        for future in self.begin(plans):
            future.exception()

    def kernels(self, plan: Plan) -> list[Kernel]:
        self.compile([plan])
        return [future.result() for future in self._futures(plan)]

    def compile_within(self, plans: Sequence[Plan], seconds: float | None) -> list[int]:
        """Begins no program after that time. For each that is left, gives the place of the first
        plan that needs it."""
        wait(self.begin(plans), seconds)
        self._kept = {key: future for key, future in self._kept.items() if not future.cancel()}
        wait(self._kept.values())
        known, places = set(self._kept), []
        for place, plan in enumerate(plans):
            if not known.issuperset(keys := self._keys(plan)):
                known.update(keys)
                places.append(place)
        return places

    def _futures(self, plan: Plan) -> list[Future[Kernel]]:
        futures = {}
        for key in (keys := self._keys(plan)):
            future = self._kept.pop(key) if key in self._kept else self._start(*key)
            futures[key] = self._kept[key] = future
            if len(self._kept) > _PROGRAMS_KEPT:
                del self._kept[next(iter(self._kept))]
        return [futures[key] for key in keys]

    def _keys(self, plan: Plan) -> list[_Key]:
        by_size = self._context.compiles_local_size
        return [
            (plan.kernel_hash, x.program, x.grid.local if by_size else None) for x in plan.steps
        ]

    def _start(self, kernel_hash: str, program: Program, local: Extent | None) -> Future[Kernel]:
        folder = cache.source_folder(self._cache_dir, kernel_hash)
        if not program.python:
            return self._compilers.submit(self._context.compile, folder, program, local)
        # An import changes the module path and the working folder, which all threads share.
        imported: Future[Kernel] = Future()
        try:
            imported.set_result(self._context.compile(cache.own_copy(folder), program, local))
        except Exception as error:
            imported.set_exception(error)
        return imported
