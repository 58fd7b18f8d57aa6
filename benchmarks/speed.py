"""The built-ins beside PyTorch and the copy ceiling, on the headline cases, in one run.

    python -m benchmarks.speed --kind gpu
    python -m benchmarks.speed --kind cpu --backend opencl --peer-python OTHER/bin/python

Ours are the figures of one job, sent to `opgauge serve` over HTTP.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from benchmarks.serving import serving
from opgauge.base.limits import MIB
from opgauge.client.api import Client
from opgauge.reports import wording
from opgauge.runners.timing.timer import METHODS
from opgauge.suite import suites
from opgauge.wire.device import DeviceSelector

# Each op's `models` suite opens with the cases that docs/performance.md reports.
HEADLINE = [
    case
    for op, count in (("layernorm", 8), ("splitgelu", 2), ("argmax", 4))
    for case in suites.expand("models", op)[:count]
]
TRANSFORMER = [
    case
    for op, count in {
        "softmax": 5,
        "glu": 2,
        "groupnorm": 4,
        "rope": 3,
        "topk": 3,
        "matmul": 6,
        "attention": 1,
    }.items()
    for case in suites.expand("models", op)[:count]
]
LARGE_BYTES = 32 * MIB


def start_peers(stack, python, kind, cases):
    """torch.compile is slow, so a GPU's cases are compiled in several processes."""
    count = min(len(cases), (os.cpu_count() + 1) // 2) if kind == "gpu" else 1
    shares = [cases[start::count] for start in range(count)]
    peers = []
    for share in shares:
        peer = subprocess.Popen(
            [python, Path(__file__).parent / "peers" / "pytorch.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
        stack.enter_context(peer)
        device, rotation = "cuda" if kind == "gpu" else "cpu", METHODS[kind].least_rotation
        work = {"device": device, "rotation": rotation, "cases": list(map(for_peer, share))}
        print(json.dumps(work), file=peer.stdin, flush=True)
        peers.append(peer)
    for peer in peers:
        if peer.stdout.readline() != "ready\n":
            raise SystemExit("PyTorch did not start")
    return list(zip(peers, shares, strict=True))


def for_peer(case):
    specs = case.tensor_specs()
    inputs = {name: spec.shape for name, spec in specs.items() if spec.role == "input"}
    nbytes = sum(spec.nbytes for spec in specs.values())
    return case.model_dump(mode="json") | case.variables() | {"inputs": inputs, "bytes": nbytes}


def time_peers(peers):
    times = {}
    for peer, share in peers:
        answer = json.loads(peer.communicate("go\n")[0])
        times |= {case.key(): own for case, own in zip(share, answer["times"], strict=True)}
    print(f"PyTorch {answer['version']}")
    return times


def run(client, cases, devices, tune):
    job = client.run({"cases": cases, "devices": devices, "bench": True, "tune": tune})
    results = sorted(client.results(job.id), key=lambda result: result.index)
    for result in results:
        if result.verdict != "pass":
            print(f"{result.device.backend} {result.case.title()}: {result.reason}")
    return [result for result in results if result.timing]


def report(results, peers):
    device = results[0].device
    print(f"\n{device.backend}: {device.name}, {device.driver}\n")
    print("| case | us | roofline | untuned us | eager us | compile us | speed-up | work sizes |")
    print("|---" * 8 + "|")
    speedups, shares = [], []
    for result in results:
        timing, peer = result.timing, peers[result.case.key()]
        speedup = min(peer.values()) / timing.median_us
        times = [result.tuning and result.tuning.default_us, peer["eager"], peer.get("compile")]
        cells = [result.case.title(), f"{timing.median_us:.1f}", wording.roofline_share(timing)]
        cells += [f"{us:.1f}" if us else "" for us in times]
        cells += [f"{speedup:.2f}", " ".join([result.variant, str(result.config), *timing.flags])]
        print(f"| {' | '.join(cells)} |", flush=True)
        if result.case in HEADLINE:
            speedups.append(speedup)
            shares += [timing.ceiling_fraction] * (timing.bytes >= LARGE_BYTES)
    if not shares:
        return
    print(
        f"\nover the faster peer: geometric mean {geometric_mean(speedups):.3f}, least "
        f"{min(speedups):.3f}; of the copy on {len(shares)} large cases, least {min(shares):.0%}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--backend")
    parser.add_argument("--op", action="append", help="only this op's cases; may be repeated")
    parser.add_argument("--tune", default="fast")
    parser.add_argument("--server", help="a running service, in place of a private one")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    options = parser.parse_args()
    cases = [*HEADLINE, suites.expand("models", "extra-fuse")[0], *TRANSFORMER]
    if options.kind == "cpu":
        cases = [case for case in HEADLINE if case.dtype == "f32"]
    cases = [case for case in cases if not options.op or case.op in options.op]

    with ExitStack() as stack:
        client = stack.enter_context(Client(options.server or stack.enter_context(serving())))
        peer_times = time_peers(start_peers(stack, options.peer_python, options.kind, cases))
        wanted = DeviceSelector(kind=options.kind, backend=options.backend)
        for device in sorted(filter(wanted.matches, client.devices()), key=lambda x: x.backend):
            report(run(client, cases, {"id": device.id}, options.tune), peer_times)


if __name__ == "__main__":
    main()
