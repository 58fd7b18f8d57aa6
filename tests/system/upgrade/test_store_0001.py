"""A store that the first release wrote, opened by this one. `make_store.py` says what is in it."""

import gzip
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select, text

from opgauge import migrations
from opgauge.ops import parse_case
from opgauge.service.settings import Settings
from opgauge.service.store import branches, cases, tables
from opgauge.service.store.database import Database
from opgauge.wire.result import Result
from opgauge.wire.series import series_key, tuning_series_key
from tests.support.services import client_of, service_with
from tests.system.service.api import Api

FIXTURE = Path(__file__).with_name("store_0001")
OLD = json.loads(gzip.decompress((FIXTURE / "answers.json.gz").read_bytes()))
JOBS = {job["labels"].get("commit", "repeat"): job["id"] for job in OLD["jobs"]}
COMMITS = {job_id: commit for commit, job_id in JOBS.items()}
OLD_DEVICE = OLD["results"][-1]["device"]


def copy_to_postgres(old, new):
    schema = MetaData()
    with old.read() as source, new.write() as target:
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0001")
        schema.reflect(source)
        for table in schema.sorted_tables:
            rows = source.execute(select(table)).mappings().all()
            if rows and table.name != "alembic_version":
                target.execute(insert(table), rows)
        for table, key in (("jobs", "number"), ("results", "id"), ("tunings", "id")):
            sequence = f"pg_get_serial_sequence('{table}', '{key}')"
            target.execute(text(f"SELECT setval({sequence}, max({key})) FROM {table}"))


class AsTheOldDevice:
    """This host's PoCL, under the name and driver of the one that the store knows."""

    def __init__(self, worker, device):
        self._worker = worker
        self._device = device.model_copy(update={k: OLD_DEVICE[k] for k in ("name", "driver")})

    def devices(self):
        return [self._device]

    def close(self):
        pass

    def __getattr__(self, name):
        return getattr(self._worker, name)


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    store = gzip.decompress((FIXTURE / "opgauge.sqlite.gz").read_bytes())
    (tmp_path / "opgauge.sqlite").write_bytes(store)
    lite = Settings(data_dir=tmp_path, allow_custom_code=True)
    if request.param == "sqlite":
        return lite
    url = request.getfixturevalue("postgres").new_database()
    on_postgres = lite.model_copy(update={"database": url})
    with closing(Database(lite)) as old, closing(Database(on_postgres)) as new:
        copy_to_postgres(old, new)
    return on_postgres


def opened(settings, runner=None):
    with service_with(settings, runner) as service, client_of(service) as client:
        yield Api(client, service, {"Authorization": f"Bearer {OLD['secret']}"})


@pytest.fixture
def api(settings):
    yield from opened(settings)


@pytest.fixture
def working(settings, worker, opencl):
    yield from opened(settings, AsTheOldDevice(worker, opencl))


def differences(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [d for k in old for d in differences(old[k], new.get(k, "absent"), f"{path}.{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [d for i, item in enumerate(old) for d in differences(item, new[i], f"{path}.{i}")]
    return [] if old == new else [(path, old, new)]


def history(api, commit):
    (result, *_) = api.results(JOBS[commit])
    past = api.items(f"results/{result['id']}/history")
    return [COMMITS.get(each["job_id"], "new") for each in past]


def test_it_answers_all_that_it_did(api):
    new = {
        "jobs": api.items("jobs"),
        "results": api.items("results"),
        "tunings": [api.get(f"tunings/{tuning['id']}") for tuning in OLD["tunings"]],
        "specs": {job_id: api.get(f"jobs/{job_id}/spec") for job_id in OLD["specs"]},
    }
    assert differences({name: OLD[name] for name in new}, new) == []
    upload = OLD["specs"][JOBS["forms"]]["cases"][0]["inputs"]["x"]["blob"]
    assert api.send("GET", f"blobs/{upload}").content.startswith(b"\x93NUMPY")
    assert replace(api, headers={}).send("GET", "jobs").status_code == 401
    pages = ["/", "/jobs", "/performance", "/tunings", *(f"/jobs/{job}" for job in COMMITS)]
    assert [page for page in pages if api.send("GET", page).status_code != 200] == []


def test_each_of_its_series_has_a_state_on_its_branch(api):
    labels = {job["id"]: job["labels"] for job in OLD["jobs"]}
    latest = {
        (branches.name_of(labels[each["job_id"]]), each["series"]): each["verdict"]
        for each in reversed(api.items("results"))
        if each["verdict"] != "lost" and COMMITS[each["job_id"]] != "repeat"
    }
    with api.service.db.read() as connection:
        states = connection.execute(select(tables.series_states)).all()
    assert {(state.branch, state.series): state.verdict for state in states} == latest
    assert (
        "| splitgelu | built-in | gelu=tanh | bf16 | ✅ 1 pass |"
        in api.send("GET", "/support.md").text
    )


def test_its_keys_are_those_that_would_be_made_today(api):
    results = {each["id"]: Result(**each) for each in api.items("results")}
    with api.service.db.read() as connection:
        stored_cases = connection.execute(select(tables.cases)).all()
        stored_tunings = connection.execute(select(tables.tunings)).all()
    assert [row.body for row in stored_cases if parse_case(row.body).key() != row.key] == []
    for result in results.values():
        assert result.series == series_key(result.kernel_name, result.case, result.device)
        assert result.kernel is None or result.kernel.series_name == result.kernel_name
    assert len(stored_tunings) == len(OLD["tunings"])
    for row in stored_tunings:
        result = results[row.result]
        assert row.series == tuning_series_key(result.kernel_name, result.case, result.device)
        assert (row.work_key, row.family) == (result.case.work_key(), cases.family_key(result.case))


def test_each_kernel_has_its_own_history_through_edits_and_losses(api):
    assert history(api, "builtin") == ["builtin"]
    norm = ["norm-lost", "repeat", "norm-wrong", "norm-timed", "norm-tuned"]
    assert history(api, "norm-tuned") == norm
    assert history(api, "twice-tuned") == [
        "twice-lost",
        "twice-mended",
        "twice-wrong",
        "twice-tuned",
    ]
    assert history(api, "doubler") == ["doubler"]
    (winner,) = api.items("tunings", kernel="twice")
    assert winner["job_id"] == JOBS["twice-mended"]


@pytest.mark.parametrize("commit", ["norm-tuned", "twice-mended"])
def test_the_next_version_has_the_old_tuning_and_the_old_baseline(working, commit):
    spec = json.dumps(OLD["specs"][JOBS[commit]] | {"tune": "none", "labels": {}})
    job = working.run(**json.loads(spec.replace("__kernel", "/* a comment */ __kernel")))
    for old, new in zip(working.results(JOBS[commit]), working.results(job["id"]), strict=True):
        assert new["kernel"]["hash"] != old["kernel"]["hash"]
        assert (new["verdict"], new["config_source"]) == ("pass", "stored")
        assert (new["config"], new["series"]) == (old["config"], old["series"])
    compared = working.get("compare", new=job["id"], baseline="branch=main")
    assert JOBS[commit] in compared["base_job_ids"]
    assert all(change["effect"] for change in compared["changes"])
