"""Ranking measures. A tie counts as its expectation over the orders that could break it."""

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

Scores = Float[np.ndarray, " posts"]
Relevant = Bool[np.ndarray, " posts"]
Targets = Int[np.ndarray, " targets"]
MEASURES = r"(recall|precision|ndcg)@[1-9][0-9]{0,8}|mrr"  # that every protocol can give


def recall(
    above: Int[np.ndarray, " trials"], tied: Int[np.ndarray, " trials"], k: int
) -> Float[np.ndarray, " trials"]:
    """The chance of a place in the top k, for a target that is one of `tied` equal posts."""
    return np.clip((k - above) / tied, 0, 1)


def standing(
    scores: Float[np.ndarray, "sets pool"],
    sets: Int[np.ndarray, " targets"],
    of: Float[np.ndarray, " targets"],
) -> tuple[Int[np.ndarray, " targets"], Int[np.ndarray, " targets"]]:
    """How many of its set's scores are above each target's, and how many equal to it."""
    above, at_least = np.zeros((2, len(sets)), np.int64)
    for number, (row, value) in enumerate(zip(sets.tolist(), of, strict=True)):
        above[number] = np.count_nonzero(scores[row] > value)
        at_least[number] = np.count_nonzero(scores[row] >= value)
    return above, at_least - above


def discount(
    above: Int[np.ndarray, " targets"], tied: Int[np.ndarray, " targets"], k: int
) -> Float[np.ndarray, " targets"]:
    """A target's share of the DCG at k."""
    totals = np.cumsum([0, *(1 / np.log2(np.arange(min(k, (above + tied).max())) + 2))])
    return (totals[np.minimum(above + tied, k)] - totals[np.minimum(above, k)]) / tied


def reciprocal_rank(above: int, tied: int, targets: int) -> float:
    """Of the first of some `targets` that are among `tied` equal posts."""
    left = tied - np.arange(tied - targets + 1)
    not_yet = np.cumprod(np.append(1, 1 - targets / left[:-1]))
    return float((not_yet * targets / left / (above + tied - left + 1)).sum())


def of_targets(
    name: str, sets: Targets, above: Targets, tied: Targets
) -> Float[np.ndarray, " sets"]:
    """A measure that `MEASURES` matches, from the `standing` of the targets of sets 0, 1, 2..."""
    (kind, _, cutoff), counts = name.partition("@"), np.bincount(sets)
    if kind == "mrr":
        first = pl.DataFrame({"set": sets, "above": above, "tied": tied})
        first = first.filter(pl.col("above") == pl.col("above").min().over("set"))
        first = first.group_by("set", "above", "tied").len().sort("set").drop("set")
        return np.array([reciprocal_rank(*row) for row in first.iter_rows()])
    k = int(cutoff)
    if kind == "ndcg":
        ideal = discount(np.zeros_like(counts), counts, k) * counts
        return np.bincount(sets, discount(above, tied, k)) / ideal
    return np.bincount(sets, recall(above, tied, k)) / (counts if kind == "recall" else k)


def auc(positives: Float[np.ndarray, " positives"], negatives: Scores, tie: float = 0.5) -> float:
    """The chance that a positive outscores a negative."""
    ordered = np.sort(negatives)
    below, up_to = np.searchsorted(ordered, positives), np.searchsorted(ordered, positives, "right")
    return float((below + tie * (up_to - below)).mean() / len(negatives))


def ndcg(scores: Scores, relevant: Relevant, k: int, authors: bool = False) -> float:
    """Discounts are 1/log₂(rank + 1), or the brand authors' 1, 1, 1/log₂3, ..."""
    ranks = np.arange(1, len(scores) + 1)
    discounts = (ranks <= k) / np.log2(np.maximum(ranks, 2) if authors else ranks + 1)
    totals = np.concatenate([[0], np.cumsum(discounts)])
    above, tied = standing_of(scores, scores[relevant])
    return float(((totals[above + tied] - totals[above]) / tied).sum() / totals[relevant.sum()])


def first_relevant_rank(scores: Scores, relevant: Relevant) -> float:
    """The rank, from 1, of the best relevant post."""
    best = scores[relevant].max(keepdims=True)
    above, tied = standing_of(scores, best)
    return float(above[0] + (tied[0] + 1) / ((scores[relevant] == best).sum() + 1))


def standing_of(
    scores: Scores, chosen: Float[np.ndarray, " chosen"]
) -> tuple[np.ndarray, np.ndarray]:
    """How many scores are above, and how many equal to, each chosen one."""
    ordered = np.sort(scores)
    up_to = np.searchsorted(ordered, chosen, "right")
    return len(scores) - up_to, up_to - np.searchsorted(ordered, chosen)


def half_width(values: Float[np.ndarray, " owners"]) -> float | None:
    """Half of the 95% Student interval of the mean; None for a single value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values)))
