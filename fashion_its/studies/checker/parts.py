"""The checks of an encoder, an objective and a sampler, each on a small job."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fashion_its.store.shards import host_batch
from fashion_its.training.job import Job

_POSTS, _TOKENS = 16, 1024


def _batch(job: Job, start: int, posts: int = _POSTS) -> Any:
    return host_batch(job.inputs, start, posts, dict.fromkeys(job.inputs.words, _TOKENS + posts))


def _encoded(job: Job, start: int, posts: int = _POSTS) -> np.ndarray:
    encode = jax.jit(job.method.encode)
    return np.asarray(encode(job.first_state().variables, _batch(job, start, posts)), np.float32)


def _gives_vectors(job: Job) -> bool:
    vectors, most = _encoded(job, 0), 1 if job.method.encoder.quantised else np.inf
    return vectors.ndim == 2 and len(vectors) == _POSTS and bool((np.abs(vectors) <= most).all())


def _is_independent(job: Job) -> bool:
    among_many, among_few = _encoded(job, 0)[5:8], _encoded(job, 5, posts=3)
    return bool(np.allclose(among_few, among_many, 0, 1e-4 * np.abs(among_many).max()))


def _takes_empty_posts(job: Job) -> bool:
    variables, training = job.first_state().variables, job.method.for_training()
    batch, rng = _batch(job, len(job.inputs) - 3), jnp.arange(_POSTS, dtype=jnp.uint32)

    def total(params: Any) -> Any:
        parts = training.encode_parts(variables | {"params": params}, batch, rng)
        return sum(jnp.sin(part.astype(jnp.float32)).sum() for part in parts)

    found = jax.jit(jax.value_and_grad(total))(variables["params"])
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))


def _folds(job: Job) -> bool:
    objective, positive = job.objective, jnp.float32(-1)
    scores, mask = -jnp.linspace(0.1, 3, 12), jnp.arange(12) % 4 > 0

    def loss(devices: list[list[tuple[Any, Any]]]) -> Any:
        totals = []
        for tiles in devices:
            totals.append(objective.init())
            for tile in tiles:
                totals[-1] = objective.accumulate(totals[-1], positive, *tile)
        return objective.finish(objective.merge(jnp.stack(totals)), positive, 1.0 * mask.sum())

    tiles = [(scores[part], mask[part]) for part in np.split(np.arange(12), 3)]
    masked = (-30 * scores, jnp.zeros(12, bool))
    return bool(
        np.isclose(loss([tiles[:2], [masked, tiles[2]], [masked]]), loss([[(scores, mask)]]))
    )


def _gives_weights(job: Job) -> bool:
    if job.sampler.weigher is None:
        return True
    posts = jax.tree.map(jnp.asarray, job.index.described)
    weights = np.asarray(job.sampler.weigher.weights(posts, jax.tree.map(lambda x: x[:7], posts)))
    is_whole = weights.shape == job.index.negatives.shape and np.isfinite(weights).all()
    return bool(is_whole and weights.min() >= 0)


CHECKS: dict[str, dict[str, Callable[[Job], bool]]] = {
    "model.encoder": {
        "vectors: one for each post, with values from -1 to 1 if it is quantised": _gives_vectors,
        "batch: a post's vector does not depend on the other posts": _is_independent,
        "empty posts: finite values and gradients with no photo and no words": _takes_empty_posts,
    },
    "train.objective": {"folding: the same in tiles, on devices and beside masked scores": _folds},
    "train.sampler": {"weights: one finite number of 0 or more for each post": _gives_weights},
}
