"""A baseline whose history runs across several drivers."""

from benchmarks import filler
from opgauge import make_job
from opgauge.service.settings import Settings
from opgauge.service.store import comparisons, devices, jobs
from opgauge.service.store.paging import Window
from opgauge.wire.worker import Presence
from tests.support.services import fake_device, service_with, timed
from tests.system.gate.lab import MAIN


def test_runs_of_a_driver_long_gone_still_count(tmp_path):
    with service_with(Settings(data_dir=tmp_path)) as service:
        db = service.db

        def run(driver, widths, labels):
            """Each time is the driver's number. Gives, by width, the baseline's time."""
            devices.announce(db, Presence(devices=[fake_device(driver=str(driver))]))
            cases = [{"op": "layernorm", "shape": [8, width]} for width in widths]
            spec = make_job({"cases": cases, "bench": True, "labels": labels})
            filler.run(db, spec, lambda *_: timed(float(driver)))
            (job,) = jobs.find(db, jobs.JobFilter(), Window(limit=1)).items
            found = comparisons.compare(db, job.id, MAIN)
            return {x.case.shape[1]: x.effect.base_us for x in found.changes if x.effect}

        run(1, [32, 64], MAIN)
        for driver in (2, 3, 4):
            run(driver, [64], MAIN)
        assert run(4, [32, 64], {"branch": "topic"}) == {32: 1, 64: 4}
        assert run(5, [32, 64], {"branch": "topic"}) == {32: 1, 64: 4}
        assert run(2, [32, 64], {"branch": "topic"}) == {32: 1, 64: 2}
