"""The fastest copy of so many bytes, which every timing is held against."""

from collections.abc import Iterable

from opgauge.base.limits import MIB
from opgauge.base.models import fingerprint
from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Planner
from opgauge.runners.executor import cache
from opgauge.runners.launch.loaded_copy import LoadedCopy
from opgauge.runners.timing.bench import Ceiling
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.tuner import Tuner
from opgauge.wire.timing import Choice

# The copy is tuned once for each of the sizes between these.
_SIZE_CLASSES = (MIB, 32 * MIB)
_COPY_TIMEOUT_SECONDS = 60.0


class Ceilings:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._cache_dir = timer.executor.trusted.settings.cache_dir
        self._winners: dict[int, Choice] = {}

    def plans_to_try(self, traffics: Iterable[int]) -> list[Plan]:
        """Those of the tunings that these sizes still need, to compile along with others."""
        executor, plans = self._timer.executor, list[Plan]()
        for size_class, traffic in {_class_of(each): each for each in traffics}.items():
            planner = self._copy_of(traffic).planner
            if executor.trusted is executor and not self._stored(planner, size_class):
                plans += map(planner.plan, planner.candidates())
        return plans

    def moving(self, traffic: int) -> Ceiling:
        loaded, size_class = self._copy_of(traffic), _class_of(traffic)
        planner = loaded.planner
        if size_class not in self._winners:
            stored = self._stored(planner, size_class)
            self._winners[size_class] = stored or self._tuned(loaded, traffic)
        winner = planner.find(self._winners[size_class]) or planner.default()
        build = fingerprint([planner.manifest.hash, winner.variant, winner.config])
        return Ceiling(loaded, planner.plan(winner), build)

    def _copy_of(self, traffic: int) -> LoadedCopy:
        return LoadedCopy(self._timer.executor, self._timer.device, "ceiling", traffic)

    def _key(self, planner: Planner, size_class: int) -> tuple[object, ...]:
        return planner.manifest.hash, self._timer.device.model_key, self._timer.cache, size_class

    def _stored(self, planner: Planner, size_class: int) -> Choice | None:
        stored = cache.recall(self._cache_dir, self._key(planner, size_class))
        return Choice.model_validate_json(stored) if stored else None

    def _tuned(self, loaded: LoadedCopy, traffic: int) -> Choice:
        timer, planner = self._timer, loaded.planner
        trusted, key = timer.executor.trusted, self._key(planner, _class_of(traffic))
        if trusted is not timer.executor:
            timer = Timer(trusted, timer.device, timer.cache, _COPY_TIMEOUT_SECONDS)
            loaded = LoadedCopy(trusted, timer.device, "ceiling", traffic)
        tuner = Tuner(timer, loaded, planner, list(planner.candidates()), loaded.check)
        search = tuner.search("normal")
        if search.report is None:
            return planner.default().choice
        # The host may have been what made a candidate fail, so such a search is not kept.
        if not any(evidence.is_wrong for evidence in search.evidence.values()):
            cache.remember(self._cache_dir, key, search.report.best.model_dump_json().encode())
        return search.report.best


def _class_of(traffic: int) -> int:
    return sum(traffic >= bound for bound in _SIZE_CLASSES)
