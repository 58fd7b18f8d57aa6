"""The Celery worker, which runs the task whose turn it is on a thread of its own."""

import logging
import os
import threading
import warnings
from typing import Any

from opgauge.wire.delivery import PATIENCE_SECONDS, RUN_TASK, celery_app

# isort: split
from celery import bootsteps
from celery.exceptions import CPendingDeprecationWarning, Reject
from celery.worker import state

from opgauge.runners.lab.host_devices import Delivery, HostDevices
from opgauge.runners.lab.task_picker import TaskPicker

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.025
# Threads are made on demand: one for each running task.
_MOST_THREADS = 4_096


class BrokerConsumer:
    """Celery allows one at a time in a process."""

    def __init__(self, broker_url: str, host: HostDevices) -> None:
        self.broker_url = broker_url
        self._host = host
        self._app = celery_app(broker_url)
        self._picker: TaskPicker | None = None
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
        if self._picker is not None:
            self._picker.disconnected.set()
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
        broker_consumer = self

        @app.task(name=RUN_TASK, bind=True, shared=False)  # type: ignore[untyped-decorator]
        def run(task: Any, task_id: str) -> None:
            broker_consumer._take(task_id, task.request)

        class Subscriptions(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)
            timer: Any = None

            def start(self, consumer: Any) -> None:
                log.info("connected to the broker at %s", consumer.connection.as_uri())
                broker_consumer._picker = TaskPicker(
                    consumer.task_consumer, app.amqp.queues, broker_consumer._host.takers
                )
                self.timer = consumer.timer.call_repeatedly(
                    _TICK_SECONDS, broker_consumer._picker.tick
                )

            def stop(self, consumer: Any) -> None:
                if broker_consumer._picker is not None:
                    broker_consumer._picker.disconnected.set()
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
        picker = self._picker
        assert picker is not None
        device = self._host.claim(request.delivery_info["routing_key"])
        picker.started()
        delivery = Delivery(task_id, request.id, picker.disconnected)
        try:
            is_settled = device is not None and self._host.run(delivery, device)
        except Exception:
            # Celery would acknowledge it, and the task would wait for its deadline.
            log.exception("task %s goes back to the broker", task_id)
            is_settled = False
        if not is_settled:
            raise Reject(requeue=True)
