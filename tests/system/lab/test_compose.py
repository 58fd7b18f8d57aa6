"""docker-compose.yml, with its containers played by plain processes."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from opgauge import Client, ServiceError
from tests.support.processes import free_port
from tests.support.programs import Program

ROOT = Path(__file__).parents[3]
SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
WORKERS = [name for name in SERVICES if name.startswith("worker")]
VARIABLE = re.compile(r"\$\{(\w+):([-?])([^}]*)}")


def environment(name, **given):
    def value(match):
        variable, operator, default = match.groups()
        return given[variable] if operator == "?" else given.get(variable, default)

    return {key: VARIABLE.sub(value, text) for key, text in SERVICES[name]["environment"].items()}


def test_no_secret_has_a_default_and_no_worker_reaches_the_database():
    found = VARIABLE.findall(json.dumps(SERVICES))
    assert {operator for name, operator, _ in found if "PASSWORD" in name} == {"?"}
    assert {default for name, _, default in found if "TOKEN" in name} == {""}
    assert "ports" not in SERVICES["postgres"]
    for name in WORKERS:
        assert SERVICES[name]["secrets"] == ["certificate"]
        assert set(SERVICES[name]["networks"]).isdisjoint(SERVICES["postgres"]["networks"])
        assert "PASSWORD" not in json.dumps(SERVICES[name])
        assert (ROOT / SERVICES[name]["build"]["dockerfile"]).is_file()


def test_every_worker_takes_its_turn_by_the_same_locks():
    assert {each for name in WORKERS for each in SERVICES[name]["volumes"]} == {
        "${LOCK_DIR:-locks}:/tmp/opgauge-locks"
    }


def test_the_steps_in_the_manual_give_a_lab_that_runs_a_users_kernel(postgres, rabbitmq, tmp_path):
    port = free_port()
    url, tls = f"https://127.0.0.1:{port}", tmp_path / "tls"
    subprocess.run([ROOT / "scripts/make-certificate", tls, "lab.example", "::1"], check=True)
    trusted = tmp_path / "trusted.pem"
    trusted.write_text((tls / "certificate.pem").read_text() + rabbitmq.certificate.read_text())
    trust = {"SSL_CERT_FILE": str(trusted)}
    service = environment("service", POSTGRES_PASSWORD="", RABBITMQ_PASSWORD="") | {
        "OPGAUGE_HOST": "127.0.0.1",
        "OPGAUGE_PORT": str(port),
        "OPGAUGE_DATABASE": postgres.new_database(),
        "OPGAUGE_BROKER": rabbitmq.tls_url,
        "OPGAUGE_TLS_CERT": str(tls / "certificate.pem"),
        "OPGAUGE_TLS_KEY": str(tls / "key.pem"),
        **trust,
    }

    def opgauge(*arguments, **variables):
        command = [sys.executable, "-m", "opgauge.cli", *arguments]
        return subprocess.run(
            command, env=variables, cwd=ROOT, stdout=subprocess.PIPE, check=True
        ).stdout

    admin, worker_token = (
        opgauge("token", "create", scope, "--scope", scope, **service).decode().strip()
        for scope in ("admin", "worker")
    )
    worker = environment("worker-cpu", WORKER_TOKEN=worker_token, ALLOW_CUSTOM_CODE="true")
    worker |= {"OPGAUGE_SERVER": url, **trust}
    with ExitStack() as stack:
        programs = [
            stack.enter_context(
                Program(tmp_path / name, *SERVICES[name]["command"], environment=variables)
            )
            for name, variables in (("service", service), ("worker-cpu", worker))
        ]
        programs[1].wait_for("connected to the broker")
        kernel = ROOT / "examples/opencl/row_norm.toml"
        job = ("--kernel", kernel, "--op", "layernorm", "--shape", "4x64", "--json")
        answer = json.loads(opgauge("run", *job, OPGAUGE_SERVER=url, OPGAUGE_TOKEN=admin, **trust))
        assert answer["passed"]
        assert {result["device"]["sandbox"] for result in answer["results"]} == {"on"}
        with pytest.raises(ServiceError, match="SSL_CERT_FILE"), Client(url, patience_s=0) as wary:
            wary.devices()
        assert {result["device"]["host"] for result in answer["results"]} == {"compose"}
        for program in reversed(programs):
            program.process.terminate()
            assert program.process.wait(60) == 0
