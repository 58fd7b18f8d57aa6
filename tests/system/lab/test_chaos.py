"""The short chaos runs. benchmarks/chaos.py has the long ones."""

from tests.system.lab import chaos


def test_a_lab_finishes_every_job_whatever_is_killed(postgres, rabbitmq, tmp_path):
    figures = chaos.in_a_lab(postgres, rabbitmq, tmp_path, jobs=40, rounds=1)
    assert figures["jobs"] >= 40
    assert figures["models of device"] >= 2
    assert figures["attempts lost"] > 0
    assert figures["orphans, all gone"] > 0


def test_an_embedded_service_survives_kill_9_and_leaves_no_process(tmp_path):
    figures = chaos.embedded(tmp_path, jobs=10, rounds=1)
    assert figures["pass"] >= 15
    assert figures["orphans, all gone"] > 0
