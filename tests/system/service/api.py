"""Short ways to say what the service's tests say again and again."""

from dataclasses import dataclass, field, replace

import httpx
from sqlalchemy import func, select

from opgauge.service.service import Service
from opgauge.service.store import tables, tokens
from opgauge.wire.token import TokenSpec

# Only handed on to workers; nothing here connects to it.
BROKER = "amqp://lab:secret@127.0.0.1:1/"
CASE = {"op": "layernorm", "shape": [4, 8]}
LAUNCH = {"entry": "norm", "args": ["x", "y", "i32(cols)"], "global": ["rows"]}


def cases(count):
    return [CASE | {"shape": [4, 8 + index]} for index in range(count)]


def kernel(**variant):
    usual = {"source": "kernel void norm() {}", "launch": [LAUNCH]}
    return {"name": "mine", "op": "layernorm", "backend": "opencl", "variant": [usual | variant]}


@dataclass(frozen=True)
class Api:
    http: httpx.Client
    service: Service | None = None
    headers: dict = field(default_factory=dict)

    def send(self, method, route, *, headers=None, **request):
        path = route if route.startswith("/") else f"/api/v1/{route}"
        return self.http.request(method, path, headers=self.headers | (headers or {}), **request)

    def get(self, route, **params):
        return _accepted(self.send("GET", route, params=params))

    def post(self, route, body=None, **params):
        return _accepted(self.send("POST", route, json=body, params=params))

    def items(self, route, **params):
        """From every page."""
        page = self.get(route, **params)
        more = self.items(route, **params | {"cursor": page["next"]}) if page["next"] else []
        return page["items"] + more

    def submit(self, **job):
        return self.post("jobs", job if "suite" in job else {"cases": [CASE]} | job)["id"]

    def finished(self, job_id):
        job = self.get(f"jobs/{job_id}", wait=60)
        assert job["finished_at"], job
        return job

    def run(self, **job):
        return self.finished(self.submit(**job))

    def results(self, job_id):
        return self.items(f"jobs/{job_id}/results")

    def verdicts(self, job_id):
        return [result["verdict"] for result in self.results(job_id)]

    def upload(self, content):
        return _accepted(self.send("POST", "blobs", content=content))["id"]

    def holding(self, *scopes):
        """The same service, as the holder of a new token sees it."""
        token = tokens.create(self.service.db, TokenSpec(name="test", scopes=list(scopes)))
        return replace(self, headers={"Authorization": f"Bearer {token.secret}"})

    def rows(self):
        """How many each table has."""
        with self.service.db.read() as connection:
            return {
                name: connection.scalar(select(func.count()).select_from(table))
                for name, table in tables.metadata.tables.items()
            }


def _accepted(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


def refusal(response):
    """The status and the text for people."""
    return response.status_code, response.json()["detail"]
