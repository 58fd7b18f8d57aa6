"""Writes the fixture of a store, with the release that is installed, on an OpenCL CPU device.

    python make_store.py FOLDER     # from that release's checkout, for its examples

FOLDER gets the SQLite file, and what that release's API answered for it.
"""

import gzip
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np

COMMAND = [sys.executable, "-P", "-m", "opgauge.cli"]
ROW_NORM = "--kernel row_norm.toml --shape 32x256 --shape 16x100"
PROGRAM = """
[[cases]]
op = "extra-fuse"
shape = [4096]
tensors = { x = {} }
reference = { y = "x * 2" }

[cases.program]
opencl = "twice.cl"
entry = "twice"
global_size = [4096]
bindings = [{ binding = 0, tensor = "x" }, { binding = 1, tensor = "y" }]
"""
TWICE = """__kernel void twice(__global const float* x, __global float* y) {
    y[get_global_id(0)] = x[get_global_id(0)] * 2;
}
"""
OVER_THE_PROGRAM = """
name = "doubler"
op = "extra-fuse"
backend = "opencl"

[[variant]]
source = "twice.cl"
launch = [{ entry = "twice", args = ["x", "y"], global = ["size"], local = [64] }]
"""
FORMS = [
    {"op": "layernorm", "shape": [4, 64], "inputs": {"x": "x.npy"}},
    {"op": "layernorm", "shape": [4, 64], "rms": True, "residual": True, "dtype": "bf16"},
    {"op": "layernorm", "shape": [2, 8, 8], "group": 2, "eps": 1e-6, "affine": False, "seed": 3},
    {"op": "layernorm", "shape": [4, 64], "data": "large_mean", "tolerance": {"atol": 0.5}},
    {"op": "argmax", "shape": [2, 3], "inputs": {"x": [[1, 5, 2], [7, 0, 3]]}},
    {"op": "argmax", "shape": [2, 5, 3, 3], "axis": 1, "layout": "nc4hw4", "dtype": "f16"},
]


def opgauge(words):
    done = subprocess.run([*COMMAND, *words.split()], stdout=subprocess.PIPE, text=True)
    print(done.returncode, words)
    return done.stdout


def run(commit, words):
    opgauge(f"run --backend opencl --label commit={commit} {words}")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def work():
    files = {"twice.toml": PROGRAM, "twice.cl": TWICE, "doubler.toml": OVER_THE_PROGRAM}
    for name, text in (files | {"forms.json": json.dumps({"cases": FORMS})}).items():
        Path(name).write_text(text)
    np.save("x.npy", np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32))
    main = "--label branch=main"
    run("smoke", f"--suite smoke {main}")
    run("forms", f"forms.json {main}")
    run("builtin", f"--op layernorm --shape 32x256 --tune fast --bench {main}")
    run("builtin-hot", f"--op splitgelu --shape 64x128 --tune fast --cache hot {main}")
    run("norm-tuned", f"{ROW_NORM} --tune fast --bench {main}")
    run("norm-timed", f"{ROW_NORM} --bench {main}")
    edit("row_norm.cl", "/ cols + eps", "/ (cols - 1) + eps")
    topic = "--label branch=topic --label pull_request=7"
    run("norm-wrong", f"{ROW_NORM} --baseline branch=main {topic}")
    run("twice-tuned", f"twice.toml --tune fast --bench {main}")
    edit("twice.cl", "* 2;", "* 3;")
    run("twice-wrong", f"twice.toml {main}")
    edit("twice.cl", "* 3;", "* 2.0f;")
    run("twice-mended", f"twice.toml --tune fast --bench {main}")
    run("doubler", f"twice.toml --kernel doubler.toml {main}")


def answers(secret):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serving = subprocess.Popen([*COMMAND, "serve", "--allow-custom-code", "--port", str(port)])
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}/api/v1",
        headers={"Authorization": f"Bearer {secret}"},
        transport=httpx.HTTPTransport(retries=8),
        timeout=90,
    )

    def get(path):
        return client.get(path).raise_for_status().json()

    def post(path, body=None):
        return client.post(path, json=body).raise_for_status().json()["id"]

    try:
        # Jobs whose deadline passes behind a long one are lost, and their results name no kernel.
        by_commit = {job["labels"].get("commit"): job["id"] for job in get("jobs")["items"]}
        long = {"suite": "models", "tune": "heavy", "devices": {"backend": "opencl"}, "priority": 9}
        in_the_way = post("jobs", long | {"labels": {"commit": "cancelled"}})
        for kernel, like in (("norm", "norm-timed"), ("twice", "twice-mended")):
            late = {"deadline_s": 0.1, "labels": {"commit": f"{kernel}-lost", "branch": "main"}}
            get(f"jobs/{post('jobs', get(f'jobs/{by_commit[like]}/spec') | late)}?wait=60")
        post(f"jobs/{in_the_way}/cancel")
        found = {
            path: get(f"{path}?limit=1000")["items"] for path in ("jobs", "results", "tunings")
        }
        specs = {job["id"]: get(f"jobs/{job['id']}/spec") for job in found["jobs"]}
        return found | {"specs": specs, "secret": secret}
    finally:
        serving.terminate()
        serving.wait()


def main(folder):
    examples = Path("examples/opencl").resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(examples, scratch, dirs_exist_ok=True))
        os.environ.update(OPGAUGE_DATA_DIR="data", OPGAUGE_HOST_NAME="rack1")
        work()
        answered = answers(opgauge("token create ci --scope admin").split()[0])
        with closing(sqlite3.connect("data/opgauge.sqlite")) as store:
            store.execute("VACUUM INTO 'whole.sqlite'")
        kept = {
            "opgauge.sqlite.gz": Path("whole.sqlite").read_bytes(),
            "answers.json.gz": json.dumps(answered).encode(),
        }
    folder.mkdir(exist_ok=True)
    for name, content in kept.items():
        (folder / name).write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
