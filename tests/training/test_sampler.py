import jax
import numpy as np
import polars as pl
import pytest

from fashion_its import InputError
from fashion_its.features.extract import from_posts
from fashion_its.posts import read_posts
from fashion_its.runtime.rng import dropout, fold_in, permute
from fashion_its.store import splits
from fashion_its.store.index import build_index
from fashion_its.store.sampler import Sampler

SIZES = [1, 2, 3, 4, 5, 8, 13, 21, 34, 55] * 3


def posts_of(sizes, **columns):
    owners = np.repeat([f"o{i}" for i in range(len(sizes))], sizes)
    table = pl.DataFrame({"owner": owners, "title": [f"post {i}" for i in range(len(owners))]})
    features = from_posts(read_posts(table.with_columns(**columns)))
    return features.take(np.random.default_rng(0).permutation(len(features)))


def draws(sampler, index, steps=200, seed=0):
    many = jax.jit(jax.vmap(sampler.sample, (None, None, 0)))
    return jax.device_get(many(index, np.uint32(seed), np.arange(steps)))


@pytest.mark.parametrize(
    ("protocol", "sampler"),
    [
        ("item_to_set", Sampler(8, 10, 50, "shared", positives=3, least_set_size=1)),
        ("item_to_set", Sampler(8, 10, 1000, "per_owner")),
        ("brands", Sampler(8, 0, 2, "per_owner")),
    ],
)
def test_draws_hold_all_training_posts_and_nothing_else(protocol, sampler):
    features = posts_of(SIZES)
    posts = splits.split_posts(features, protocol, validate=True)
    index, owners = build_index(posts.filter("trained"))
    drawn = draws(sampler, index)
    anchors = np.concatenate([drawn.history, drawn.positives, drawn.own_negatives], axis=2)
    seen = set(anchors.ravel()) | set(drawn.pool.ravel())
    assert seen - {-1} == set(posts.filter("trained")["at"])
    held_out = (
        pl.col("age") == 0
        if protocol == "item_to_set"
        else (pl.col("age") < 10) & (pl.col("posts") >= 20)
    )
    assert not seen & set(posts.filter(held_out | (pl.col("part") != "train"))["at"])

    owner_of = np.array([owners.index(o) if o in owners else -2 for o in features.table["owner"]])
    own = np.concatenate([drawn.history, drawn.positives], axis=2)
    assert ((owner_of[own] == drawn.owners[..., None]) | (own < 0)).all()
    assert (
        (owner_of[drawn.own_negatives] != drawn.owners[..., None]) | (drawn.own_negatives < 0)
    ).all()
    assert (owner_of[drawn.pool] == drawn.pool_labels).all()
    assert (drawn.positives[..., 0] >= 0).all()
    assert (drawn.history[..., :1] >= 0).all()
    for rows in [*anchors.reshape(-1, anchors.shape[2]), *drawn.pool]:
        assert len(set(rows[rows >= 0])) == (rows >= 0).sum()


def test_an_epoch_visits_each_owner_once_and_the_seed_matters():
    index, _ = build_index(
        splits.split_posts(posts_of(SIZES), "item_to_set", True).filter("trained")
    )
    order = draws(Sampler(7, 3, 5), index).owners.ravel()
    size = len(index.anchors)
    assert sorted(order[:size]) == sorted(order[size : 2 * size]) == list(index.anchors)
    assert list(order[:size]) != list(order[size : 2 * size])
    assert list(order) != list(draws(Sampler(7, 3, 5), index, seed=1).owners.ravel())


def test_log_q_is_the_rate_at_which_posts_become_negatives():
    index, _ = build_index(
        splits.split_posts(posts_of(SIZES), "item_to_set", False).filter("trained")
    )
    sampler = Sampler(16, 3, 8, "mixed")
    drawn = draws(sampler, index, steps=3000)
    uses = np.bincount([*drawn.positives.ravel(), *drawn.pool.ravel()], minlength=sum(SIZES))[
        index.rows
    ]
    rates = np.bincount(index.owners, uses) / index.counts / uses.mean()
    first, firsts = jax.tree.map(lambda x: x[0], drawn), index.rows[index.starts]
    expected = np.exp(sampler.log_q(index, first, firsts, np.arange(len(index.counts))))
    np.testing.assert_allclose(rates, expected, rtol=0.3)


def test_permutations_are_uniform():
    keys = fold_in(np.arange(12_000))[:, None]
    orders = np.asarray(permute(np.arange(4), 4, keys))
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(kinds) == 24
    assert 410 < counts.min() <= counts.max() < 590


def test_dropout_keeps_the_mean_and_differs_between_rows():
    kept = np.asarray(dropout(np.ones((200, 500)), 0.3, fold_in(np.arange(200)), layer=0))
    assert kept.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef(kept) - np.eye(200)).max() < 0.25


def test_default_split_is_80_20_and_ignores_row_order():
    posts = splits.split_posts(posts_of([3] * 100), "item_to_set", True)
    owners = dict(posts.group_by("part").agg(pl.col("owner").n_unique()).rows())
    assert owners == {"train": 72, "validation": 8, "test": 20}
    features = posts_of([3] * 100)
    again = splits.split_posts(features.take(np.arange(300)[::-1]), "item_to_set", True)
    assert again["part"].equals(posts["part"])


def test_folds_test_each_owner_once():
    features = posts_of([3] * 20)
    tested = [
        splits.split_posts(features, "item_to_set", True, splits.Folds(3, fold)).filter(part="test")
        for fold in range(3)
    ]
    assert sorted(pl.concat(tested)["at"]) == list(range(60))


def test_with_no_test_owners_all_but_validation_is_trained_on():
    posts = splits.split_posts(posts_of([3] * 20, split=pl.lit("train")), "item_to_set", True)
    assert dict(posts["part"].value_counts().rows()) == {"train": 54, "validation": 6}


def test_a_copy_of_a_brands_test_post_is_not_trained_on():
    features = posts_of(
        [25, 25],
        title=pl.when(pl.int_range(50).is_in([0, 24])).then(pl.lit("same")).otherwise("title"),
    )
    posts = splits.split_posts(features, "brands", False)
    assert not posts.filter(title="same")["trained"].any()
    assert posts["trained"].sum() == 29


def test_too_few_owners():
    with pytest.raises(InputError, match="too few owners"):
        splits.split_posts(posts_of([9]), "item_to_set", True)
