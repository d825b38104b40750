import dataclasses
import itertools

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import ndcg_score, roc_auc_score

from fashion_its.errors import DivergedError
from fashion_its.features.arrays import caption
from fashion_its.features.extract import from_posts
from fashion_its.posts import read_posts
from fashion_its.ranking import measures, protocols
from fashion_its.ranking.baselines import run_baselines
from fashion_its.store.timeline import timeline
from tests.program import posts_frame


@pytest.mark.parametrize("levels", [2, 7, 10**6])
def test_auc_and_ndcg_equal_scikit_learn(levels):
    rng = np.random.default_rng(levels)
    scores, relevant = rng.integers(levels, size=80).astype(float), rng.random(80) < 0.2
    assert measures.auc(scores[relevant], scores[~relevant]) == pytest.approx(
        roc_auc_score(relevant, scores)
    )
    for k in (1, 10, 50):
        expected = ndcg_score([relevant], [scores], k=k)
        assert measures.ndcg(scores, relevant, k) == pytest.approx(expected)


def test_the_authors_conventions():
    scores, relevant = np.array([4.0, 3, 2, 1]), np.array([False, True, True, False])
    assert measures.ndcg(scores, relevant, 10, authors=True) == pytest.approx(
        (1 + 1 / np.log2(3)) / 2
    )
    assert measures.auc(np.array([1.0]), np.array([0.0, 1.0]), tie=0) == 0.5


def test_a_tied_first_rank_is_the_mean_over_all_orders():
    scores, relevant = np.array([5.0, 3, 3, 3, 3, 1]), np.array([0, 1, 0, 1, 0, 1], bool)
    ranks = [2 + order.index(True) for order in itertools.permutations(relevant[1:5].tolist())]
    assert measures.first_relevant_rank(scores, relevant) == pytest.approx(np.mean(ranks))


def features_of(table):
    return from_posts(read_posts(table))


def measured(trials, scores):
    return protocols.summarise(trials.run([(np.arange(len(trials.owners)), scores)]))


def test_constant_scores_earn_chance_and_nan_is_an_error():
    trials = protocols.item_to_set_trials(timeline(features_of(posts_frame())), pl.lit(True), 3, 2)
    scores = np.zeros((len(trials.owners), 40))
    assert measured(trials, scores) == pytest.approx({f"recall@{k}": k / 40 for k in (1, 10, 25)})
    scores[3, 7] = np.nan
    with pytest.raises(DivergedError, match="NaN"):
        measured(trials, scores)


def test_the_protocol_reports_real_sizes_and_empty_or_repeated_targets():
    titles = {"a": ["x", "y", "x"], "b": ["z", ""], "c": ["w"], "d": list("123456")}
    rows = [(owner, title) for owner, own in titles.items() for title in own]
    posts = timeline(features_of(pl.DataFrame(rows, ["owner", "title"], orient="row")))
    trials = protocols.item_to_set_trials(posts, pl.lit(True), set_size=3, draws=5)
    assert trials.facts == {
        "owners": 3,
        "owners_without_history": 1,
        "pool": 4,
        "draws": 5,
        "set_size": {"min": 1, "mean": 2, "max": 3},
        "empty_targets": 1,
        "repeated_targets": 1,
    }
    assert not set(trials.sets.ids) & set(trials.pool["at"])


def test_cauc_counts_competitors_only_and_is_absent_without_them():
    table = pl.DataFrame({"owner": list("aabbcc"), "title": list("123456")})
    scores = np.array([[2.0, 3, 1], [0, 1, 2], [0, 1, 2]])

    def brands(table):
        posts = timeline(features_of(table))
        trials = protocols.brand_trials(posts, pl.col("age") == 0, pl.lit(True), authors=False)
        return trials.run([(np.arange(3), scores)])

    found = brands(table.with_columns(vertical=pl.Series(list("xxxxyy"))))
    assert found["auc"].to_list() == [0.5, 0.5, 1]
    assert found["cauc"].to_list() == [0, 1, None]
    assert found["medr"].to_list() == [2, 2, 1]
    assert "cauc" not in protocols.summarise(brands(table))


def test_the_character_baseline_equals_scikit_learns_tf_idf():
    features = features_of(posts_frame("owners=30,posts=6,image=0,missing=0"))
    posts, texts = timeline(features), features.table.select(caption()).to_series().to_list()
    trials = protocols.item_to_set_trials(posts, pl.lit(True), 10, 1)
    vectors = TfidfVectorizer(analyzer="char", ngram_range=(1, 5), sublinear_tf=True)
    vectors = vectors.fit_transform(texts).toarray()
    sets = np.stack([vectors[rows].mean(0) for rows in trials.sets.ids.reshape(30, 5)])
    ours = protocols.summarise(run_baselines(trials, features, posts)["character TF-IDF"])
    assert ours == pytest.approx(measured(trials, sets @ vectors[trials.pool["at"]].T))


def test_every_protocol_gives_the_measures_that_are_asked_for():
    posts = timeline(from_posts(read_posts(posts_frame("owners=3,posts=4,image=0"))))
    asked, held_out = ("recall@2", "precision@2", "ndcg@2", "mrr"), pl.col("age") < 2
    of_sets = protocols.item_to_set_trials(posts, pl.lit(True), 10, 1)
    of_brands = protocols.brand_trials(posts, held_out, ~held_out, authors=False)
    second = 1 / np.log2(3)
    for trials, scores, expected in (
        (of_sets, [2, 3, 1], [[1, 0.5, second, 1 / 2], [1, 0.5, 1, 1], [0, 0, 0, 1 / 3]]),
        (
            of_brands,
            [6, 1, 5, 2, 4, 3],
            [
                [0.5, 0.5, 1 / (1 + second), 1],
                [0.5, 0.5, second / (1 + second), 1 / 2],
                [0, 0, 0, 1 / 3],
            ],
        ),
    ):
        block = np.arange(3), np.tile(np.float32(scores), (3, 1))
        found = dataclasses.replace(trials, asked=asked).run([block])
        np.testing.assert_allclose(found.select(asked).to_numpy(), expected)
