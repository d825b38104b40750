"""PyTorch layers that take their weights from ours."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from fashion_its.runtime.precision import compute_dtype

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Without hardware for it, bfloat16 would slow the tuned peers down.
FASTEST = getattr(torch, compute_dtype().name)


def tensor(array: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    array = np.asarray(array)
    array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
    return torch.from_numpy(array).to(DEVICE, dtype)


def linear(weights: Mapping[str, Any]) -> nn.Linear:
    kernel = np.concatenate([weights[name] for name in sorted(weights) if name != "bias"])
    layer = nn.Linear(*kernel.shape)
    layer.weight = nn.Parameter(tensor(kernel.T).contiguous())
    layer.bias = nn.Parameter(tensor(weights["bias"]))
    return layer


def mlp(weights: Mapping[str, Any], activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(linear(weights["hidden"]), activation(), linear(weights["output"]))


def autocast(enabled: bool) -> torch.autocast:
    return torch.autocast(
        DEVICE.type, torch.bfloat16, enabled=enabled and torch.bfloat16 == FASTEST
    )


def wait() -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def as_cuda_graph(step: Callable[..., None], example: tuple[Any, ...]) -> Callable[..., None]:
    """A whole step as one launch, which is PyTorch's remedy for many small kernels."""
    static = [x.clone() if torch.is_tensor(x) else x for x in example]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    wait()
    with torch.cuda.stream(stream):
        for _ in range(2):
            step(*static)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step(*static)

    def replay(*inputs: Any) -> None:
        for old, new in zip(static, inputs, strict=True):
            if torch.is_tensor(old):
                old.copy_(new)
        graph.replay()

    return replay
