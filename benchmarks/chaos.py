"""Kills, stops and freezes every part of a lab and fills a disk, while jobs run on CPU devices.

    python -m benchmarks.chaos [--jobs 10000] [--rounds 8] [--only lab|embedded] [--logs FOLDER]

Then it does the like to an embedded service. It starts its own PostgreSQL and RabbitMQ, and fails
if a result is missing, doubled, lost or wrong.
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
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--only", choices=["lab", "embedded"])
    parser.add_argument("--logs", type=Path, help="an empty folder in which the logs stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        size = (options.logs or Path(scratch), options.jobs, options.rounds)
        if options.only != "embedded":
            with Postgres(durable=True) as postgres, RabbitMQ() as rabbitmq:
                show("A lab", chaos.in_a_lab, postgres, rabbitmq, *size)
        if options.only != "lab":
            show("Embedded", chaos.embedded, *size)


if __name__ == "__main__":
    main()
