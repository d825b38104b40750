import numpy as np
import polars as pl

from fashion_its.features.arrays import Ragged
from fashion_its.ranking import baselines
from fashion_its.ranking.protocols import Trials


def test_only_a_huge_job_cuts_histories_to_their_latest_posts(monkeypatch):
    sets = Ragged.from_lengths(np.array([150, 2]), np.arange(152))
    trials = Trials(
        sets, pl.Series(["a", "b"]), pl.DataFrame({"at": range(5)}), None, {}, np.zeros((152, 2))
    )
    assert baselines._affordable(trials) is trials
    monkeypatch.setattr(baselines, "_MOST_PAIRS", 10)
    offsets, ids = baselines._affordable(trials).sets
    assert (offsets.tolist(), ids.tolist()) == ([0, 100, 102], list(range(50, 152)))
