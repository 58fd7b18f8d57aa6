"""How many of three public models' norms, activations, softmaxes and products become cases that
pass on a device. The nodes are counted here, from the graph alone."""

import argparse
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

from opgauge.importers import Choices, read_model
from opgauge.runners.worker import Worker
from opgauge.wire.device import DeviceSelector
from tests.support.devices import failures, run_cases

MODELS = {
    "Xenova/all-MiniLM-L6-v2": "onnx/model.onnx",
    "rhasspy/piper-voices": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "onnx-community/Kokoro-82M-v1.0-ONNX": "onnx/model.onnx",
}
# A node counts only if its case has an op of its own kind.
OPS = {
    "norm": ("layernorm", "groupnorm"),
    "activation": ("extra-fuse", "glu", "splitgelu"),
    "softmax": ("softmax",),
    "matmul": ("matmul",),
}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Tanh", "Erf", "Gelu", "Softplus"}
TARGET = 0.9


def kind_of(node: onnx.NodeProto, makers: dict[str, onnx.NodeProto]) -> str | None:
    """One node stands for an op that was exported as several: a norm's root, a GELU's Erf or
    Tanh, and the squared sine of the activation Snake."""

    def before(one: onnx.NodeProto) -> list[onnx.NodeProto]:
        return [makers[name] for name in one.input if name in makers]

    op = node.op_type
    earlier = {first.op_type for second in before(node) for first in before(second)}
    if op.endswith("Normalization") or (op == "Sqrt" and "ReduceMean" in earlier):
        return "norm"
    if op in ACTIVATIONS or (op == "Pow" and "Sin" in {one.op_type for one in before(node)}):
        return "activation"
    if op.endswith("Softmax"):
        return "softmax"
    return "matmul" if op in ("MatMul", "Gemm") else None


def counted_nodes(path: Path) -> list[tuple[str, str]]:
    nodes = onnx.load(path).graph.node
    makers = {name: node for node in nodes for name in node.output}
    kinds = ((node.name or node.output[0], kind_of(node, makers)) for node in nodes)
    return [(name, kind) for name, kind in kinds if kind]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the models are kept")
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--device", help="a part of its name")
    args = parser.parse_args()
    selector, shares = DeviceSelector(backend=args.backend, name=args.device), []
    with closing(Worker()) as worker:
        device = next(filter(selector.matches, worker.devices()))
        print(f"on {device.name}")
        for name, file in MODELS.items():
            path = Path(hf_hub_download(name, file, local_dir=args.folder / name))
            entries = read_model(path, Choices()).entries
            cases = [entry.case for entry in entries]
            outcomes = run_cases(worker, device, cases)
            passed = {
                (node, entry.case["op"])
                for entry, outcome in zip(entries, outcomes, strict=True)
                for node in entry.ops
                if outcome.verdict == "pass"
            }
            nodes = counted_nodes(path)
            total = Counter(kind for _, kind in nodes)
            good = Counter(k for node, k in nodes if any((node, op) in passed for op in OPS[k]))
            shares.append(good.total() / total.total())
            parts = ", ".join(f"{kind} {good[kind]}/{total[kind]}" for kind in OPS)
            summary = f"{name}: {shares[-1]:.0%} in {len(cases)} cases; {parts}"
            print(summary, *failures(cases, outcomes), sep="\n  ", flush=True)
    return int(min(shares) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
