"""Kills every part of a lab, then an embedded service, while 1,000 jobs run on CPU devices.

    python -m benchmarks.chaos [--jobs 1000] [--rounds 4] [--logs FOLDER]

It starts its own PostgreSQL and RabbitMQ, and fails if a result is missing, doubled or wrong.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.rabbitmq import RabbitMQ
from tests.system.lab import chaos


def show(title, run, *arguments):
    began = time.monotonic()
    figures = run(*arguments) | {"seconds": round(time.monotonic() - began)}
    print(
        title, *(f"  {name:20}{value:7}" for name, value in figures.items()), sep="\n", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--logs", type=Path, help="an empty folder in which the logs stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        size = (options.logs or Path(scratch), options.jobs, options.rounds)
        with Postgres(durable=True) as postgres, RabbitMQ() as rabbitmq:
            show("A lab", chaos.in_a_lab, postgres, rabbitmq, *size)
        show("Embedded", chaos.embedded, *size)


if __name__ == "__main__":
    main()
