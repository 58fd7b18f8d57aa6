"""The OpenAPI schema, and the requests that schemathesis makes from it."""

import os
import subprocess
import sys

from opgauge.service.settings import Settings
from tests.support.services import FakeRunner, listening, tuned
from tests.system.service.api import BROKER

CONFIG = """
[parameters]
"path.job_id" = "{job_id}"
"query.new" = "{job_id}"
"""


def test_every_answer_has_a_type(start_lite):
    for path, methods in start_lite().get("/openapi.json")["paths"].items():
        for operation in methods.values():
            answers = operation["responses"]
            assert "ErrorBody" in str(answers["4XX"]), path
            assert "422" not in answers, path
            for answer in answers.values():
                assert answer.get("content", {}).get("application/json") != {"schema": {}}, path


def test_schemathesis_finds_no_server_error_and_no_answer_off_the_schema(
    start_with, postgres, tmp_path
):
    """On PostgreSQL, which refuses more than SQLite. FUZZ_EXAMPLES makes a longer search."""
    settings = Settings(data_dir=tmp_path, database=postgres.new_database(), broker=BROKER)
    api = start_with(settings, FakeRunner(answer=lambda *_: tuned({"L": 64}))).holding("admin")
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(job_id=api.run(tune="fast")["id"]))
    with listening(api.service) as url:
        run = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"),
                *("--header", f"Authorization: {api.headers['Authorization']}"),
                *("--checks", "not_a_server_error,response_schema_conformance"),
                *("--phases", "fuzzing", "--seed", "1", "--suppress-health-check", "all"),
                *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "8")),
                # It may submit a job that keeps this process busy, and speed is not what is tested.
                *("--request-timeout", "120"),
                # With the ids from this list it would revoke its own token.
                *("--exclude-operation-id", "list_tokens"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(api.items("jobs")) > 1
