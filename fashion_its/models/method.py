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
from fashion_its.runtime import columns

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

    @property
    def column_digits(self) -> int:
        """How many values follow an encoded post's vector, and stand for its columns."""
        return columns.DIGITS * len(self.metric.reads_columns)

    def vectors(self, posts: Any) -> Any:
        """Encoded posts without their columns, on the host or on a device."""
        return posts[..., : -self.column_digits] if self.column_digits else posts

    def init(self, key: Array, batch: Batch, stats: Statistics) -> Variables:
        encoder_key, metric_key = jax.random.split(key)
        batch, digits = _without_columns(batch)
        posts, encoder = self.encoder.apply(
            {"stats": stats}, batch, rngs={"params": encoder_key}, mutable=["params"]
        )
        history = History(joined((posts, digits)), batch.real, jnp.zeros((), jnp.int32))
        metric = self.init_metric(metric_key, history)
        centre = jnp.zeros(joined(posts).shape[1])
        return {
            "params": {"encoder": encoder.get("params", {}), "metric": metric},
            "stats": {"encoder": stats, "metric": {"centre": centre}},
        }

    def init_metric(self, key: Array, history: History) -> dict[str, Any]:
        queries, held = self._queries(history.posts)
        _, variables = self.metric.apply(
            held,
            method=lambda metric: metric.score(metric.profile(self._history(history)), queries),
            rngs={"params": key},
            mutable=["params"],
        )
        return variables.get("params", {})

    def encode(self, variables: Variables, batch: Batch) -> Float[Array, "posts width"]:
        return joined(self.encode_parts(variables, batch))

    def encode_parts(
        self, variables: Variables, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Parts:
        rngs = _streams(None if rng is None else rng.sum())
        batch, digits = _without_columns(batch)
        posts = self.encoder.apply(_part(variables, "encoder"), batch, rng, rngs=rngs)
        return tuple(jax.tree.leaves((posts, digits)))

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
        if name in ("profile", "penalty"):
            arguments = (self._history(*arguments),)
        elif len(arguments) == 2:
            queries, held = self._queries(arguments[1])
            arguments, own = (arguments[0], queries), own | held
        return self.metric.apply(own, *arguments, method=name, rngs=_streams(rng))

    def _history(self, history: History) -> History:
        """As the metric has asked for it."""
        if history.age is None:
            unknown = jnp.zeros(len(history.mask))
            history = history._replace(age=unknown, days=unknown)
        if self.metric.order_matters:
            each: Any = {n: getattr(history, n) for n in ("posts", "mask", "age", "days")}
            order = jnp.argsort(jnp.where(history.mask, -each["age"], jnp.inf))
            history = history._replace(**{name: x[order] for name, x in each.items()})
        if self.column_digits and self.metric.uses_history:
            posts, held = self._queries(history.posts)
            history = history._replace(posts=posts, columns=held["queries"]["columns"])
        return history

    def _queries(self, posts: Num[Array, "posts width"]) -> tuple[Array, Variables]:
        """Their vectors, and the variables from which `Metric.query_columns` reads the rest."""
        if not self.column_digits:
            return posts, {}
        found = columns.unpacked(posts[:, -self.column_digits :], self.metric.reads_columns)
        return self.vectors(posts), {"queries": {"columns": found}}


def _without_columns(batch: Batch) -> tuple[Batch, Array | None]:
    dense = dict(batch.dense)
    digits = dense.pop(columns.DENSE_NAME, None)
    return batch._replace(dense=dense), digits


def _streams(rng: UInt32[Array, ""] | None) -> dict[str, Array]:
    return {} if rng is None else {"dropout": jax.random.key(rng)}


def with_centre(variables: Variables, centre: Float[Array, " width"]) -> Variables:
    return variables | {"stats": variables["stats"] | {"metric": {"centre": centre}}}


def _part(variables: Variables, name: str) -> dict[str, Any]:
    return {kind: tree.get(name, {}) for kind, tree in variables.items()}


def of_metric(variables: Variables) -> Variables:
    """All that profiling and scoring read."""
    return {kind: {"metric": tree} for kind, tree in _part(variables, "metric").items()}
