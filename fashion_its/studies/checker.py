"""Trying a metric for the faults that would otherwise show as slightly wrong rankings."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.features.arrays import Ragged
from fashion_its.models import Encoder, History, Metric
from fashion_its.models.method import Method
from fashion_its.ranking.scorer import Scorer, Sets, Tiling
from fashion_its.runtime.mesh import simulated_mesh
from fashion_its.workdir import recipe

_WIDTH, _SET_SIZE, _QUERIES, _DEVICES = 32, 5, 150, 4


def check_named_metric(config: Config) -> list[str]:
    return check_metric(recipe.build_method(config, owners=1, width=_WIDTH).metric)


def check_metric(metric: Metric, width: int = _WIDTH) -> list[str]:
    """The names of the checks, if all pass; otherwise an InputError that says what failed."""
    mesh = simulated_mesh(_DEVICES)
    rng = np.random.default_rng(0)
    posts, queries, junk = (
        rng.standard_normal((n, width), np.float32) for n in (_SET_SIZE, _QUERIES, 3)
    )
    real = np.ones(_SET_SIZE, bool)

    def run(metric: Metric, posts: Any, mask: Any, queries: Any, name: str = "score") -> Any:
        return getattr(metric, name)(metric.profile(History(posts, mask, jnp.int32(0))), queries)

    params = metric.init(jax.random.key(0), posts, real, queries, method=run).get("params", {})
    # Weights that start at zero would hide what they multiply.
    params = jax.tree.map(lambda p: p + 0.05 * rng.standard_normal(p.shape, np.float32), params)

    def score(params: Any, posts: Any, mask: Any, queries: Any, name: str = "score") -> Any:
        return metric.apply({"params": params}, posts, mask, queries, name, method=run)

    expected = np.asarray(score(params, posts, real, queries))

    def same(scores: Any) -> bool:
        tolerance = 1e-4 * np.abs(expected).max()
        return np.shape(scores) == (_QUERIES,) and np.allclose(scores, expected, 0, tolerance)

    def padding() -> bool:
        padded = np.vstack([posts, 30 * junk])
        return same(score(params, padded, np.arange(len(padded)) < _SET_SIZE, queries))

    def gradients() -> bool:
        training = Method(Encoder(), metric).for_training()

        def total(params: Any, posts: Any, mask: Any, queries: Any) -> Any:
            variables, rng = {"params": {"metric": params}}, jnp.zeros(1, jnp.uint32)
            history = History(posts[None], mask[None], jnp.zeros(1, jnp.int32), rng)
            profiles = training.profiles(variables, history)
            return training.scores(variables, profiles, queries, rng=rng).sum()

        slopes = jax.jit(jax.grad(total, (0, 1, 3)))
        one, copies = np.arange(_SET_SIZE) < 1, posts[np.zeros(_SET_SIZE, int)]
        among_queries = np.vstack([posts, queries])
        cases = [(posts, real), (posts, one), (copies, real)]
        leaves = jax.tree.leaves([slopes(params, *case, among_queries) for case in cases])
        return all(np.isfinite(leaf).all() for leaf in leaves)

    def bounded() -> bool:
        def bound(metric: Metric) -> Any:
            padded = jnp.vstack([posts, 30 * junk])
            history = History(padded, jnp.arange(len(padded)) < _SET_SIZE, jnp.int32(0))
            envelope = metric.envelope(metric.profile(history))
            return np.inf if envelope is None else metric.bound(envelope, jnp.asarray(queries))

        return bool(np.all(metric.apply({"params": params}, method=bound) >= expected))

    def sharding() -> bool:
        scorer = Scorer(
            Method(Encoder(), metric), {"params": {"metric": params}}, mesh, Tiling(16, 64, 16)
        )
        members = Ragged.from_lengths(np.array([_SET_SIZE, 2]), np.array([*range(_SET_SIZE), 0, 1]))
        ((_, scores),) = scorer.scores(Sets(posts, members, np.zeros(2, int)), queries)
        return same(scores[0])

    checks: dict[str, Callable[[], bool | np.bool_]] = {
        "scores: one finite number a query": lambda: np.isfinite(expected).all() and same(expected),
        "padding: posts outside history.mask change nothing": padding,
        "order: the set's order changes nothing": lambda: same(
            score(params, posts[::-1], real, queries)
        ),
        "gradients: finite in training for one post, equal posts and a query in the set": gradients,
        "tiling: a score does not depend on the other queries": lambda: same(
            np.hstack([score(params, posts, real, tile).ravel() for tile in np.split(queries, [7])])
        ),
        "exact_score: agrees with score": lambda: same(
            score(params, posts, real, queries, "exact_score")
        ),
        "bound: never below the score": bounded,
        f"sharding: the same in a batch, in tiles, on {_DEVICES} devices": sharding,
    }
    failed = []
    for name, check in checks.items():
        try:
            if not check():
                failed.append(name)
        except Exception as error:  # The metric is the user's code, and may raise anything.
            failed.append(f"{name} ({type(error).__name__}: {str(error).splitlines()[0]})")
    if failed:
        raise InputError(f"{type(metric).__name__} fails these checks:\n  " + "\n  ".join(failed))
    return list(checks)
