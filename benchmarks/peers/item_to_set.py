"""The item-to-set model in PyTorch: as the paper describes it, and tuned for speed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.peers.layers import DEVICE, FASTEST, autocast, mlp, tensor
from fashion_its.features.arrays import PostFeatures
from fashion_its.store.sampler import BatchIndices

Words = tuple[Tensor, ...]


class Data:
    """All features on the device, with each field's words padded to its longest post."""

    def __init__(self, features: PostFeatures, stats: dict[str, Any], dtype: torch.dtype) -> None:
        self.images = None
        if "image" in features.dense:  # Standardised once, which our step does for each batch.
            images = features.dense["image"][:].astype(np.float32)
            present = images.any(axis=1, keepdims=True)
            self.images = tensor((images - stats["mean"]) * stats["scale"] * present, dtype)
        self.table, self.ids = tensor(features.word_table, dtype), []
        for field in ("hashtags", "title"):
            offsets, ids = features.words[field]
            padded = np.full((len(features), np.diff(offsets).max()), -1)
            padded[np.arange(padded.shape[1]) < np.diff(offsets)[:, None]] = ids
            self.ids.append(tensor(padded))

    def batch(self, rows: Tensor, packed: bool) -> tuple[Tensor | None, list[Words]]:
        fields: list[Words] = []
        for all_ids in self.ids:
            ids = all_ids[rows]
            if packed:  # Real tokens only, and each distinct word once.
                post, place = (ids >= 0).nonzero(as_tuple=True)
                distinct, word = ids[post, place].unique(return_inverse=True)
                fields.append((self.table[distinct], word, post))
                for varying in fields[-1]:
                    torch._dynamo.maybe_mark_dynamic(varying, 0)
            else:
                fields.append((self.table[ids], ids >= 0))
        return None if self.images is None else self.images[rows], fields


class Model(nn.Module):
    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        encoder, metric = params["encoder"], params["metric"]
        fields = ("hashtags", "title")
        self.words = nn.ModuleList(mlp(encoder[field]["words"]) for field in fields)
        self.attention = nn.ModuleList(mlp(encoder[field]["attention"]) for field in fields)
        self.gates = nn.ModuleList(mlp(encoder[f"{field}_gate"]) for field in fields)
        self.image_gate = mlp(encoder["image_gate"]) if "image_gate" in encoder else None
        self.fusion, self.v, self.t = mlp(encoder["fusion"]), mlp(metric["v"]), mlp(metric["t"])
        self.gamma = nn.Parameter(tensor(metric["gamma"]))

    def average(self, field: int, words: Words, posts: int) -> Tensor:
        f = self.words[field](words[0])
        logits = self.attention[field](f).squeeze(-1).float()
        if len(words) == 2:
            alpha = logits.masked_fill(~words[1], -1e30).softmax(dim=1) * words[1]
            return (alpha[..., None] * f).sum(dim=1)
        _, word, post = words
        weights = (logits - logits.max().detach()).exp()[word]
        alpha = weights / weights.new_zeros(posts).index_add(0, post, weights)[post]
        return alpha.new_zeros(posts, f.shape[1]).index_add(0, post, alpha[:, None] * f[word])

    def encode(self, images: Tensor | None, fields: list[Words], posts: int) -> Tensor:
        h, t = (self.average(number, words, posts) for number, words in enumerate(fields))
        parts = [h * self.gates[0](t).sigmoid(), t * self.gates[1](h).sigmoid()]
        if self.image_gate is not None:
            gated = images * self.image_gate(torch.cat(parts, dim=1)).sigmoid()
            parts = [gated, *(part.to(gated.dtype) for part in parts)]
        return self.fusion(torch.cat(parts, dim=1)).float()

    def profile(self, f: Tensor) -> tuple[Tensor, Tensor]:
        """v [sets, posts] and t [sets, width]."""
        deviation = f.var(dim=1, correction=0).clamp_min(1e-12).sqrt()
        stat = torch.cat([f.mean(dim=1), deviation, f.amin(dim=1), f.amax(dim=1)], dim=1)
        v = self.v(torch.cat([f, stat[:, None].expand(-1, f.shape[1], -1)], dim=2)).squeeze(-1)
        return v.float(), self.t(stat).float().softmax(dim=1) * f.shape[2]

    def literal_distances(self, f: Tensor, v: Tensor, t: Tensor, q: Tensor) -> Tensor:
        """Eq. 6-11 for each set's own queries [sets, queries, width]."""
        u = -F.softplus(self.gamma) * ((f[:, None] - q[:, :, None]) ** 2).sum(dim=3)
        alpha = (u + v[:, None]).softmax(dim=2)
        return ((t[:, None] * (alpha @ f - q)) ** 2).sum(dim=2)

    def matrix_distances(self, f: Tensor, v: Tensor, t: Tensor, q: Tensor) -> Tensor:
        """The same for shared queries [queries, width], by matrix products."""
        gamma, s = F.softplus(self.gamma), t * t
        scaled = f * s[:, None]
        plain, cross = (torch.cat([f, scaled], dim=1) @ q.T).float().chunk(2, dim=1)
        alpha = ((v - gamma * (f * f).sum(dim=2))[..., None] + 2 * gamma * plain).softmax(dim=1)
        mixed = (scaled @ f.transpose(1, 2)) @ alpha
        return (alpha * (mixed - 2 * cross)).sum(dim=1) + s @ (q * q).T

    def forward(
        self, images: Tensor | None, fields: list[Words], shape: tuple[int, int], rivals: Tensor
    ) -> Tensor:
        """The batch holds each row's set, positive and own negatives, and then the pool."""
        (batch, set_size), own = shape, rivals.dtype != torch.bool
        slots = set_size + 1 + rivals.shape[1] * own
        posts = self.encode(images, fields, batch * slots + rivals.shape[1] * (not own))
        rows = posts[: batch * slots].view(batch, slots, -1)
        profile = rows[:, :set_size], *self.profile(rows[:, :set_size])
        distances = self.literal_distances(*profile, rows[:, set_size:])
        if not own:
            shared = self.matrix_distances(*profile, posts[batch * slots :])
            distances = torch.cat([distances, shared.masked_fill(~rivals, 1e30)], dim=1)
        return (distances[:, 0] + (-distances).logsumexp(dim=1)).mean()


class Trainer:
    """`literal`: float32, eager. `tuned`: the fastest type, torch.compile, a fused optimiser."""

    def __init__(
        self, features: PostFeatures, variables: Any, tuned: bool, packed: bool = False
    ) -> None:
        self.model, self.tuned, self.packed = Model(variables["params"]).to(DEVICE), tuned, packed
        dtype = FASTEST if tuned else torch.float32
        self.data = Data(features, variables["stats"]["encoder"], dtype)
        self.forward: Callable[..., Tensor] = torch.compile(self.model) if tuned else self.model
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.001, 0.95, fused=tuned or None)

    def inputs(self, draw: BatchIndices) -> tuple[Tensor, tuple[int, int], Tensor]:
        """Drawing is left out of the peers' time, though it is part of ours."""
        anchors = np.hstack([draw.history, draw.positives, draw.own_negatives])
        rivals = tensor(draw.own_negatives)
        if len(draw.pool):
            rivals = tensor(draw.pool_labels != draw.owners[:, None]).bool()
        return tensor(np.append(anchors, draw.pool)), draw.history.shape, rivals

    def loss(self, rows: Tensor, shape: tuple[int, int], rivals: Tensor) -> Tensor:
        with autocast(self.tuned):
            return self.forward(*self.data.batch(rows, self.packed), shape, rivals)

    def step(self, *inputs: Any) -> None:
        self.optimizer.zero_grad()
        self.loss(*inputs).backward()
        self.optimizer.step()
