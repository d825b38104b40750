"""The protocol for shared items: each owner's history ranks every item that it lacks."""

import functools

import numpy as np
import polars as pl

from fashion_its.features.arrays import Ragged
from fashion_its.ranking import measures
from fashion_its.ranking.protocols import Cutoffs, ScoreBlocks, Trials, rows_by_owner
from fashion_its.ranking.scorer import require_finite
from fashion_its.store.timeline import ages

TARGET_CUTOFFS = (10, 20)
COVERAGE = "coverage"  # It takes longer than all the other measures together.


def target_trials(
    history: pl.DataFrame,
    targets: pl.DataFrame,
    pool: pl.DataFrame,
    cutoffs: Cutoffs,
    owned: pl.DataFrame | None = None,
) -> Trials:
    """Each frame names rows of the features as `at`. The `pool` holds all targets.

    `history` is part of a timeline. What is `owned` is not ranked, and by default that is it.
    """
    owned = (history if owned is None else owned).select("owner", "at")
    fresh = targets.select("owner", "at").join(owned, ("owner", "at"), "anti")
    history = history.join(fresh, "owner", "semi", maintain_order="left")
    groups = history["owner"].rle().struct.unnest()
    owners, sets = (
        groups["value"],
        Ragged.from_lengths(groups["len"].to_numpy(), history["at"].to_numpy()),
    )
    columns = pool.select("at").with_row_index("column")
    sought, banned = (
        rows_by_owner(owners, pairs.join(columns, "at").sort("at").select("owner", at="column"))
        for pairs in (fresh, owned)
    )
    facts = {
        "owners": len(owners),
        "targets": len(sought.ids),
        "pool": len(pool),
        "targets_in_history": len(targets) - len(fresh),
        "owners_without_history": fresh["owner"].n_unique() - len(owners),
    }
    measure = functools.partial(_measures, sought, banned, cutoffs)
    return Trials(sets, owners, pool, measure, facts, ages(history), (COVERAGE,))


def _measures(
    targets: Ragged, owned: Ragged, cutoffs: Cutoffs, trials: Trials, blocks: ScoreBlocks
) -> pl.DataFrame:
    """A row for each owner. `coverage`, which is of all their lists together, is in every row."""
    size, found = len(trials.pool), []
    listed, top = np.zeros(size, bool), min(max(cutoffs), size)
    for which, scores in blocks:
        require_finite(scores)
        scores = scores.copy()
        scores[owned.take(which).pairs()] = -np.inf
        rows, columns = targets.take(which).pairs()
        found.append((which[rows], *measures.standing(scores, rows, scores[rows, columns])))
        if COVERAGE in trials.asked:
            listed[_best(scores, top)] = True
    sets, above, tied = map(np.concatenate, zip(*found, strict=True))
    names = [*(f"{kind}@{k}" for kind in ("recall", "ndcg") for k in cutoffs), "mrr", *trials.asked]
    table = {
        name: listed.mean() if name == COVERAGE else measures.of_targets(name, sets, above, tied)
        for name in dict.fromkeys(names)
    }
    return trials.owners.to_frame("owner").with_columns(**table).sort("owner")


def _best(scores: np.ndarray, top: int) -> np.ndarray:
    """The columns in some row's `top`. Ties go to the first column, as they do in `recommend`."""
    least = np.partition(scores, -top, axis=1)[:, -top]
    best = []
    for row, bar in zip(scores, np.maximum(least, np.finfo(scores.dtype).min), strict=True):
        reaching = np.flatnonzero(row >= bar)
        best.append(reaching[np.argsort(-row[reaching], kind="stable")[:top]])
    return np.concatenate(best)
