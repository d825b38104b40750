"""Intervals over owners and seeds, and the verdict that rests on them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from fashion_its.studies.sweep.comparison import Comparison, Row
from fashion_its.studies.sweep.intervals import Estimate, estimate
from fashion_its.studies.sweep.results import Result


def recalls(rng, owners, seeds, luck, gain=0.0):
    """Hits of two variants. Owners differ, each suits one variant, and a seed's luck is shared."""
    ease = rng.normal(0.5, 0.15, (owners, 1))
    chances = [
        ease + rng.normal(0, 0.05, (owners, 1)) + rng.normal(0, luck, seeds) + lead
        for lead in (gain, 0)
    ]
    return [1.0 * (rng.random((owners, seeds)) < chance) for chance in chances]


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("luck", [0, 0.02, 0.05, 0.1])
def test_equal_variants_are_called_different_one_time_in_twenty(seeds, luck):
    rng = np.random.default_rng(0)
    signs = [estimate("recall@25", *recalls(rng, 200, seeds, luck)).sign for _ in range(2000)]
    assert 0.025 < np.abs(signs).mean() < (0.075 if seeds > 2 else 0.09)


def test_without_the_seeds_it_would_be_far_more_often():
    rng = np.random.default_rng(0)
    pairs = (recalls(rng, 200, 3, 0.05) for _ in range(300))
    assert np.mean([stats.ttest_rel(a.mean(1), b.mean(1)).pvalue < 0.05 for a, b in pairs]) > 0.2


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    pairs = (recalls(rng, 200, 3, 0.01, gain=0.15) for _ in range(200))
    assert np.mean([estimate("recall@25", *pair).sign for pair in pairs]) > 0.85


@pytest.mark.parametrize("name", ["recall@25", "medr"])
def test_a_gain_that_one_seed_carries_is_not_marked(name):
    theirs = np.random.default_rng(0).normal(0.4, 0.05, (200, 1)).repeat(2, axis=1)
    assert estimate(name, theirs + [0.032, 0.114], theirs).sign == 0
    assert estimate(name, theirs + [0.072, 0.074], theirs).sign == 1


def test_the_luck_of_a_model_that_both_share_cancels():
    theirs = np.random.default_rng(0).normal(0.4, 0.05, (200, 1)) + [0, 0.1, -0.1]
    assert [estimate("mrr", theirs + 0.02, theirs, same).sign for same in (True, False)] == [1, 0]


def test_with_one_seed_it_is_students_and_shows_nothing():
    ours, theirs = np.random.default_rng(0).random((2, 30, 1)) * [[[1]], [[0.1]]]
    found = estimate("recall@1", ours, theirs)
    expected = stats.ttest_rel(ours[:, 0], theirs[:, 0]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    assert found.low > found.sign == 0


def test_the_verdict_names_the_cheapest_that_is_shown_to_be_level():
    def row(name, gap, flops, seconds, half=0.01):
        results = [Result(costs={"GFLOP": flops, "seconds": seconds})]
        from_best = Estimate(gap, gap - half, gap + half, True)
        values = {"mrr": Estimate(0.5 + gap)}
        return Row(name, pl.DataFrame(), results=results, values=values, from_best=from_best)

    rows = [row("all", 0, 100, 9), row("some", -0.005, 10, 10), row("few", -0.02, 1, 1)]
    rows.append(row("noisy", -0.02, 2, 2, half=0.1))
    _, by_flops, by_seconds = Comparison(rows, ["mrr"], "mrr", rows[0], 0.05).verdict
    assert "“some”: −0.0050 (−0.0150 to +0.0050), for 10% of its FLOPs" in by_flops
    assert by_seconds.endswith("is itself.")
    older = [row("all", 0, 100, 9), row("some", -0.005, 10, 3)]  # whose results have no FLOPs
    for each in older:
        del each.results[0].costs["GFLOP"]
    assert "for 33% of its seconds." in Comparison(older, ["mrr"], "mrr", older[0], 0.05).verdict[1]
