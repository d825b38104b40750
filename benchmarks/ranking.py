"""Exact top-25 from encoded sets, beside compiled PyTorch, a plain scan and a whole `recommend`."""

import tempfile
from collections.abc import Iterator

import jax
import numpy as np
import polars as pl
import torch

from benchmarks.peers.item_to_set import Model
from benchmarks.peers.layers import DEVICE, FASTEST, autocast, tensor
from benchmarks.timing import Row, compared, race
from fashion_its import Recommender
from fashion_its.datasets.synthetic import PAPER_SHAPE
from fashion_its.features.arrays import Ragged
from fashion_its.ranking.scorer import Sets
from fashion_its.ranking.top_k import shortlist_length, top_k
from fashion_its.serving.catalogue import Catalogue, Items
from fashion_its.training.costs import matrix_rate
from fashion_its.training.train import train
from fashion_its.workdir import recipe

TOP, SET_SIZE = 25, 10
_PEER_OWNERS, _PEER_TILE = (100, 2000) if DEVICE.type == "cpu" else (1000, 50_000)


def top_25(owners: int, posts: int) -> Iterator[Row]:
    recommender = _briefly_trained()
    catalogue = recommender.catalogue()
    catalogue.items = _blended(recommender, catalogue.items, posts)
    model = Model(recommender.model.variables["params"]).to(DEVICE)
    queries = tensor(catalogue.items.candidates.posts)
    for count in (owners, 1):
        yield from _race(recommender, catalogue, model, queries, count)


def _briefly_trained() -> Recommender:
    config = recipe.config_for(PAPER_SHAPE, "paper", {"train.steps": 20, "train.eval_every": 0})
    with tempfile.TemporaryDirectory() as workdir:
        recommender = Recommender(train(config, PAPER_SHAPE, workdir))
        recommender.catalogue()
    return recommender


def _blended(recommender: Recommender, real: Items, posts: int) -> Items:
    """A large catalogue of distinct posts, each midway between two encoded ones."""
    first, second = np.random.default_rng(0).integers(len(real.posts), size=(2, posts))
    table = real.posts[first].with_columns(
        post_id=pl.int_range(posts).cast(pl.String), content=pl.int_range(posts, dtype=pl.UInt64)
    )
    posts = real.candidates.posts
    encoded = (posts[first] / 2 + posts[second] / 2).astype(posts.dtype)
    return Items(table, recommender.model.scorer.place(encoded))


def _race(
    recommender: Recommender, catalogue: Catalogue, model: Model, queries: torch.Tensor, owners: int
) -> Iterator[Row]:
    trained, placed = recommender.model, catalogue.items
    history = f"synthetic:owners={owners},posts={SET_SIZE},image=2112,vocabulary=20000,seed=1"
    features = recommender.features(history)
    order = features.take(np.argsort(features.column("position")))
    encoded = trained.scorer.encode(trained.inputs(order))
    sets = tensor(encoded).view(owners, SET_SIZE, -1)
    members = Ragged.from_lengths(np.full(owners, SET_SIZE), np.arange(len(encoded)))
    given, no_bans = (
        Sets(encoded, members, np.zeros(owners, int)),
        Ragged(0 * members.offsets, members.ids[:0]),
    )
    distances = torch.compile(model.matrix_distances, dynamic=False)
    tile = min(_PEER_TILE * max(_PEER_OWNERS // owners // 10, 1), len(queries))

    @torch.inference_mode()
    def peer(rounded: bool, tiles: int | None = None) -> np.ndarray:
        """`rounded`, it does as we do: a scan in bfloat16, and the literal score on a shortlist."""
        found, length = [], shortlist_length(TOP) if rounded else TOP
        for some in sets.split(_PEER_OWNERS):
            profile = (some, *model.profile(some))
            with autocast(rounded):
                parts = [
                    distances(*profile, q).float().topk(length, largest=False)
                    for q in queries.split(tile)[:tiles]
                ]
            rows = torch.cat([part.indices + n * tile for n, part in enumerate(parts)], dim=1)
            best = torch.cat([part.values for part in parts], dim=1).topk(length, largest=False)
            rows = rows.gather(1, best.indices)
            if rounded:
                exact = model.literal_distances(*profile, queries[rows])
                rows = rows.gather(1, exact.topk(TOP, largest=False).indices)
            found.append(rows)
        return torch.cat(found).cpu().numpy()

    results = {}
    rivals = {
        "ours": lambda: top_k(trained.scorer, given, placed.candidates, no_bans, TOP),
        "ours, from posts": lambda: results.update(
            ours=recommender.recommend(history, catalogue, TOP)
        ),
        "compiled": lambda: results.update(peer=peer(False)),
    }
    if torch.bfloat16 == FASTEST:
        rivals["compiled, bfloat16"] = lambda: peer(True)
        peer(True, tiles=1)
    if owners == 1:
        scan, vector = jax.jit(lambda posts, v: posts @ v), np.ones(queries.shape[1], np.float32)
        rivals["dot-product scan"] = lambda: scan(
            placed.candidates.shards, vector
        ).block_until_ready()
    peer(False, tiles=1)
    one_batch = min(owners, trained.scorer.tiling.owners(SET_SIZE))
    first = Sets(encoded, members.take(np.arange(one_batch)), given.owners[:one_batch])
    top_k(trained.scorer, first, placed.candidates, no_bans, TOP)
    is_quick = owners * len(queries) <= 10**8 or DEVICE.type != "cpu"
    seconds = race(rivals, rounds=4 if is_quick else 1)
    ours = results["ours"]["post_id"].to_numpy(dtype=int).reshape(owners, TOP)
    assert (
        np.mean([np.isin(a, b).mean() for a, b in zip(ours, results["peer"], strict=True)]) > 0.98
    )
    flops = 2 * owners * len(queries) * ((2 * SET_SIZE + 1) * queries.shape[1] + SET_SIZE**2)
    share = flops / seconds["ours"] / matrix_rate(trained.method.encoder.dtype)
    for row in compared(f"top-25, {owners:,} x {len(queries):,}", seconds):
        yield row | {"share of ceiling": share}
