"""Asks PostgreSQL the time each second, which sets our clock and shows that it still answers.

A frozen server keeps its connections open, so no socket ever times out. Nor would a limit on each
statement do, since a migration or a wait for a lock may rightly be long.
"""

import logging
import os
import socket
import threading
from contextlib import suppress
from typing import Any

import psycopg
from sqlalchemy import Dialect, Engine, event, exc, func, select

from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Unavailable
from opgauge.service.store.columns import follow_clock

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_ANSWER_SECONDS = 3.0
_STEPS = 10


class Heartbeat:
    """While the server is silent, all that goes through `watched` fails at once."""

    def __init__(self, own: Engine, watched: Engine) -> None:
        self._own, self._watched = own, watched
        self._is_silent = False
        self._is_stopped = False
        self._connections: list[Any] = []
        self._lock = threading.Lock()
        self._periodic = Periodic("database heartbeat", self._beat, _BEAT_SECONDS)
        event.listen(watched, "do_connect", self._refuse_if_silent)
        for engine in (own, watched):
            event.listen(engine, "do_connect", self._connect)

    def start(self) -> None:
        """Returns with the clock set."""
        self._ask_the_time()
        self._periodic.start()

    def stop(self) -> None:
        self._periodic.stop(_BEAT_SECONDS)
        self._own.dispose()
        with self._lock:
            self._is_stopped = True
        # A pool never closes a connection that was in use when it was disposed of.
        for connection in self._connections:
            if connection.lock.locked():
                _hang_up(connection)
            with connection.lock:
                connection.close()

    def _beat(self) -> None:
        # Any other failure is one that each request meets for itself, without a wait.
        try:
            self._ask_the_time()
        except exc.DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.ConnectionTimeout):
                self._cut_off()
            elif not error.connection_invalidated:
                self._is_silent = False
        else:
            self._is_silent = False
        if self._is_silent:
            self._periodic.wake()

    def _ask_the_time(self) -> None:
        with self._own.connect() as connection:
            answered = threading.Event()
            threading.Thread(target=self._cut_off_unless, args=[answered], daemon=True).start()
            try:
                follow_clock(lambda: connection.execute(select(func.now())).scalar_one())
            finally:
                answered.set()

    def _cut_off_unless(self, answered: threading.Event) -> None:
        """It waits in steps, so that a stall of this process, however long, counts as one."""
        if not any(answered.wait(_ANSWER_SECONDS / _STEPS) for _ in range(_STEPS)):
            self._cut_off()

    def _cut_off(self) -> None:
        if not self._is_silent:
            log.warning("the database does not answer, so its connections are closed")
        self._is_silent = True
        with self._lock:
            connections = list(self._connections)
        for connection in connections:
            _hang_up(connection)
        self._watched.dispose()

    def _refuse_if_silent(self, *_: object) -> None:
        if self._is_silent:
            raise Unavailable("the database does not answer")

    def _connect(self, dialect: Dialect, _: object, args: list[Any], named: dict[str, Any]) -> Any:
        connection = dialect.connect(*args, **named)
        with self._lock:
            # A request may outlast the service, and nothing would close what it opened.
            if self._is_stopped:
                connection.close()
                raise Unavailable("the service is stopping")
            self._connections = [connection, *(x for x in self._connections if not x.closed)]
        return connection


def _hang_up(connection: Any) -> None:
    """Unlike closing, this wakes the thread that waits on the socket."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as line,
    ):
        line.shutdown(socket.SHUT_RDWR)
