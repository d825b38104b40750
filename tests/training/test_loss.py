import jax
import numpy as np
import pytest

from tests.models import literal
from tests.program import slow
from tests.training.support import assert_trees_close, loss_on, one_batch, small_job


def literal_loss(job, stats, batch, params):
    features, config = job.inputs, job.config
    table = features.word_table.astype(np.float64)

    def encode(row):
        image = features.dense["image"][row].astype(np.float64)
        image = (image - stats["mean"]) * stats["scale"] * image.any()
        hashtags, title = (
            table[features.words[f].take(np.array([row])).ids] for f in ("hashtags", "title")
        )
        return literal.encode(params["encoder"], image, hashtags, title, config.model.width)

    rows = np.unique(
        [
            *batch.history.ravel(),
            *batch.positives.ravel(),
            *batch.pool,
            *batch.own_negatives.ravel(),
        ]
    )
    f = {row: encode(row) for row in rows[rows >= 0]}
    losses = []
    for i, owner in enumerate(batch.owners):
        posts = np.array([f[row] for row in batch.history[i] if row >= 0])
        queries = [
            batch.positives[i, 0],
            *batch.pool[batch.pool_labels != owner],
            *batch.own_negatives[i],
        ]
        d = np.array([literal.distance("full", params["metric"], posts, f[q]) for q in queries])
        losses.append(literal.objective(config.train.objective, d[0], d[1:]))
    return np.mean(losses)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        slow(
            {
                "model__attention": False,
                "model__gating": False,
                "train__negative_source": "per_owner",
            }
        ),
    ],
    ids=["paper", "plain-per-owner"],
)
def test_whole_step_equals_the_equations(changes):
    job = small_job(train__batch_size=3, train__negatives=9, **changes)
    rng, batch = np.random.default_rng(0), one_batch(job)
    drawn = np.concatenate([batch.history[batch.history >= 0], batch.pool])
    assert (batch.history < 0).any()
    assert (np.diff(job.inputs.words["title"].offsets)[drawn] == 0).any()
    variables = jax.device_get(job.first_state().variables)
    variables["params"] = jax.tree.map(  # Zero biases would sit on the ReLU's kink.
        lambda p: (p + 0.05 * rng.standard_normal(p.shape)).astype(np.float32), variables["params"]
    )
    value, gradient, _ = loss_on(1, job, variables, batch)

    def expected(params):
        return literal_loss(job, variables["stats"]["encoder"], batch, params)

    params = jax.tree.map(np.float64, variables["params"])
    np.testing.assert_allclose(value, expected(params), rtol=1e-5)
    literal.assert_gradient(expected, params, gradient, rng, rtol=1e-3, atol=1e-5, step=1e-8)


BRANDS = {"data": "synthetic:owners=9,posts=25,image=12", "train__negatives": 3}


@pytest.mark.parametrize(
    "changes",
    [
        slow(
            {
                "model__dropout": 0.3,
                "train__negative_source": "mixed",
                "train__positives": 2,
                "train__least_set_size": 1,
            }
        ),
        {
            "model__metric": "average",
            "model__titles": False,
            "model__hashtags": False,
            "train__objective": "triplet",
        },
        {"preset": "pcd_released", "model__options": {"associations": 5}, **BRANDS},
        {"preset": "brands", **BRANDS},
    ],
    ids=["paper-mixed-dropout", "triplet", "pcd", "brands"],
)
def test_eight_devices_with_streamed_tiles_equal_one_plain_device(changes):
    plain, streamed = small_job(**changes), small_job(train__tile=4, **changes)
    variables, batch = plain.first_state().variables, one_batch(plain)
    assert not plain.placement(1).tiles
    assert streamed.placement(8).tiles > 1 or not len(batch.pool)
    expected = loss_on(1, plain, variables, batch)
    for ours, theirs in zip(loss_on(8, streamed, variables, batch), expected, strict=True):
        assert_trees_close(ours, theirs)


@pytest.mark.slow
def test_streamed_loss_equals_the_plain_one_and_counts_only_other_owners():
    plain, streamed = (small_job(train__negatives=10**6, train__tile=t) for t in (2048, 16))
    variables, batch = plain.first_state().variables, one_batch(plain)
    value, gradient, negatives = loss_on(1, streamed, variables, batch)
    expected_value, expected_gradient, _ = loss_on(1, plain, variables, batch)
    np.testing.assert_allclose(value, expected_value, rtol=1e-5)
    assert_trees_close(gradient, expected_gradient)
    assert negatives == pytest.approx(len(plain.index.rows) - 6)
