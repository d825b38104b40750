"""Drawing sets and negatives where owners share items, and sets that lead up to a post."""

import jax
import numpy as np
import polars as pl
import pytest

from fashion_its.store.index import build_index
from fashion_its.store.sampler import Sampler
from tests.training.support import assert_trees_close, loss_on, one_batch, small_job
from tests.training.test_sampler import draws

SHOP = "synthetic:owners=40,posts=9,items=50,image=12"


@pytest.fixture(scope="module")
def job():
    return small_job("default", SHOP)


def ownership(index):
    owns = np.zeros((len(index.counts), index.rows.max() + 1), bool)
    owns[index.owners, index.rows] = True
    return owns


def test_a_few_latest_items_are_held_out_and_every_owner_is_trained_on(job):
    held = job.posts.filter(~pl.col("trained"))
    assert set(held["part"]) == {"validation", "test"}
    assert held["age"].max() == 0
    assert held["owner"].is_unique().all()
    assert len(held) <= 0.1 * len(job.posts)
    assert len(job.owners) == 40
    assert len(job.inputs) == 50


def test_has_agrees_with_a_table_even_for_an_owner_of_very_many_items():
    rng = np.random.default_rng(0)
    rows = [rng.permutation(300)[:size] for size in (280, 1, 7, 40)]
    owners = np.repeat(list("abcd"), [len(r) for r in rows])
    index, _ = build_index(pl.DataFrame({"owner": owners, "at": np.concatenate(rows)}), shared=True)
    sets, items = np.array([0, 2, 0, 3]), np.append(rng.integers(index.rows.max(), size=90), -1)
    found = jax.jit(type(index).has)(index, sets, items)
    np.testing.assert_array_equal(found, ownership(index)[sets][:, items] & (items >= 0))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["mixed", "per_owner"])
def test_none_of_an_owners_items_is_its_negative(source):
    job = small_job("default", SHOP, train__negative_source=source)
    batch, owns = one_batch(job), ownership(job.index)
    rivals = np.append(batch.pool, batch.positives) if source == "mixed" else batch.own_negatives
    rivals = np.broadcast_to(rivals, (len(batch.owners), rivals.shape[-1]))
    is_own = np.take_along_axis(owns[batch.owners], rivals, 1) & (rivals >= 0)
    assert is_own.any() == (source == "mixed")
    counted = loss_on(1, job, job.first_state().variables, batch)[2]
    assert counted == pytest.approx((~is_own & (rivals >= 0)).sum(axis=1).mean())
    assert counted < rivals.shape[1]


@pytest.mark.parametrize("by_post", [False, True])
def test_log_q_follows_popularity(job, by_post):
    index, _ = build_index(job.posts.filter("trained"), by_post, ordered=True, shared=True)
    sampler = Sampler(32, 3, 4, "mixed", by_post=by_post)
    drawn = draws(sampler, index, steps=2000)
    uses = np.bincount([*drawn.positives.ravel(), *drawn.pool.ravel()])[index.items]
    first = jax.tree.map(lambda x: x[0], drawn)
    expected = np.exp(sampler.log_q(index, first, index.items, index.items))
    assert expected.max() > 5 * expected.min()
    np.testing.assert_allclose(uses / uses.mean(), expected, rtol=0.25)


@pytest.mark.parametrize("ordered", [True, False])
def test_an_epoch_makes_each_post_the_positive_and_a_set_comes_before_it(job, ordered):
    trained = job.posts.filter("trained")
    index, names = build_index(trained, by_post=True, ordered=ordered, shared=True)
    sampler = Sampler(len(index.anchors), 4, 5, least_set_size=1, by_post=True)
    batch = jax.tree.map(lambda x: x[0], draws(sampler, index, steps=1))
    known = {(o, at): (-age, t) for o, at, age, t in trained["owner", "at", "age", "time"].rows()}
    assert len(set(zip(batch.owners, batch.positives[:, 0], strict=True))) == len(index.anchors)
    assert len(index.anchors) == len(trained) - ordered * len(names)
    for row, number in enumerate(batch.owners):
        owner, real = names[number], batch.history[row] >= 0
        place, _ = known[owner, batch.positives[row, 0]]
        members = [known[owner, at] for at in batch.history[row, real]]
        assert len({place, *(p for p, _ in members)}) == real.sum() + 1 > 1
        if ordered:
            latest = max(t for (o, _), (p, t) in known.items() if o == owner and p < place)
            expected = [(place - 1 - p, (latest - t).days) for p, t in members]
            assert np.min(expected) >= 0
            np.testing.assert_allclose(batch.ages[row, real], expected, atol=1e-3)
    assert (batch.ages is None) != ordered


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"train__negative_source": "mixed", "train__positives": 2},
        {"train__objective": "owner_classification"},
    ],
    ids=["mixed", "owners"],
)
def test_eight_devices_with_a_sharded_table_equal_one_plain_device(changes):
    plain = small_job("default", SHOP, **changes)
    sharded = small_job("default", SHOP, train__tile=4, train__tables="sharded", **changes)
    assert sharded.placement(8).shards_tables
    rng, batch = np.random.default_rng(0), one_batch(plain)
    variables = jax.device_get(plain.first_state().variables)
    variables["params"] = jax.tree.map(
        lambda p: p + 0.05 * rng.standard_normal(p.shape, np.float32), variables["params"]
    )
    assert len(variables["params"]["encoder"]["token_table"]) % 8
    expected = loss_on(1, plain, variables, batch)
    for ours, theirs in zip(loss_on(8, sharded, variables, batch), expected, strict=True):
        assert_trees_close(ours, theirs, rtol=1e-3)
