"""An encoder and a metric together, as functions of their variables over many owners."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from fashion_its.models.base import Encoder, History, Metric, Profile, Statistics
from fashion_its.store.shards import Batch

# {"params": {"encoder": ..., "metric": ...}, "stats": {"encoder": ..., "metric": ...}}
Variables = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Method:
    encoder: Encoder
    metric: Metric

    def for_training(self) -> "Method":
        """Training multiplies in the encoder's type; ranking always does so in float32."""
        return Method(self.encoder, self.metric.clone(training=True, dtype=self.encoder.dtype))

    def init(self, key: Array, batch: Batch, stats: Statistics) -> Variables:
        encoder_key, metric_key = jax.random.split(key)
        posts, encoder = self.encoder.apply(
            {"stats": stats}, batch, rngs={"params": encoder_key}, mutable=["params"]
        )
        history = History(posts, batch.real, jnp.zeros((), jnp.int32))
        metric = self.metric.init(
            metric_key, method=lambda metric: metric.score(metric.profile(history), posts)
        )
        return {
            "params": {"encoder": encoder.get("params", {}), "metric": metric.get("params", {})},
            "stats": {"encoder": stats, "metric": {"centre": jnp.zeros(posts.shape[1])}},
        }

    def encode(
        self, variables: Variables, batch: Batch, noise: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        return self.encoder.apply(_part(variables, "encoder"), batch, noise)  # type: ignore[return-value]

    def profiles(self, variables: Variables, histories: History) -> Profile:
        return self.each("profile", variables, histories)

    def scores(
        self,
        variables: Variables,
        profiles: Profile,
        queries: Float[Array, "queries width"],
        name: str = "score",
    ) -> Float[Array, "owners queries"]:
        """Every profile against the same queries: vmap makes this one matrix product."""
        return jax.vmap(self._applied(name, variables), (0, None))(profiles, queries)

    def each(self, name: str, variables: Variables, *arguments: Any) -> Any:
        """Calls one of the metric's functions for each owner, with that owner's arguments."""
        return jax.vmap(self._applied(name, variables))(*arguments)

    def _applied(self, name: str, variables: Variables) -> Any:
        return functools.partial(self.metric.apply, _part(variables, "metric"), method=name)


def with_centre(variables: Variables, centre: Float[Array, " width"]) -> Variables:
    return variables | {"stats": variables["stats"] | {"metric": {"centre": centre}}}


def _part(variables: Variables, name: str) -> dict[str, Any]:
    return {kind: tree.get(name, {}) for kind, tree in variables.items()}
