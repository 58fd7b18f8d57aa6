"""Whether the gate blames a build that has not changed, in runs that share nothing but the store.

python -m benchmarks.identical_builds --backend opencl --kind gpu
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

RUNS = 20
CASES = [
    {"op": "argmax", "shape": [1, 151_936]},
    {"op": "layernorm", "shape": [1, 4096], "dtype": "bf16", "rms": True},
    {"op": "layernorm", "shape": [2048, 768]},
]


def main():
    with TemporaryDirectory() as folder:
        (job := Path(folder, "job.json")).write_text(json.dumps({"cases": CASES, "bench": True}))
        command = [sys.executable, "-m", "opgauge.cli", "run", job, *sys.argv[1:]]
        environment = os.environ | {"OPGAUGE_DATA_DIR": folder}

        def run(branch):
            flags = ["--label", f"branch={branch}", "--baseline", "branch=main"]
            done = subprocess.run([*command, *flags], env=environment, capture_output=True)
            print(f"{branch}: exit status {done.returncode}", flush=True)
            if done.returncode:
                print(done.stdout.decode(), done.stderr.decode(), flush=True)
            return done.returncode

        if run("main"):
            raise SystemExit("the baseline did not pass")
        statuses = Counter(run(f"change-{number}") for number in range(RUNS))
    print(f"{RUNS - statuses[0]} of {RUNS} runs raised an alarm")


if __name__ == "__main__":
    main()
