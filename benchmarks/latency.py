"""The time from POST to verdict for one small case, through a warm `opgauge serve`.

python -m benchmarks.latency
"""

import sys
import time

import httpx
import numpy as np

from benchmarks.serving import serving

WARM_UP = 5
JOBS = 100
TARGET_MS = 100


def check(http, device, seed):
    """Milliseconds from the request to the verdict, and the worker's share of them."""
    case = {"op": "layernorm", "shape": [32, 256], "seed": seed}
    began = time.perf_counter()
    accepted = http.post("jobs", json={"cases": [case], "devices": {"id": device["id"]}})
    job = http.get(f"jobs/{accepted.raise_for_status().json()['id']}", params={"wait": 60}).json()
    (result,) = http.get(f"jobs/{job['id']}/results").json()["items"]
    spent = time.perf_counter() - began
    assert result["verdict"] == "pass", result
    return spent * 1e3, result["seconds"] * 1e3


def main():
    medians = []
    with serving() as url, httpx.Client(base_url=f"{url}/api/v1/", timeout=90) as http:
        for device in http.get("devices").json()["items"]:
            times = np.array([check(http, device, seed) for seed in range(WARM_UP + JOBS)])
            total, on_worker = times[WARM_UP:].T
            medians.append(np.median(total))
            print(
                f"{device['backend']} {device['name']}: median {medians[-1]:.1f} ms, "
                f"p95 {np.percentile(total, 95):.1f} ms, "
                f"on the worker {np.median(on_worker):.1f} ms"
            )
    return max(medians) < TARGET_MS


if __name__ == "__main__":
    sys.exit(0 if main() else f"A median is above {TARGET_MS} ms.")
