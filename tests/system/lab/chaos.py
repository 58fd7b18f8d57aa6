"""Jobs on real CPU devices while processes die and a disk fills, and an audit of their results."""

import itertools
import secrets
import shutil
import signal
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from opgauge import make_job
from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings
from opgauge.service.store import queue
from opgauge.service.store.database import Database
from tests.support.disks import small_disk
from tests.support.processes import is_gone, terminate_tree
from tests.support.programs import Program, Replica
from tests.support.services import eventually

ROW_NORM = Path(__file__).parents[3] / "examples/opencl/row_norm.toml"
_PATIENCE_SECONDS = 300
_OUTAGE_SECONDS = 1
_RETRY_SECONDS = 0.1
_WRONG = {"op": "argmax", "shape": [1, 4], "inputs": {"x": [[0, 9, 1, 2]]}, "expected": {"y": [3]}}
_HOST_FAULT = "failed by a fault of this host"
_MOST_OPEN_JOBS, _JOBS_BETWEEN_WAITS = 200, 20
# As a service manager starts it.
_OWN_SESSION = ("setsid",)


def job_for(number, models):
    """A job, and the results that it must get. Most are small, since a fault meets tasks and
    reports, whatever they hold. Their cases differ, so a result in the wrong job shows."""
    backend = "opencl" if number % 2 else "vulkan"
    if number % 500 == 25:
        case = {"op": "layernorm", "shape": [4, 64], "seed": number}
        job, verdicts = make_job({"kernel": ROW_NORM, "cases": [case]}).as_sent(), ["pass"]
    else:
        verdicts = ["pass"] * (4 if number % 50 == 0 else 2)
        if number % 5 == 0:
            verdicts[number // 10 % 2] = "fail"
        right = {"op": "argmax", "shape": [1, 4]}
        cases = [(right if each == "pass" else _WRONG) | {"seed": number} for each in verdicts]
        job = {"cases": cases, "shrink": False}
    if number % 50:
        # A job picks devices by a part of their name, and the longest is part of no other.
        name = max((each.name for each in models if each.backend == backend), key=len)
        job["devices"], models = {"backend": backend, "name": name}, [Model(backend, name)]
    return job, [(*each, number, model) for each in enumerate(verdicts) for model in models]


class Model(NamedTuple):
    backend: str
    name: str

    @classmethod
    def of(cls, device):
        return cls(device["backend"], device["name"])


class Customer(ExitStack):
    """Sends each request to one replica after another, until it is answered."""

    def __init__(self, replicas):
        super().__init__()
        self.accepted = {}
        """The results that each job must get."""
        self._numbers = itertools.count()
        self._urls = itertools.cycle([replica.url for replica in replicas])
        self._http = self.enter_context(httpx.Client(timeout=60))
        admin = self.ask("POST", "tokens", json={"name": "chaos", "scopes": ["admin"]})
        self._http.headers["Authorization"] = f"Bearer {admin['secret']}"

    def ask(self, method, route, **request):
        def answer():
            with suppress(httpx.TransportError):
                response = self._http.request(
                    method, f"{next(self._urls)}/api/v1/{route}", **request
                )
                if response.status_code != 503:
                    assert response.is_success, response.text
                    return response.json()
            time.sleep(_RETRY_SECONDS)
            return None

        return eventually(answer, _PATIENCE_SECONDS)

    def items(self, route, **params):
        params["limit"] = 1000
        while True:
            page = self.ask("GET", route, params=params)
            yield from page["items"]
            if not page["next"]:
                return
            params["cursor"] = page["next"]

    @cached_property
    def models(self):
        return sorted(set(map(Model.of, self.items("devices"))))

    def submit(self, count=1):
        for number in itertools.islice(self._numbers, count):
            job, wanted = job_for(number, self.models)
            once = {"Idempotency-Key": secrets.token_hex()}
            self.accepted[self.ask("POST", "jobs", json=job, headers=once)["id"]] = wanted
            if number % _JOBS_BETWEEN_WAITS == 0 and len(self.accepted) > _MOST_OPEN_JOBS:
                self._wait_for(list(self.accepted)[-_MOST_OPEN_JOBS])

    def _wait_for(self, job_id):
        def is_done():
            return self.ask("GET", f"jobs/{job_id}", params={"wait": 10})["status"] == "done"

        eventually(is_done, _PATIENCE_SECONDS)

    def audit(self):
        """Fails unless each job ends with one right result for each case and model of device."""
        for status in ("queued", "running"):
            for job in list(self.items("jobs", status=status)):
                self._wait_for(job["id"])
        stored, verdicts = defaultdict(list), Counter()
        for each in self.items("results"):
            facts = each["index"], each["verdict"], each["case"].get("seed", 0)
            stored[each["job_id"]].append((*facts, Model.of(each["device"])))
            verdicts[each["verdict"]] += 1
        jobs = list(self.items("jobs"))
        assert sorted(job["id"] for job in jobs) == sorted(self.accepted) == sorted(stored)
        for job in jobs:
            wanted, found = self.accepted[job["id"]], stored[job["id"]]
            assert sorted(found) == sorted(wanted), (job, found, wanted)
            assert (job["status"], job["counts"]) == ("done", Counter(each[1] for each in wanted))
        return {"jobs": len(jobs), "models of device": len(self.models), **verdicts}


class Chaos(ExitStack):
    def __init__(self, settings, replicas):
        """The replicas start together, on a store that is empty."""
        super().__init__()
        self.replicas = replicas
        self.programs = list(replicas)
        self._settings = settings
        self._holders = {}
        self._blows = Counter()

    def open(self):
        for replica in self.replicas:
            self.enter_context(replica)
        self.customer = self.enter_context(Customer([each.ready() for each in self.replicas]))
        self._db = Database(self._settings)
        self.callback(self._db.close)

    def hire(self, log, replica, *flags, within=(), **variables):
        token = self.customer.ask("POST", "tokens", json={"name": log.stem, "scopes": ["worker"]})
        flags = ("--server", replica.url, "--kind", "cpu", "--allow-custom-code", *flags)
        variables["within"] = (*_OWN_SESSION, *within)
        worker = Program(log, "worker", *flags, token=token["secret"], **variables)
        self.programs.append(self.enter_context(worker))
        self._holders[worker] = token["id"]
        return worker

    def kill(self, victim):
        """A program, the broker or the database, in the middle of a task."""
        self._catch(victim)
        victim.kill()
        time.sleep(_OUTAGE_SECONDS)
        self._restart(victim)

    def terminate(self, victim):
        """SIGTERM to a program and to every process under it at once, as systemd sends it."""
        self._catch(victim)
        victim.orphans += psutil.Process(victim.process.pid).children(recursive=True)
        terminate_tree(victim.process)
        victim.process.send_signal(signal.SIGCONT)
        assert victim.process.wait(_PATIENCE_SECONDS) == 0, victim.output()
        self._restart(victim)

    def fill(self, worker, disk):
        """Until the worker has given a task back. Its twin, on another host, must take those."""
        before = worker.times_said(_HOST_FAULT)
        # Built-in kernels that are compiled already would need no disk.
        for kept in ("sources", "made"):
            shutil.rmtree(disk.seen_from_outside / kept, ignore_errors=True)
        disk.fill()

        def has_failed():
            self._keep_busy()
            return worker.times_said(_HOST_FAULT) > before

        eventually(has_failed, _PATIENCE_SECONDS)
        disk.free()

    def freeze(self, worker):
        """For as long as it takes the lab to give its task to another."""
        caught = self._catch(worker)
        eventually(lambda: not caught & self._running(), _PATIENCE_SECONDS)
        worker.process.send_signal(signal.SIGCONT)

    def run(self, blows, jobs):
        """`blows` are pairs of a name and a function. At least `jobs` are spread over them."""
        with ThreadPoolExecutor(1) as pool:
            for place, (name, blow) in enumerate(blows):
                owed = max(jobs - len(self.customer.accepted), 0)
                submitting = pool.submit(self.customer.submit, -(-owed // (len(blows) - place)))
                blow()
                submitting.result()
                self._blows[name] += 1
                print(
                    f"{time.strftime('%X')} {len(self.customer.accepted)} jobs; {name}", flush=True
                )
                lost = next(self.customer.items("results", verdict="lost"), None)
                assert lost is None, lost
        figures = self.customer.audit()
        self._db.engine.dispose()  # Its connections may be older than the database's last death.
        assert not queue.running(self._db)
        orphans = [orphan for program in self.programs for orphan in program.orphans]
        eventually(lambda: all(map(is_gone, orphans)))
        for program in self.programs:
            assert program.process.poll() is None, program.output()
        lost = sum(replica.times_said("attempt lost") for replica in self.replicas)
        return figures | {"attempts lost": lost, "orphans, all gone": len(orphans), **self._blows}

    def _restart(self, victim):
        victim.start()
        # A service refuses to start without its database, which the next blow may take away.
        if victim in self.replicas:
            victim.ready()

    def _keep_busy(self):
        with suppress(Unavailable):
            if queue.backlog(self._db).tasks["waiting"] < len(self.programs):
                self.customer.submit()

    def _running(self):
        with suppress(Unavailable):
            return set(queue.running(self._db))
        return set()

    def _catch(self, victim):
        """Waits for a running task. A worker is caught with one of its own, and left frozen."""
        holder = self._holders.get(victim)

        def its_tasks():
            return {task for task in self._running() if holder in (None, task.holder)}

        def caught():
            if not its_tasks():
                self._keep_busy()
                return None
            if holder is None:
                return True
            victim.process.send_signal(signal.SIGSTOP)
            return its_tasks() or victim.process.send_signal(signal.SIGCONT)

        return eventually(caught, _PATIENCE_SECONDS)


def in_a_lab(postgres, rabbitmq, folder, jobs, rounds):
    """Two replicas, and two workers for each of OpenCL and Vulkan. Gives the figures."""
    settings = Settings(database=postgres.new_database())
    urls = {"database": settings.database, "broker": rabbitmq.url}
    replicas = [Replica(folder / f"replica{n}.log", within=_OWN_SESSION, **urls) for n in range(2)]
    with Chaos(settings, replicas) as chaos:
        chaos.open()
        disk = chaos.enter_context(small_disk(folder / "small"))
        workers = [
            chaos.hire(
                folder / f"worker{n}.log",
                chaos.replicas[n // 2],
                *("--backend", ("opencl", "vulkan")[n % 2]),
                host_name=f"host{n}",
                lock_dir=folder / f"locks{n}",
                **({"within": disk.within, "cache_dir": disk.folder} if n == 0 else {}),
            )
            for n in range(4)
        ]
        for worker in workers:
            worker.wait_for("connected to the broker")
        blows = []
        for turn in range(rounds):
            blows += [
                ("workers killed", partial(chaos.kill, workers[turn % 4])),
                ("replicas killed", partial(chaos.kill, chaos.replicas[turn % 2])),
                ("workers frozen", partial(chaos.freeze, workers[(turn + 1) % 4])),
                ("brokers killed", partial(chaos.kill, rabbitmq)),
                ("groups terminated", partial(chaos.terminate, chaos.replicas[(turn + 1) % 2])),
                ("disks filled", partial(chaos.fill, workers[0], disk)),
                ("databases killed", partial(chaos.kill, postgres)),
                ("groups terminated", partial(chaos.terminate, workers[(turn + 2) % 4])),
            ]
        return chaos.run(blows, jobs)


def embedded(folder, jobs, rounds):
    """One service on SQLite, with this host's devices. Gives the figures."""
    settings = Settings(data_dir=folder / "data")
    service = Replica(folder / "embedded.log", "--allow-custom-code", data_dir=settings.data_dir)

    def kill():
        chaos.kill(service)
        service.ready()

    def terminate():
        chaos.terminate(service)
        service.ready()

    with Chaos(settings, [service]) as chaos:
        chaos.open()
        return chaos.run(
            [("services killed", kill), ("groups terminated", terminate)] * rounds, jobs
        )
