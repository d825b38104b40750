"""An encoder and a metric together, as functions of their variables over many owners."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Num, UInt32

from fashion_its.models.base import (
    Batch,
    Encoder,
    History,
    Metric,
    Parts,
    Profile,
    Statistics,
    joined,
)

# {"params": {"encoder": ..., "metric": ...}, "stats": {"encoder": ..., "metric": ...}}
Variables = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Method:
    encoder: Encoder
    metric: Metric

    def for_training(self) -> "Method":
        metric = self.metric.clone(training=True, dtype=self.encoder.dtype)
        return Method(self.encoder.clone(training=True), metric)

    def for_scan(self, fused: bool) -> "Method":
        """Scores quickly, in the encoder's type, and with no gradient if it is `fused`."""
        return Method(self.encoder, self.metric.clone(dtype=self.encoder.dtype, fused=fused))

    def init(self, key: Array, batch: Batch, stats: Statistics, ordered: bool = False) -> Variables:
        encoder_key, metric_key = jax.random.split(key)
        posts, encoder = self.encoder.apply(
            {"stats": stats}, batch, rngs={"params": encoder_key}, mutable=["params"]
        )
        posts = joined(posts)
        ages = [jnp.zeros(len(posts)) if ordered else None] * 2
        history = History(posts, batch.real, jnp.zeros((), jnp.int32), None, *ages)
        metric = self.metric.init(
            metric_key, method=lambda metric: metric.score(metric.profile(history), posts)
        )
        return {
            "params": {"encoder": encoder.get("params", {}), "metric": metric.get("params", {})},
            "stats": {"encoder": stats, "metric": {"centre": jnp.zeros(posts.shape[1])}},
        }

    def encode(self, variables: Variables, batch: Batch) -> Float[Array, "posts width"]:
        return joined(self.encode_parts(variables, batch))

    def encode_parts(
        self, variables: Variables, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Parts:
        rngs = _streams(None if rng is None else rng.sum())
        posts = self.encoder.apply(_part(variables, "encoder"), batch, rng, rngs=rngs)
        return tuple(jax.tree.leaves(posts))

    def profiles(self, variables: Variables, histories: History) -> Profile:
        return self.each("profile", variables, histories, rng=histories.rng)

    def scores(
        self,
        variables: Variables,
        profiles: Profile,
        queries: Num[Array, "queries width"],
        name: str = "score",
        rng: UInt32[Array, " owners"] | None = None,
    ) -> Float[Array, "owners queries"]:
        """Every profile against the same queries: vmap makes this one matrix product."""
        apply = functools.partial(self._apply, name, variables)
        return jax.vmap(apply, (0, 0, None))(rng, profiles, queries)

    def each(
        self,
        name: str,
        variables: Variables,
        *arguments: Any,
        rng: UInt32[Array, " owners"] | None = None,
    ) -> Any:
        """Calls one of the metric's functions for each owner, with that owner's arguments."""
        return jax.vmap(functools.partial(self._apply, name, variables))(rng, *arguments)

    def _apply(self, name: str, variables: Variables, rng: Array | None, *arguments: Any) -> Any:
        own = _part(variables, "metric")
        return self.metric.apply(own, *arguments, method=name, rngs=_streams(rng))


def _streams(rng: UInt32[Array, ""] | None) -> dict[str, Array]:
    return {} if rng is None else {"dropout": jax.random.key(rng)}


def with_centre(variables: Variables, centre: Float[Array, " width"]) -> Variables:
    return variables | {"stats": variables["stats"] | {"metric": {"centre": centre}}}


def _part(variables: Variables, name: str) -> dict[str, Any]:
    return {kind: tree.get(name, {}) for kind, tree in variables.items()}


def of_metric(variables: Variables) -> Variables:
    """All that profiling and scoring read."""
    return {kind: {"metric": tree} for kind, tree in _part(variables, "metric").items()}
