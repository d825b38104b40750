import dataclasses
import itertools

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from fashion_its.ranking import item_baselines, measures
from fashion_its.ranking.targets import target_trials

ITEMS = 6


def frame(rows):
    pairs = [(owner, at) for owner, listed in rows.items() for at in listed]
    return pl.DataFrame(pairs, ["owner", "at"], orient="row").with_columns(
        time=pl.lit(None, pl.Datetime)
    )


def literal(order, targets, k):
    hits = np.isin(order, targets)
    discounts = 1 / np.log2(np.arange(k) + 2)
    ndcg = (hits[:k] * discounts).sum() / discounts[: len(targets)].sum()
    return hits[:k].sum() / len(targets), ndcg, 1 / (hits.argmax() + 1)


@pytest.mark.parametrize("seed", range(8))
def test_measures_are_the_mean_over_all_orders_that_break_the_ties(seed):
    history, targets = {"a": [0], "b": [1, 2]}, {"a": [1, 4, 5], "b": [2, 3], "c": [0]}
    pool = pl.DataFrame({"at": range(ITEMS)})
    trials = target_trials(frame(history), frame(targets), pool, (2,))
    assert trials.facts["targets_in_history"] == trials.facts["owners_without_history"] == 1
    scores = np.random.default_rng(seed).integers(3, size=(2, ITEMS)).astype(np.float32)
    found = trials.run([(np.array([1]), scores[1:]), (np.array([0]), scores[:1])])
    listed = set()
    for (owner, own), row, ours in zip(history.items(), scores, found.rows(), strict=True):
        rest, sought = (sorted(set(x) - set(own)) for x in (range(ITEMS), targets[owner]))
        orders = [sorted(p, key=lambda i, row=row: -row[i]) for p in itertools.permutations(rest)]
        expected = np.mean([literal(order, sought, 2) for order in orders], axis=0)
        assert ours[1:4] == pytest.approx(expected)
        listed |= set(orders[0][:2])
    assert found["coverage"][0] == len(listed) / ITEMS


def test_a_constant_score_earns_no_more_than_chance():
    assert measures.reciprocal_rank(0, 4, 1) == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)


def test_the_baselines_follow_their_formulas():
    titles = ["red wool hat", "red wool coat", "blue coat", "wool sock", "blue silk hat", "tie"]
    posts = pl.DataFrame({"post_id": list("abcdef"), "title": titles})
    posts = posts.with_columns(hashtags=pl.lit([], pl.List(pl.String)))
    bought = pl.DataFrame({"owner": list("xxxyyz"), "post_id": list("acfafb")})
    trials = target_trials(frame({"u": [0, 3]}), frame({"u": [1]}), frame({"": range(6)}), (1,))
    trials = dataclasses.replace(trials, measure=lambda _, blocks: pl.DataFrame(next(blocks)[1][0]))
    found = {
        k: run().to_numpy()[:, 0]
        for k, run in item_baselines.item_baselines(trials, posts, posts, bought).items()
    }

    vectors = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(titles).toarray()
    profile, owners = vectors[0] + vectors[3], np.array([2, 1, 1, 0, 0, 2])
    cosines = vectors @ profile / np.linalg.norm(profile)
    np.testing.assert_allclose(found["word TF-IDF"], cosines, atol=1e-6)
    np.testing.assert_array_equal(found["popularity"], owners)
    together = np.array([3**-0.5 / 2**0.5, (3**-0.5 + 2**-0.5) / 2])  # of c and f, with a
    power, weight = item_baselines._POPULARITY_POWER, item_baselines._CO_PURCHASE_WEIGHT
    extra = found["blend"] - cosines * (1 + owners) ** power
    np.testing.assert_allclose(
        extra[1:], weight * np.array([0, together[0], 0, 0, together[1]]), atol=1e-6
    )
