"""The Celery worker. It listens to a queue only while a device could start that queue's next task.

Celery's own prefetch counts threads, not processors, and would hold tasks here for a busy GPU
while its twin on another host stands idle.
"""

import logging
import os
import threading
import warnings
from typing import Any

from opgauge.delivery import BROKER_ERRORS, PATIENCE_SECONDS, PUBLISHED_AT, RUN_TASK, celery_app

# isort: split
from celery import bootsteps
from celery.exceptions import CPendingDeprecationWarning, Reject
from celery.worker import state

from opgauge.runners.lab.host import Delivery, Host
from opgauge.wire.device import Device

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.025
# Threads are made on demand: one for each running task, and briefly one for each offer.
_MOST_THREADS = 4_096


class Intake:
    """Celery allows one at a time in a process."""

    def __init__(self, broker_url: str, host: Host) -> None:
        self.broker_url = broker_url
        self._host = host
        self._app = celery_app(broker_url)
        self._disconnected = threading.Event()
        self._listening: dict[str, list[Device]] = {}
        # Another application's settings would win over ours.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        warnings.filterwarnings("ignore", category=CPendingDeprecationWarning)
        state.should_stop = None
        self._thread = threading.Thread(target=self._worker().start, name="celery", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> bool:
        """Running tasks are given back. False if it has not ended yet."""
        self._disconnected.set()
        state.should_stop = 0
        self._thread.join(PATIENCE_SECONDS)
        return not self._thread.is_alive()

    def _worker(self) -> Any:
        app = self._app
        # The pool's threads look the task up in the default application.
        app.set_default()
        app.conf.update(
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            worker_prefetch_multiplier=0,
            worker_enable_prefetch_count_reduction=False,
            worker_detect_quorum_queues=False,
        )
        intake = self

        @app.task(name=RUN_TASK, bind=True, shared=False)  # type: ignore[untyped-decorator]
        def run(task: Any, task_id: str) -> None:
            intake._take(task_id, task.request)

        class Subscriptions(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)
            timer: Any = None

            def start(self, consumer: Any) -> None:
                log.info("connected to the broker at %s", consumer.connection.as_uri())
                intake._disconnected, intake._listening = threading.Event(), {}
                self.timer = consumer.timer.call_repeatedly(
                    _TICK_SECONDS, intake._subscribe, (consumer.task_consumer,)
                )

            def stop(self, consumer: Any) -> None:
                intake._disconnected.set()
                if self.timer is not None:
                    self.timer.cancel()

        app.steps["consumer"].add(Subscriptions)
        return app.WorkController(
            pool="threads",
            concurrency=_MOST_THREADS,
            exclude_queues=[app.conf.task_default_queue],
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        )

    def _take(self, task_id: str, request: Any) -> None:
        delivery = Delivery(
            task_id=task_id,
            message_id=request.id,
            queue=request.delivery_info["routing_key"],
            priority=request.delivery_info["priority"] or 0,
            published_at=request.get(PUBLISHED_AT, 0),
            orphaned=self._disconnected,
        )
        try:
            is_settled = self._host.take(delivery)
        except Exception:
            # Celery would acknowledge it, and the task would wait for its deadline.
            log.exception("task %s goes back to the broker", task_id)
            is_settled = False
        if not is_settled:
            raise Reject(requeue=True)

    def _subscribe(self, consumer: Any) -> None:
        """A subscription is good for one unacknowledged message, so each change takes a new one."""
        wanted, held = self._host.takers(), self._listening
        if wanted == held:
            return
        try:
            for name in held:
                if wanted.get(name) != held[name]:
                    consumer.cancel_by_queue(name)
            consumer.qos(prefetch_count=1)
            for name in wanted:
                if wanted[name] != held.get(name):
                    consumer.add_queue(self._app.amqp.queues[name])
            consumer.consume()
        except BROKER_ERRORS as error:
            # The one kind of error from a timer that makes Celery connect again.
            raise ConnectionError(error) from error
        self._listening = wanted
