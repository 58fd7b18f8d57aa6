"""A private PostgreSQL on loopback, which a test may kill and start again."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.processes import free_port, kill_tree
from tests.support.system import require

_START_SECONDS = 120


def programs():
    """The folder with `initdb` and `postgres`, or None. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    found = shutil.which("initdb") or next(iter(debian), None)
    return found and Path(found).resolve().parent


def require_postgres():
    if programs() is None:
        require("initdb")


class Postgres:
    """A context manager. Unless `durable`, it skips fsync, which no killed process misses."""

    def __init__(self, durable=False):
        self.port = free_port()
        self._durable = durable
        self._password = secrets.token_hex(8)
        self._numbers = itertools.count()
        self.process = None
        # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        as_nobody = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._user = as_nobody if os.geteuid() == 0 else {}

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="opgauge-postgres-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        shutil.rmtree(self._folder)

    def url(self, name="postgres"):
        return f"postgresql://opgauge:{self._password}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        return self.url(name)

    def start(self):
        """Returns once it takes connections, on the same port and data as before."""
        settings = {"listen_addresses": "127.0.0.1", "port": self.port}
        settings |= {"unix_socket_directories": "", "fsync": self._durable}
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [programs() / "postgres", "-D", "data"]
                + [f"--{name}={value}" for name, value in settings.items()],
                cwd=self._folder,
                stdout=log,
                stderr=log,
                **self._user,
            )
        give_up_at = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up_at:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")

    def kill(self):
        """kill -9 of the server and of all its processes."""
        kill_tree(self.process)
        self.process = None

    def _create(self):
        (self._folder / "password").write_text(self._password)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                os.chown(path, self._user["user"], self._user["group"])
        options = "-D data -U opgauge --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [programs() / "initdb", *options.split()],
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            check=True,
            **self._user,
        )
