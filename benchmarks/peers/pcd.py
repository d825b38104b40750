"""PCD in PyTorch: as its authors' code forms a brand's vector, and tuned for speed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.peers.layers import DEVICE, FASTEST, autocast, mlp, tensor
from fashion_its.features.arrays import PostFeatures
from fashion_its.store.sampler import BatchIndices


class Model(nn.Module):
    def __init__(self, params: dict[str, Any], tuned: bool) -> None:
        super().__init__()
        (tower,) = params["encoder"].values()
        self.tower, self.tuned = mlp(tower, nn.LeakyReLU), tuned
        self.weights = nn.Parameter(tensor(params["metric"]["weights"]))
        self.vectors = nn.Parameter(tensor(params["metric"]["vectors"]))

    def brand_vectors(self, weights: Tensor) -> Tensor:
        weights = F.dropout(weights, 0.5, self.training)
        if self.tuned:
            return weights @ self.vectors / len(self.vectors)
        return (weights[:, :, None] * self.vectors).mean(dim=1)

    def forward(self, images: Tensor, brands: Tensor) -> Tensor:
        """`images` holds the positives, and then the negatives."""
        weights = self.weights[brands]
        if self.tuned:
            products = self.brand_vectors(weights.repeat(2, 1)) * self.tower(images)
        else:
            products = torch.cat(
                [self.brand_vectors(weights) * self.tower(x) for x in images.chunk(2)]
            )
        positive, negative = products.float().sum(dim=1).chunk(2)
        return F.relu(0.3 + negative - positive).mean() + 2e-4 * weights.abs().sum()


class Trainer:
    packed = False

    def __init__(self, features: PostFeatures, variables: Any, tuned: bool) -> None:
        self.model, self.tuned = Model(variables["params"], tuned).to(DEVICE), tuned
        self.images = tensor(features.dense["image"][:], FASTEST if tuned else torch.float32)
        self.optimizer = torch.optim.Adadelta(
            self.model.parameters(), 1.0, capturable=DEVICE.type == "cuda"
        )
        self.forward: Callable[..., Tensor] = torch.compile(self.model) if tuned else self.model
        self.update = torch.compile(self.optimizer.step) if tuned else self.optimizer.step

    def inputs(self, draw: BatchIndices) -> tuple[Tensor, Tensor]:
        return tensor(np.append(draw.positives, draw.own_negatives)), tensor(draw.owners)

    def loss(self, rows: Tensor, brands: Tensor) -> Tensor:
        with autocast(self.tuned):
            return self.forward(self.images[rows], brands)

    def step(self, *inputs: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(*inputs).backward()
        self.update()
