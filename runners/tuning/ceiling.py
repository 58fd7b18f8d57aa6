"""The fastest copy of so many bytes, which every timing is held against."""

from opgauge.base.limits import MIB
from opgauge.base.models import fingerprint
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
        self._winners: dict[int, Choice] = {}

    def moving(self, traffic: int) -> Ceiling:
        loaded = LoadedCopy(self._timer.executor, self._timer.device, "ceiling", traffic)
        planner, size_class = loaded.planner, sum(traffic >= bound for bound in _SIZE_CLASSES)
        if size_class not in self._winners:
            self._winners[size_class] = self._winner(loaded, traffic, size_class)
        winner = planner.find(self._winners[size_class]) or planner.default()
        build = fingerprint([planner.manifest.hash, winner.variant, winner.config])
        return Ceiling(loaded, planner.plan(winner), build)

    def _winner(self, loaded: LoadedCopy, traffic: int, size_class: int) -> Choice:
        timer, planner = self._timer, loaded.planner
        trusted = timer.executor.trusted
        cache_dir = trusted.settings.cache_dir
        key = (planner.manifest.hash, timer.device.model_key, timer.cache, size_class)
        if stored := cache.recall(cache_dir, key):
            return Choice.model_validate_json(stored)
        if trusted is not timer.executor:
            timer = Timer(trusted, timer.device, timer.cache, _COPY_TIMEOUT_SECONDS)
            loaded = LoadedCopy(trusted, timer.device, "ceiling", traffic)
        tuner = Tuner(timer, loaded, planner, list(planner.candidates()), loaded.check)
        search = tuner.search("normal")
        if search.report is None:
            return planner.default().choice
        # The host may have been what made a candidate fail, so such a search is not kept.
        if not any(evidence.is_wrong for evidence in search.evidence.values()):
            cache.remember(cache_dir, key, search.report.best.model_dump_json().encode())
        return search.report.best
