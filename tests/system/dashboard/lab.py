"""A service whose devices answer as a test says, and its pages as a reader sees them."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

from opgauge.service.access import Caller
from opgauge.service.store import devices, queue, results, tables, tasks, tokens
from opgauge.service.store.paging import Window
from opgauge.wire.job import JobSpec
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.series import kernel_name_for
from opgauge.wire.token import TokenSpec
from opgauge.wire.verdict import Element, ErrorMap, Problem
from opgauge.wire.worker import Presence
from tests.support.services import BUILTIN, fake_device, timed, tuned

CASE = {"op": "layernorm", "shape": [8, 64]}
PASS = Outcome(verdict="pass")
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
HOSTILE = "\"'></textarea></title></script><img src=x class=pwn><a href=x class=pwn>{{7*7}}%{y}&lt;"
_EMPTY_TAGS = {"img", "input", "link", "meta"}


def wrong(fault="layernorm:mismatch:y", message="y is wrong", **fields):
    problem = Problem(
        kind="mismatch",
        message=message,
        tensor="y",
        first=Element(index=[0, 61], got="nan", wanted=0.25, bound=1e-6),
        error_map=ErrorMap(rows=8, cols=64, cells=[[0, 0, 0.5]] * 2),
    )
    return Outcome(
        **{"verdict": "fail", "reason": message, "problems": [problem], "fault": fault} | fields
    )


def taking(median_us):
    """A timing beside a copy of 8 us."""
    outcome = timed(median_us)
    copy = {"ceiling_us": 8.0, "ceiling_fraction": 8.0 / median_us, "canary_us": (8.0, 8.0)}
    return outcome.model_copy(update={"timing": outcome.timing.model_copy(update=copy)})


def kernel(name):
    launch = {"entry": "k", "args": ["x", "y"], "global": ["rows"]}
    variant = {"source": "kernel void k() {}", "launch": [launch]}
    return {"name": name, "op": "layernorm", "backend": "opencl", "variant": [variant]}


def as_run(outcome, task, case):
    """With the user's kernel in place of the built-in, where there is one."""
    name = kernel_name_for(task.options.kernel, case.case)
    if name is None or outcome.kernel != BUILTIN:
        return outcome
    return outcome.model_copy(update={"kernel": KernelRef(name=name, hash="1", builtin=False)})


class Lab:
    def __init__(self, service, http):
        self.service, self.db, self.http = service, service.db, http

    def emptied(self):
        with self.db.write() as connection:
            for table in reversed(tables.metadata.sorted_tables):
                connection.execute(table.delete())
        self.http.cookies.clear()
        self.http.headers.pop("Authorization", None)
        return self

    def announce(self, *given):
        devices.announce(self.db, Presence(devices=given or [fake_device()], custom_code=True))

    def submit(self, **job):
        # A slow test must not find its devices gone offline.
        self.announce(*devices.every(self.db))
        return self.service.submit(JobSpec(**{"cases": [CASE]} | job), Caller()).id

    def finish(self, answer=PASS):
        """`answer` is an outcome, or gives one for a task and a case's index."""
        while found := queue.next_task(self.db, devices.every(self.db), None, lambda _: []):
            task = tasks.start(self.db, *found, "test")
            outcomes = {
                case.index: as_run(
                    answer(task, case.index) if callable(answer) else answer, task, case
                )
                for case in task.cases
            }
            tasks.report(self.db, task.id, task.attempt, "test", outcomes)

    def run(self, answer=PASS, **job):
        job_id = self.submit(**job)
        self.finish(answer)
        return job_id

    def results(self, job_id):
        return results.find(self.db, results.ResultFilter(job_id=job_id), Window()).items

    def secret(self, scope):
        return tokens.create(self.db, TokenSpec(name=HOSTILE, scopes=[scope])).secret

    def page(self, path, status=200, **parameters):
        answer = self.http.get(path, params=parameters or None)
        assert answer.status_code == status, answer.text
        return parse(answer.text)

    def post(self, path, **fields):
        return self.http.post(path, data=fields, headers=OWN_PAGE)

    def fill_with(self, text):
        """Puts the text wherever a user's or a worker's can stand. Gives pages that show it."""
        facts = dict.fromkeys(("name", "vendor", "host"), text)
        facts |= {"tags": [text], "features": [text], "environment": {text: text}}
        ran = {"kernel": KernelRef(name=text, hash=text, builtin=False), "notes": [text]}
        job = {"kernel": kernel(text), "labels": {"commit": text}}
        self.announce(fake_device("a/b?c", driver="old " + text, **facts))
        base = self.run(taking(10), **job)
        self.announce(fake_device("a/b?c", driver=text, **facts))
        quick = self.run(tuned({text: text}, 20, **ran), **job)
        logs = dict.fromkeys(("log", "sanitizer_log", "reproduce"), text)
        failed = self.run(wrong(text, text, **ran, **logs), **job)
        self.submit(**job)
        return [
            "/",
            "/jobs",
            f"/jobs/{quick}",
            f"/jobs/{failed}",
            *(f"/results/{self.results(job_id)[0].id}" for job_id in (quick, failed)),
            f"/results/{self.results(failed)[0].id}/source",
            f"/jobs/{failed}/coverage",
            str(
                self.http.build_request(
                    "GET", "/performance", params={"kernel": text}
                ).url.raw_path,
                "ascii",
            ),
            "/compare",
            f"/compare?base={base}&new={quick}",
            "/tunings",
            "/tunings/1",
            "/devices",
            "/devices/a/b%3Fc",
            "/jobs/new",
            "/support",
            "/support/cases?op=layernorm",
        ]


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def raw_text(self):
        return "".join(c if isinstance(c, str) else c.raw_text for c in self.children)

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    def all(self, tag=None, *classes, **attributes):
        found = []
        for child in self.children:
            if isinstance(child, Node):
                fits = tag in (None, child.tag) and attributes.items() <= child.attributes.items()
                if fits and set(classes) <= set(child.attributes.get("class", "").split()):
                    found.append(child)
                found += child.all(tag, *classes, **attributes)
        return found

    def one(self, tag=None, *classes, **attributes):
        (found,) = self.all(tag, *classes, **attributes)
        return found

    def rows(self):
        return [
            [cell.text for cell in row.children if isinstance(cell, Node)]
            for body in self.all("tbody")
            for row in body.all("tr")
        ]


def parse(html):
    open_nodes = [Node("", {})]

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            node = Node(tag, dict(attributes))
            open_nodes[-1].children.append(node)
            if tag not in _EMPTY_TAGS:
                open_nodes.append(node)

        def handle_endtag(self, tag):
            assert open_nodes.pop().tag == tag

        def handle_data(self, text):
            open_nodes[-1].children.append(text)

    Parser().feed(html)
    (root,) = open_nodes
    return root
