"""The commands beside `run` and `compare`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

from opgauge.cli import connect
from opgauge.wire.result import KernelRef
from tests.support.commands import opgauge
from tests.support.services import FakeRunner, tuned
from tests.system.service.api import kernel


def test_starting_the_command_imports_nothing_heavy():
    script = "import sys, opgauge.cli.main, opgauge.cli.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "httpx", "fastapi", "sqlalchemy", "opgauge.ops"} & set(loaded)


def test_help_shows_every_flag_in_full():
    assert "\N{HORIZONTAL ELLIPSIS}" not in opgauge("run", "--help", COLUMNS="80").out


def test_devices(runner):
    assert [device["id"] for device in opgauge("devices", "--json").json["items"]] == [
        "gpu0",
        "vk0",
    ]
    row = opgauge("devices").out.splitlines()[-1].split()
    assert row == ["vk0", "vulkan", "Other", "GPU", "gpu", "1.0", "16.0", "GiB", "big"]


def test_no_device_points_at_the_doctor(monkeypatch):
    monkeypatch.setattr(connect, "local_worker", lambda backend: FakeRunner([]))
    for words in (["devices"], ["run", "--suite", "smoke"]):
        ran = opgauge(*words)
        assert ran.status == 3
        assert "opgauge doctor" in ran.err


def test_tunings_are_listed_looked_up_and_exported(runner):
    assert opgauge("tunings").status == 3
    mine = KernelRef(name="mine", hash="1", builtin=False)
    runner.answer = lambda task, each: tuned({"L": each.case.shape[1] // 4}, kernel=mine)
    Path("mine.json").write_text(json.dumps(kernel(name="rows", tune={"L": [64, 1024]})))
    shapes = ("--shape", "8x256", "--shape", "8x4096")
    opgauge("run", "--kernel", "mine.json", *shapes, "--tune", "fast")
    assert "rows L=1024" in opgauge("tunings").out

    def look_up(shape):
        ran = opgauge("tunings", "--op", "LayerNorm", "--shape", shape, "--json")
        return [(found["match"], found["best"]["config"]) for found in ran.json["items"]]

    assert look_up("8,256") == [("exact", {"L": 64})]
    assert look_up("8x3000") == [("nearest", {"L": 1024})]

    for name in ("t.json", "t.csv", "t.h"):
        assert opgauge("tunings", "--dtype", "float32", "--export", name).status == 0
    assert len(json.loads(Path("t.json").read_text())["items"]) == 2
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [(row["shape"], row["config.L"]) for row in rows] == [
        ("8x256", "64"),
        ("8x4096", "1024"),
    ]
    assert '{"L", 1024, 0}' in Path("t.h").read_text()
    assert opgauge("tunings", "--export", "t.txt").status == 2


def test_a_token_opens_the_service_until_it_is_revoked(server):
    def devices(secret):
        return opgauge("devices", "--server", server, OPGAUGE_TOKEN=secret)

    admin = opgauge("token", "create", "root", "--scope", "admin", "--server", server).out
    as_admin = {"OPGAUGE_SERVER": server, "OPGAUGE_TOKEN": admin}
    made = opgauge("token", "create", "ci", "--scope", "read,submit", "--json", **as_admin).json
    assert "needs a token" in devices("").err
    assert devices(made["secret"]).status == 0
    assert opgauge("token", "revoke", made["id"], **as_admin).status == 0
    assert devices(made["secret"]).status == 2
    listed = opgauge("token", "list", **as_admin).out
    assert made["id"] in listed
    assert made["secret"] not in listed
    assert "scopes.0" in opgauge("token", "create", "x", "--scope", "root", **as_admin).err


def test_the_embedded_store_needs_no_token(runner):
    opgauge("token", "create", "ci", "--scope", "read")
    assert opgauge("run", "--op", "argmax", "--shape", "4").status == 0


def test_prune_keeps_what_is_recent(runner):
    runner.answer = lambda task, each: tuned({"L": 64})
    opgauge("run", "--op", "argmax", "--shape", "4", "--bench")
    assert opgauge("prune", "--json").json["samples"] == 0
    assert "the samples of 2 results" in opgauge("prune", "--older-than", "0").out


def test_a_bad_setting_is_named_by_its_source(runner):
    assert "error: --port: " in opgauge("serve", "--port", "70000").err
    ran = opgauge("serve", OPGAUGE_PORT="http")
    assert ran.status == 2
    assert "error: OPGAUGE_PORT: " in ran.err
