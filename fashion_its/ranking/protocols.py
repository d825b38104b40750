"""The two protocols: which sets rank which pool, and what is measured on the result."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features.arrays import PostFeatures, Ragged, Rows, is_empty
from fashion_its.ranking import measures
from fashion_its.ranking.scorer import Scorer, Sets, require_finite
from fashion_its.store.splits import repeats
from fashion_its.store.timeline import Ages, ages, as_trained

Cutoffs = tuple[int, ...]
RECALL_CUTOFFS, BRAND_CUTOFFS = (1, 10, 25), (10, 50)
_DRAW_SEED = 0

ScoreBlocks = Iterable[tuple[Rows, Float[np.ndarray, "sets pool"]]]


@dataclasses.dataclass(frozen=True)
class Trials:
    """Sets of posts that each rank one pool. Posts are rows of the features."""

    sets: Ragged
    owners: pl.Series  # of each set
    pool: pl.DataFrame  # rows of a timeline
    measure: Callable[["Trials", ScoreBlocks], pl.DataFrame]  # gives a row for each owner
    facts: dict[str, Any]
    ages: Ages  # of the sets' members
    asked: tuple[str, ...] = ()  # measures beyond the protocol's own

    def take(self, which: Rows) -> "Trials":
        members = Ragged(self.sets.offsets, np.arange(len(self.ages))).take(which).ids
        sets, owners = self.sets.take(which), self.owners.gather(which)
        return dataclasses.replace(self, sets=sets, owners=owners, ages=self.ages[members])

    def run(self, scores: ScoreBlocks) -> pl.DataFrame:
        return self.measure(self, scores)


def item_to_set_trials(
    posts: pl.DataFrame,
    judged: pl.Expr,
    set_size: int,
    draws: int,
    targets: int = 1,
    cutoffs: Cutoffs = RECALL_CUTOFFS,
) -> Trials:
    """Draws of a judged owner's older posts must find its latest among every owner's latest.

    With more `targets`, its next latest posts are sought too, which steadies validation.
    """
    sought = pl.when(judged).then(((pl.col("posts") - 1) // 3).clip(1, targets)).otherwise(1)
    posts = posts.with_columns(in_pool=pl.col("age") < sought, judged=judged)
    pool = posts.filter("in_pool")
    older = posts.filter("judged", ~pl.col("in_pool"))
    histories = (
        older.with_row_index().group_by("owner", maintain_order=True).agg("index", "content")
    )
    rng = np.random.default_rng(_DRAW_SEED)
    drawn = []
    for rows in histories["index"].to_list():
        # A history no longer than the set gives the same draw each time.
        order = rng.random((draws if len(rows) > set_size else 1, len(rows))).argsort(axis=1)
        drawn.append(np.array(rows)[order[:, :set_size]])
    sizes = [len(rows) for sets in drawn for rows in sets]
    members = np.concatenate([[], *(s.ravel() for s in drawn)]).astype(int)
    sets = Ragged.from_lengths(np.array(sizes), older["at"].to_numpy()[members])
    owners = histories["owner"].gather(np.repeat(np.arange(len(drawn)), [len(s) for s in drawn]))
    found = pool.join(histories, on="owner", suffix="_older")
    real_sizes = [s.shape[1] for s in drawn] or [0]
    facts = {
        "owners": len(histories),
        "owners_without_history": posts.filter("judged")["owner"].n_unique() - len(histories),
        "pool": len(pool),
        "draws": draws,
        "set_size": {"min": min(real_sizes), "mean": np.mean(real_sizes), "max": max(real_sizes)},
        "empty_targets": found.select(is_empty().sum()).item(),
        "repeated_targets": found.select(
            (pl.col("content_older").list.contains(pl.col("content")) & ~is_empty()).sum()
        ).item(),
    }
    measure = functools.partial(_recalls, cutoffs=cutoffs)
    return Trials(sets, owners, pool, measure, facts, ages(older)[members])


def _recalls(trials: Trials, blocks: ScoreBlocks, cutoffs: Cutoffs) -> pl.DataFrame:
    listed, found = trials.pool.select("owner", at=pl.int_range(pl.len())), []
    for which, scores in blocks:
        require_finite(scores)
        rows, columns = rows_by_owner(trials.owners.gather(which), listed).pairs()
        target, scores = scores[rows, columns], scores.copy()
        scores[rows, columns] = -np.inf  # An owner's targets are no rivals of each other.
        above, tied = measures.standing(scores, rows, target)
        found.append((which[rows], above, tied + 1))
    sets, above, tied = map(np.concatenate, zip(*found, strict=True))
    names, each = (
        dict.fromkeys([*(f"recall@{k}" for k in cutoffs), *trials.asked]),
        np.arange(len(sets)),
    )
    table = {name: measures.of_targets(name, each, above, tied) for name in names}
    return _by_owner(pl.DataFrame({"owner": trials.owners.gather(sets)} | table))


def rows_by_owner(owners: pl.Series, pairs: pl.DataFrame) -> Ragged:
    """For each of `owners`, the `at` of its rows in `pairs`, in their order."""
    pairs = pairs.filter(pl.col("owner").is_in(owners.implode()))
    lists = pairs.group_by("owner").agg("at")
    lists = owners.to_frame("owner").join(lists, "owner", "left", maintain_order="left")
    return Ragged.from_lists(lists["at"])


def _by_owner(table: pl.DataFrame) -> pl.DataFrame:
    """Means over each owner's rows, summed in one order so that they repeat to the last bit."""
    names, groups = np.unique(table["owner"].to_numpy().astype(str), return_inverse=True)
    values = table.drop("owner")
    means = {c.name: np.bincount(groups, c.to_numpy()) / np.bincount(groups) for c in values}
    return pl.DataFrame({"owner": names} | means)


def brand_trials(
    posts: pl.DataFrame,
    held_out: pl.Expr,
    history: pl.Expr,
    authors: bool,
    served: pl.Expr | bool = True,
    cutoffs: Cutoffs = BRAND_CUTOFFS,
) -> Trials:
    """Each brand that is served ranks, given its history, the held-out posts of all brands."""
    posts = posts.with_columns(in_pool=held_out)
    posts = posts.with_columns(in_history=history & ~repeats(pl.col("in_pool")))
    judged = posts.filter(
        pl.col("in_pool").any().over("owner") & pl.col("in_history").any().over("owner")
    )
    pool, older = judged.filter("in_pool"), judged.filter("in_history", served)
    groups = older["owner"].rle().struct.unnest()
    sets = Ragged.from_lengths(groups["len"].to_numpy(), older["at"].to_numpy())
    facts = {
        "owners": len(groups),
        "brands_not_evaluated": posts["owner"].n_unique() - len(groups),
        "pool": len(pool),
        "conventions": "authors" if authors else "standard",
    }
    measure = functools.partial(_brand_measures, authors=authors, cutoffs=cutoffs)
    return Trials(sets, groups["value"], pool, measure, facts, ages(older))


def _brand_measures(
    trials: Trials, blocks: ScoreBlocks, authors: bool, cutoffs: Cutoffs
) -> pl.DataFrame:
    owners, pool_owners = _codes(trials.owners, trials.pool["owner"])
    verticals = trials.pool["vertical"].rank("dense").fill_null(0).to_numpy()
    tie = 0.0 if authors else 0.5
    more = [name for name in trials.asked if not name.startswith("ndcg")]
    deeper = (int(name.partition("@")[2]) for name in trials.asked if name not in more)
    cutoffs = tuple(dict.fromkeys([*cutoffs, *deeper]))
    rows = []
    for which, block in blocks:
        require_finite(block)
        for number, scores in zip(which, block, strict=True):
            own = pool_owners == owners[number]
            rivals = ~own & (verticals == verticals[own][0]) & (verticals > 0)
            standing = np.zeros(own.sum(), int), *measures.standing_of(scores, scores[own])
            rows.append(
                (
                    trials.owners[int(number)],
                    measures.auc(scores[own], scores[~own], tie),
                    measures.auc(scores[own], scores[rivals], tie) if rivals.any() else None,
                    *(measures.ndcg(scores, own, k, authors) for k in cutoffs),
                    measures.first_relevant_rank(scores, own) - authors,
                    *(measures.of_targets(name, *standing)[0] for name in more),
                )
            )
    names = ("auc", "cauc", *(f"ndcg@{k}" for k in cutoffs), "medr", *more)
    schema = {"owner": pl.String} | dict.fromkeys(names, pl.Float64)
    return pl.DataFrame(rows, schema, orient="row").sort("owner")


def _codes(owners: pl.Series, pool_owners: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    names = pl.Enum(pool_owners.unique().sort())
    return owners.cast(names).to_physical().to_numpy(), pool_owners.cast(
        names
    ).to_physical().to_numpy()


def summarise(by_owner: pl.DataFrame) -> dict[str, float]:
    """Each measure over the owners that have it. One that none has is absent."""
    columns = {c.name: c.drop_nulls().to_numpy() for c in by_owner.drop("owner")}
    return {
        name: float(np.median(values) if name == "medr" else values.mean())
        for name, values in columns.items()
        if len(values)
    }


def headline(result: dict[str, float]) -> float:
    """The one figure by which checkpoints are chosen."""
    if "mrr" in result:  # With few hits near the top, the deepest cut-off is the steadiest.
        return [value for name, value in result.items() if "ndcg" in name][-1]
    recalls = [value for name, value in result.items() if "recall" in name]
    return float(np.mean(recalls)) if recalls else result["ndcg@10"]


class ModelScores:
    """Scores a protocol's trials with any weights, encoding only the posts that they use."""

    def __init__(
        self,
        trials: Trials,
        inputs: PostFeatures,
        known: Sequence[str],
        uses_history: bool,
        order: str,
    ) -> None:
        members = trials.sets.ids if uses_history else trials.sets.ids[:0]
        pool = trials.pool["at"].to_numpy()
        rows, places = np.unique(np.concatenate([pool, members]), return_inverse=True)
        self._inputs, self._pool = inputs.take(rows), places[: len(pool)]
        self._members = Ragged(trials.sets.offsets * uses_history, places[len(pool) :])
        self._owners = owner_numbers(trials.owners, known)
        self._ages = as_trained(trials.ages, order)

    def keep_in_memory(self) -> None:
        """Computes derived columns once, for repeated scoring."""
        self._inputs = self._inputs.materialised()

    def __call__(self, scorer: Scorer) -> ScoreBlocks:
        encoded = scorer.encode(self._inputs)
        sets = Sets(encoded, self._members, self._owners, self._ages)
        return scorer.scores(sets, encoded[self._pool])


def owner_numbers(owners: pl.Series, known: Sequence[str]) -> Rows:
    """Each owner's number among the training owners, or -1."""
    numbers = {name: number for number, name in enumerate(known)}
    return np.array([numbers.get(name, -1) for name in owners], np.int32)
