"""Times PyTorch by opgauge's method. It imports nothing of opgauge, so any Python can run it.

Reads a line of JSON with the work, compiles, prints "ready", waits for another line, and prints a
line of JSON with the microseconds of each peer for each case.
"""

import json
import math
import statistics
import sys
import time

import torch
import torch.nn.functional as functional

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SAMPLES = 15


def layernorm(case):
    eps, cols = case["eps"], case["cols"]

    def normalise(x, r=None, gamma=None, beta=None):
        x = (x if r is None else x + r).view(-1, cols)
        # rms_norm has no beta. Leaving it out can only favour the peer.
        if case["rms"]:
            y = functional.rms_norm(x, (cols,), gamma, eps)
        else:
            y = functional.layer_norm(x, (cols,), gamma, beta, eps)
        return y if r is None else (y, x)

    return normalise


def splitgelu(case):
    form = "tanh" if case["gelu"] == "tanh" else "none"

    def gate(x, bias=None):
        left, right = (x if bias is None else x + bias).chunk(2, dim=-1)
        return left * functional.gelu(right, approximate=form)

    return gate


def matmul(case):
    """PyTorch has no ggml blocks, so it gets such weights in the case's own type."""
    return lambda a, b: a @ (b.mT if case["transpose_b"] else b)


def attention(case):
    def attend(q, k, v, mask=None):
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=case["causal"], enable_gqa=case["group"] > 1
        )

    return attend


def softmax(case):
    function = torch.log_softmax if case["log"] else torch.softmax
    size = (case["queries"], case["cols"])

    def normalise(x, mask=None):
        x = x if case["scale"] == 1 else x * case["scale"]
        x = x if mask is None else x + mask
        if case["causal"]:
            hidden = torch.ones(size, dtype=torch.bool, device=x.device).triu(case["past"] + 1)
            x = x.masked_fill(hidden, -math.inf)
        return function(x, dim=-1)

    return normalise


def glu(case):
    """Only SiLU, of halves or of two tensors."""

    def gate(x, up=None):
        x, up = x.chunk(2, dim=-1) if up is None else (x, up)
        return functional.silu(x) * up

    return gate


def groupnorm(case):
    def normalise(x, gamma=None, beta=None):
        if case["layout"] == "nhwc":
            x = x.view(x.shape[0], *x.shape[2:], x.shape[1]).movedim(-1, 1)
        y = functional.group_norm(x, case["groups"], gamma, beta, case["eps"])
        return functional.silu(y) if case["silu"] else y

    return normalise


def rope(case):
    pairs = case["pairs"]

    def turn(x, positions):
        frequencies = case["ratio"] ** torch.arange(pairs, device=x.device, dtype=torch.float32)
        angles = positions.float()[:, None, None] * frequencies
        c, s = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        if case["interleaved"]:
            a, b = x[..., : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
            parts = [torch.stack([a * c - b * s, b * c + a * s], -1).flatten(-2)]
        else:
            a, b = x[..., :pairs], x[..., pairs : 2 * pairs]
            parts = [a * c - b * s, b * c + a * s]
        if 2 * pairs < case["dim"]:
            parts.append(x[..., 2 * pairs :])
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    return turn


COMPILED = ("layernorm", "splitgelu", "argmax", "extra-fuse")
OPS = {
    "softmax": softmax,
    "glu": glu,
    "groupnorm": groupnorm,
    "rope": rope,
    "topk": lambda case: lambda x: x.topk(case["k"], largest=case["largest"]),
    "matmul": matmul,
    "attention": attention,
    "layernorm": layernorm,
    "splitgelu": splitgelu,
    "argmax": lambda case: lambda x: x.argmax(case["axis"]),
    "extra-fuse": lambda case: lambda a, b, c: functional.silu(a) * b + c,
}


def inputs_of(case, device):
    dtype = TYPES[case["dtype"]]
    return {k: torch.randn(shape, device=device).to(dtype) for k, shape in case["inputs"].items()}


def on_gpu(function, turns):
    def turn():
        # Every output is kept, so that outputs rotate as inputs do.
        return [function(**inputs) for inputs in turns]

    turn()
    graph, rounds = torch.cuda.CUDAGraph(), max(1, 32 // len(turns))
    with torch.cuda.graph(graph):
        for _ in range(rounds):
            turn()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(SAMPLES + 1)]
    for _ in range(10):
        graph.replay()
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = [marks[n].elapsed_time(marks[n + 1]) for n in range(SAMPLES)]
    return statistics.median(spans) * 1e3 / rounds / len(turns)


def on_cpu(function, turns):
    spans = []
    for _ in range(SAMPLES + 1):
        started = time.perf_counter()
        for inputs in turns:
            function(**inputs)
        spans.append(time.perf_counter() - started)
    return statistics.median(spans[1:]) * 1e6 / len(turns)


def main():
    work = json.loads(input())
    device, cases = work["device"], work["cases"]
    peers = [{"eager": OPS[case["op"]](case)} for case in cases]
    if device == "cuda":
        for case, own in zip(cases, peers, strict=True):
            if case["op"] in COMPILED:
                own["compile"] = torch.compile(own["eager"], dynamic=False, fullgraph=True)
                own["compile"](**inputs_of(case, device))
        torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    timer, times = on_gpu if device == "cuda" else on_cpu, []
    for case, own in zip(cases, peers, strict=True):
        turns = [
            inputs_of(case, device) for _ in range(math.ceil(work["rotation"] / case["bytes"]))
        ]
        times.append({name: timer(function, turns) for name, function in own.items()})
    json.dump({"version": torch.__version__, "times": times}, sys.stdout)


if __name__ == "__main__":
    with torch.no_grad():
        main()
