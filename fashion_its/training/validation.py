"""The trials by which a run chooses its weights. No test post is in them, even as a candidate."""

import dataclasses

import numpy as np
import polars as pl
from jax.sharding import Mesh

from fashion_its.configs import Config
from fashion_its.features.arrays import thinned
from fashion_its.models.method import Method, Variables
from fashion_its.ranking import protocols
from fashion_its.ranking.scorer import Scorer
from fashion_its.ranking.targets import target_trials
from fashion_its.store import splits
from fashion_its.store.timeline import renumber

_DRAWS, _TARGETS = 4, 3
_CUTOFFS, _MOST_ITEMS = (10, 20, 100), 30_000  # A larger catalogue is sampled.


@dataclasses.dataclass(frozen=True)
class Validation:
    method: Method
    trials: protocols.Trials
    scores: protocols.ModelScores
    tables: str

    def __call__(self, variables: Variables, mesh: Mesh) -> dict[str, float]:
        scorer = Scorer(self.method, variables, mesh, tables=self.tables)
        return protocols.summarise(self.trials.run(self.scores(scorer)))


def held_out_trials(posts: pl.DataFrame, config: Config, items: int | None) -> protocols.Trials:
    """Of a timeline's validation posts. `items` is their number, where owners share them."""
    posts, watched = posts.filter(pl.col("part") != "test"), pl.col("part") == "validation"
    if items is None and config.protocol == splits.BRANDS:
        return protocols.brand_trials(posts, watched, pl.col("trained"), authors=False)
    return _trials(posts, watched, config, items)


def calibration_trials(
    posts: pl.DataFrame, config: Config, items: int | None, ordered: bool
) -> protocols.Trials:
    """For a run that holds nothing out: the encoder has not seen these owners either."""
    posts, number = renumber(posts), pl.col("owner").rle_id()
    if items is None:
        return _trials(posts, number < splits.MOST_VALIDATION_OWNERS, config, items)
    is_watched = number < splits.MOST_HELD_OUT_ITEMS["validation"]
    return _trials(posts, is_watched & splits.one_of_each(posts, ordered), config, items)


def _trials(
    posts: pl.DataFrame, watched: pl.Expr, config: Config, items: int | None
) -> protocols.Trials:
    if items is None:
        return protocols.item_to_set_trials(posts, watched, config.eval.set_size, _DRAWS, _TARGETS)
    targets = posts.filter(watched)
    pool = np.union1d(thinned(np.arange(items), _MOST_ITEMS), targets["at"].to_numpy())
    trials = target_trials(posts.filter(~watched), targets, pl.DataFrame({"at": pool}), _CUTOFFS)
    return dataclasses.replace(trials, asked=())
