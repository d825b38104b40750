"""The sampled gradient: its loss is exact, and its mean is the full gradient."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from fashion_its import InputError
from fashion_its.training.draws import Draws
from tests.program import slow
from tests.training.support import assert_trees_close, loss_on, losses_on, one_batch, small_job

SHARED = "synthetic:owners=40,posts=7,items=90,image=12,vocabulary=0"


def test_a_stratum_draws_each_negative_as_often_as_its_softmax_says():
    sets, scores = 20_000, np.log(np.float32([[1, 2, 9, 4, 3, 5, 1, 1]]))
    mask, draws = np.arange(8)[None] != 2, Draws.empty(sets, 2)
    for tile in (slice(0, 4), slice(4, 8)):
        some = (np.repeat(x[:, tile], sets, axis=0) for x in (scores, mask))
        draws = draws.add(*some, np.int32(tile.start), jax.random.bits(jax.random.key(0), (sets,)))
    np.testing.assert_allclose(np.exp(draws.totals[0]), [11, 6], rtol=1e-5)
    expected = [1 / 11, 2 / 11, 0, 4 / 6, 3 / 11, 5 / 11, 1 / 6, 1 / 6]
    np.testing.assert_allclose(np.bincount(draws.chosen.ravel()) / sets, expected, atol=0.012)


def test_a_long_run_is_drawn_from_as_its_softmax_says_too():
    sets, weights = 40_000, np.arange(1, 12, dtype=np.float32) * (np.arange(11) != 5)
    scores, rng = np.log(np.tile(weights + (weights == 0), (sets, 1))), jax.random.key(0)
    mask = np.tile(weights > 0, (sets, 1))
    draws = Draws.empty(sets, 1).add(scores, mask, np.int32(0), jax.random.bits(rng, (sets,)))
    shares = np.bincount(draws.chosen.ravel()) / sets
    np.testing.assert_allclose(shares, weights / weights.sum(), rtol=0.12)


@pytest.mark.parametrize(
    ("devices", "changes"),
    [
        (1, {"train__tile": 8, "train__batch_size": 3}),
        slow(
            8,
            {
                "preset": "default",
                "data": SHARED,
                "train__negative_source": "mixed",
                "model__dropout": 0,
            },
        ),
    ],
    ids=["paper-streamed", "default-sharded"],
)
def test_the_loss_is_exact_and_the_gradient_unbiased(devices, changes):
    full = small_job(train__gradient="full", **changes)
    sampled = small_job(train__gradient="sampled", train__gradient_draws=2, **changes)
    assert bool(sampled.placement(devices).tiles) == (devices == 1)
    variables, batch = full.first_state().variables, one_batch(full)
    variables = variables | {"params": jax.tree.map(lambda p: 1.5 * p, variables["params"])}
    value, gradient, negatives = loss_on(1, full, variables, batch)
    values, gradients, counts = zip(
        *losses_on(devices, sampled, variables, batch, 150), strict=True
    )
    np.testing.assert_allclose(values, value, rtol=1e-5)
    np.testing.assert_allclose(counts, negatives, rtol=1e-5)
    errors = np.stack([ravel_pytree(g)[0] for g in gradients]) - ravel_pytree(gradient)[0]
    # With no bias, the mean error is that of one draw over the root of their number.
    assert 0 < np.linalg.norm(errors.mean(axis=0)) < 2 * np.sqrt((errors**2).sum(1).mean() / 150)


@pytest.mark.slow
def test_with_a_stratum_for_each_negative_the_gradient_is_the_full_one():
    full = small_job(train__negatives=8, model__dropout=0.3)
    sampled = small_job(train__negatives=8, model__dropout=0.3, train__gradient="sampled")
    variables, batch = full.first_state().variables, one_batch(full)
    assert_trees_close(*(loss_on(1, job, variables, batch)[1] for job in (sampled, full)))


def test_it_is_chosen_where_it_saves_work_and_refused_where_it_cannot_work():
    assert [small_job(train__negatives=m, train__batch_size=2).gradient_draws for m in (9, 99)] == [
        0,
        8,
    ]
    triplet = {"train__negatives": 99, "train__batch_size": 2, "train__objective": "triplet"}
    assert small_job(**triplet).gradient_draws == 0
    with pytest.raises(InputError, match="needs the classification objective"):
        small_job(**triplet, train__gradient="sampled").placement(1)
