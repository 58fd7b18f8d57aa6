"""Softmax in PyTorch. Both functions return their output."""

import torch

# After eight shapes, torch.compile would otherwise stop compiling.
torch._dynamo.config.recompile_limit = 10_000
torch._dynamo.config.accumulated_recompile_limit = 10_000


def eager(x):
    return torch.softmax(x, dim=-1)


compiled = torch.compile(eager, dynamic=False, fullgraph=True)
