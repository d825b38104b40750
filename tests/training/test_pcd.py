"""The `pcd` preset against its authors' equations in float64."""

import jax
import numpy as np
import pytest

from fashion_its.models import History, brand_metrics
from tests.models import literal
from tests.training.support import loss_on, one_batch, small_job


@pytest.fixture(scope="module")
def job():
    return small_job(
        "pcd_released", "synthetic:owners=4,posts=25,image=12,missing=0", train__negatives=1
    )


@pytest.fixture(scope="module")
def variables(job):
    return jax.device_get(job.first_state().variables)


def test_the_loss_and_its_gradient(job, variables, monkeypatch):
    # Scores of about the margin's size, so that some triples are past it and others are not.
    metric = variables["params"]["metric"]
    metric = metric | {"vectors": 20 * metric["vectors"]}
    variables = variables | {"params": variables["params"] | {"metric": metric}}
    assert metric["weights"].shape == (4, 2000)
    sides, dropout = [], brand_metrics.dropout

    def watched(weights, *arguments, **named):
        sides.append(kept := [])
        ones = dropout(np.ones(len(weights), np.float32), *arguments, **named)
        jax.debug.callback(lambda _, ones: kept.append(ones > 0), weights[0], ones, ordered=True)
        return dropout(weights, *arguments, **named)

    monkeypatch.setattr(brand_metrics, "dropout", watched)
    batch = one_batch(job)
    value, gradient, _ = loss_on(1, job, variables, batch)
    jax.effects_barrier()

    # Half of the associations are kept, independently for each row and side.
    masks = np.array(sides).swapaxes(0, 1)
    assert masks.shape == (11, 2, 2000)
    rows = masks.reshape(22, -1).astype(float)
    np.testing.assert_allclose(rows @ rows.T / 2000, 0.25 + 0.25 * np.eye(22), atol=0.05)

    photos = job.inputs.dense["image"][:].astype(np.float64)
    sampled = (batch.owners, photos[batch.positives[:, 0]], photos[batch.own_negatives[:, 0]])
    triples = list(zip(*sampled, strict=True))
    params = jax.tree.map(np.float64, variables["params"])

    def expected(params):
        return literal.pcd_loss(params, triples, masks)

    l1 = 2e-4 * np.abs(params["metric"]["weights"][batch.owners]).sum(axis=1)
    hinges = [literal.pcd_loss(params, [t], [m]) for t, m in zip(triples, masks, strict=True)] - l1
    assert 2 <= (hinges > 1e-9).sum() <= 9
    np.testing.assert_allclose(value, expected(params), rtol=1e-5)
    rng = np.random.default_rng(0)
    literal.assert_gradient(expected, params, gradient, rng, rtol=1e-3, atol=1e-5, step=1e-7)


def test_ranking_takes_the_cosine_with_no_dropout(job, variables):
    posts = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    brands = History(np.zeros((4, 0, 8), np.float32), np.zeros((4, 0), bool), np.arange(4))
    scores = jax.jit(lambda v: job.method.scores(v, job.method.profiles(v, brands), posts))
    params = jax.tree.map(np.float64, variables["params"]["metric"])
    expected = [[literal.cosine(literal.pcd_brand(params, b), q) for q in posts] for b in range(4)]
    np.testing.assert_allclose(scores(variables), expected, atol=1e-5)
