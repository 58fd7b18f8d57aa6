"""A private RabbitMQ and its epmd on loopback, which a test may kill and start again."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import amqp

from tests.support.processes import free_port, kill_tree
from tests.support.system import require

_START_SECONDS = 240
# The one on Debian's PATH is a wrapper that runs the system's own broker.
_DEBIAN = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")

_CONFIG = """
listeners.tcp.1 = 127.0.0.1:{port}
listeners.ssl.1 = 127.0.0.1:{tls_port}
ssl_options.certfile = {folder}/certificate.pem
ssl_options.keyfile = {folder}/key.pem
default_user = opgauge
default_pass = {password}
heartbeat = {heartbeat_s}
log.console = true
log.file = false
"""


def require_rabbitmq():
    for program in ("epmd", "openssl", _server()):
        require(program)


def _server():
    return str(_DEBIAN) if _DEBIAN.exists() else "rabbitmq-server"


class RabbitMQ:
    """A context manager. It drops a client that has been silent for two or three heartbeats."""

    def __init__(self, heartbeat_s=5):
        self.port, self.tls_port = free_port(), free_port()
        self.password = secrets.token_hex(8)
        self.url = f"amqp://opgauge:{self.password}@127.0.0.1:{self.port}/"
        self.tls_url = f"amqps://opgauge:{self.password}@127.0.0.1:{self.tls_port}/"
        self._heartbeat_s = heartbeat_s
        self.process = None

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="opgauge-rabbitmq-"))
            stack.callback(shutil.rmtree, self._folder)
            self.certificate = self._folder / "certificate.pem"
            self._configure()
            stack.callback(kill_tree, subprocess.Popen(["epmd"], env=self._environment))
            stack.callback(self.kill)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def connection(self):
        return amqp.Connection(f"127.0.0.1:{self.port}", "opgauge", self.password)

    def start(self):
        """Returns once it takes connections, on the same ports and data as before."""
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [_server()],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        give_up_at = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up_at:
            with suppress(OSError, amqp.AMQPError), self.connection():
                return
            time.sleep(0.2)
        raise RuntimeError(f"RabbitMQ did not start:\n{(self._folder / 'log').read_text()}")

    def kill(self):
        if self.process is not None:
            kill_tree(self.process)
            self.process = None

    def _configure(self):
        folder = self._folder
        request = (
            "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -days 2 "
            "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
        (folder / "rabbitmq.conf").write_text(
            _CONFIG.format(folder=folder, heartbeat_s=self._heartbeat_s, **vars(self))
        )
        own = {
            "NODENAME": "opgauge@localhost",
            "DIST_PORT": free_port(),
            "CONFIG_FILE": folder / "rabbitmq.conf",
            "CONF_ENV_FILE": folder / "absent-env.conf",
            "ADVANCED_CONFIG_FILE": folder / "absent-advanced.config",
            "ENABLED_PLUGINS_FILE": folder / "plugins",
            "MNESIA_BASE": folder / "data",
            "LOG_BASE": folder,
            "SCHEDULER_BIND_TYPE": "u",
            "SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        self._environment = {f"RABBITMQ_{name}": str(value) for name, value in own.items()} | {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
        }
