"""What it costs to refuse bad input, for each megabyte of it.

    python -m benchmarks.bad_input [PATTERN]

Each input gets a process of its own. Times are the processor's, so other work on the machine
matters little. An input of less than a megabyte counts as one.
"""

import argparse
import multiprocessing
import re
import resource
import sys
import time
from pathlib import Path

from opgauge.service.web.listener import collect_garbage_rarely
from tests.support.bad_inputs import INPUTS, MEGABYTE, MEMORY_PER_BYTE, memory_cap, warm_service

TARGET_SECONDS = 1
GIVE_UP_SECONDS = 30


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name):
    resource.setrlimit(resource.RLIMIT_CPU, (GIVE_UP_SECONDS, GIVE_UP_SECONDS))
    with warm_service() as place:
        if name.startswith(("API", "form")):
            collect_garbage_rarely()
        size, send = INPUTS[name](*place)
        counted = max(size, MEGABYTE)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        held, began = peak_bytes(), time.process_time()
        with memory_cap(5 * MEMORY_PER_BYTE * counted):
            send()
        seconds = (time.process_time() - began) * MEGABYTE / counted
        memory = (peak_bytes() - held) / counted
    met = seconds <= TARGET_SECONDS and memory <= MEMORY_PER_BYTE
    figures = f"{size / MEGABYTE:6.2f} {seconds:7.2f} {memory:8.0f}"
    print(f"{name:40} {figures}{'' if met else '  missed'}", flush=True)
    sys.exit(not met)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="?", default="", help="a pattern for the inputs' names")
    only = parser.parse_args().only
    print(f"{'input':40} {'MB':>6} {'s a MB':>7} {'MB a MB':>8}", flush=True)
    missed = []
    for name in filter(re.compile(only).search, INPUTS):
        child = multiprocessing.get_context("fork").Process(target=measure, args=(name,))
        child.start()
        child.join()
        if child.exitcode:
            missed.append(name)
    print(f"target: {TARGET_SECONDS} s and {MEMORY_PER_BYTE} MB a MB; missed by {missed or 'none'}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
