"""The checks of a metric, on one random set."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fashion_its.features.arrays import Ragged
from fashion_its.models import Encoder, History, Metric
from fashion_its.models.method import Method, Variables
from fashion_its.ranking.scorer import Scorer, Sets, Tiling
from fashion_its.runtime.columns import packed

_SET_SIZE, _QUERIES = 5, 150


@dataclasses.dataclass
class Trial:
    metric: Metric
    width: int
    mesh: Mesh

    def __post_init__(self) -> None:
        self._method, self._rng = Method(Encoder(), self.metric), np.random.default_rng(0)
        self._queries, self._set = self._posts(_QUERIES), self._history(self._posts(_SET_SIZE))

    @property
    def checks(self) -> dict[str, Callable[[], Any]]:
        order = "order: posts may come in any order, each with its age"
        gradients = "gradients: finite in training for one post, equal posts and a query in the set"
        return {
            "scores: one finite number a query": lambda: self._same(self._expected),
            "padding: posts outside history.mask change nothing": lambda: self._same(
                self._scores(self._padded, self._queries)
            ),
            order: self._order,
            gradients: self._gradients,
            "tiling: a score does not depend on the other queries": self._tiling,
            "exact_score: agrees with score": lambda: self._same(
                self._scores(self._set, self._queries, "exact_score")
            ),
            "bound: never below the score": self._bound,
            "serving: explain and query_vector give None, or their shapes": self._serving,
            f"sharding: the same in a batch, in tiles, on {self.mesh.size} devices": self._sharding,
        }

    def _posts(self, count: int, scale: float = 1) -> np.ndarray:
        """Their columns take few values, so that some are equal, and some are missing."""
        vectors = scale * self._rng.standard_normal((count, self.width), np.float32)
        columns = {}
        for name, kind in self.metric.reads_columns.items():
            codes = self._rng.integers(4, size=count, dtype=np.int32)
            columns[name] = (
                codes if kind is str else np.where(codes, codes, np.nan).astype("float32")
            )
        return np.hstack([vectors, packed(columns) / np.float32(128)]) if columns else vectors

    @staticmethod
    def _history(posts: Any, real: int = _SET_SIZE) -> History:
        """A batch of one owner, whose posts are oldest first and three days apart."""
        age = np.abs(real - 1 - np.arange(len(posts), dtype=np.float32))[None]
        mask: Any = np.arange(len(posts))[None] < real
        return History(posts[None], mask, jnp.zeros(1, jnp.int32), None, age, 3 * age)

    @functools.cached_property
    def _padded(self) -> History:
        return self._history(np.vstack([self._set.posts[0], self._posts(3, scale=30)]))

    @functools.cached_property
    def _variables(self) -> Variables:
        """Weights that start at zero would hide what they multiply."""
        one = jax.tree.map(lambda x: jnp.asarray(x[0]), self._set)
        params = jax.tree.map(
            lambda p: p + 0.05 * self._rng.standard_normal(p.shape, np.float32),
            jax.jit(self._method.init_metric)(jax.random.key(0), one),
        )
        return {"params": {"metric": params}}

    def _scores(self, history: History, queries: Any, name: str = "score") -> np.ndarray:
        return np.asarray(_scores(self._method, name, self._variables, history, queries))[0]

    @functools.cached_property
    def _expected(self) -> np.ndarray:
        return self._scores(self._set, self._queries)

    def _same(self, scores: np.ndarray) -> bool:
        tolerance = 1e-4 * np.abs(self._expected).max()
        is_whole = scores.shape == (_QUERIES,) and np.isfinite(scores).all()
        return bool(is_whole and np.allclose(scores, self._expected, 0, tolerance))

    def _order(self) -> bool:
        backwards = jax.tree.map(lambda x: x[:, ::-1] if x.ndim > 1 else x, self._set)
        if not self._same(self._scores(backwards, self._queries)):
            raise ValueError("set order_matters = True, and they come oldest first")
        return True

    def _gradients(self) -> bool:
        training, posts = self._method.for_training(), self._set.posts[0]

        def total(variables: Variables, posts: Any, queries: Any, history: History) -> Any:
            history = history._replace(posts=posts, rng=jnp.zeros(1, jnp.uint32))
            return _scores(training, "score", variables, history, queries).sum()

        slopes, among = jax.jit(jax.grad(total, (0, 1, 2))), np.vstack([posts, self._queries])
        cases = (self._set, self._history(posts, real=1), self._history(posts[[0] * _SET_SIZE]))
        found = [slopes(self._variables, case.posts, among, case) for case in cases]
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))

    def _tiling(self) -> bool:
        tiles = np.split(self._queries, [7])
        return self._same(np.hstack([self._scores(self._set, tile) for tile in tiles]))

    def _bound(self) -> bool:
        method, variables = self._method, self._variables
        envelope = method.each("envelope", variables, method.profiles(variables, self._padded))
        if envelope is None:
            return True
        return bool(
            (method.scores(variables, envelope, self._queries, "bound") >= self._expected).all()
        )

    def _serving(self) -> bool:
        method, variables = self._method, self._variables

        def extras() -> Any:
            profiles = method.profiles(variables, self._set)
            shares = method.each("explain", variables, profiles, self._queries[None])
            return shares, method.each("query_vector", variables, profiles)

        shapes = zip(
            jax.eval_shape(extras), [(1, _SET_SIZE, _QUERIES), (1, self.width)], strict=True
        )
        return all(found is None or found.shape == wanted for found, wanted in shapes)

    def _sharding(self) -> bool:
        scorer = Scorer(self._method, self._variables, self.mesh, Tiling(16, 64, 16))
        members = Ragged.from_lengths(np.array([_SET_SIZE, 2]), np.array([*range(_SET_SIZE), 0, 1]))
        ages = np.dstack([self._set.age, self._set.days])[0, members.ids]
        sets = Sets(self._set.posts[0], members, np.zeros(2, int), ages)
        ((_, scores),) = scorer.scores(sets, self._queries)
        return self._same(scores[0])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scores(method: Method, name: str, variables: Variables, history: History, queries: Any) -> Any:
    profiles = method.profiles(variables, history)
    return method.scores(variables, profiles, queries, name, history.rng)
