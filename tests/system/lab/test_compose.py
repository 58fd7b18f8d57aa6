"""docker-compose.yml, with its containers played by plain processes."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.processes import free_port
from tests.support.programs import Program

ROOT = Path(__file__).parents[3]
SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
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
    for name in ("worker-cpu", "worker-nvidia", "worker-amd"):
        assert set(SERVICES[name]["networks"]).isdisjoint(SERVICES["postgres"]["networks"])
        assert "PASSWORD" not in json.dumps(SERVICES[name])
        assert (ROOT / SERVICES[name]["build"]["dockerfile"]).is_file()


def test_the_steps_in_the_manual_give_a_lab_that_runs_a_users_kernel(postgres, rabbitmq, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    service = environment("service", POSTGRES_PASSWORD="", RABBITMQ_PASSWORD="") | {
        "OPGAUGE_HOST": "127.0.0.1",
        "OPGAUGE_PORT": str(port),
        "OPGAUGE_DATABASE": postgres.new_database(),
        "OPGAUGE_BROKER": rabbitmq.url,
    }

    def opgauge(*arguments, **variables):
        command = [sys.executable, "-m", "opgauge.cli", *arguments]
        return subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout

    admin, worker_token = (
        opgauge("token", "create", scope, "--scope", scope, **service).decode().strip()
        for scope in ("admin", "worker")
    )
    worker = environment("worker-cpu", WORKER_TOKEN=worker_token, ALLOW_CUSTOM_CODE="true")
    worker["OPGAUGE_SERVER"] = url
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
        answer = json.loads(opgauge("run", *job, OPGAUGE_SERVER=url, OPGAUGE_TOKEN=admin))
        assert answer["passed"]
        assert {result["device"]["host"] for result in answer["results"]} == {"compose"}
        for program in reversed(programs):
            program.process.terminate()
            assert program.process.wait(60) == 0
