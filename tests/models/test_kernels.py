"""The fused scan against the equations in float64: interpreted on a CPU, or on the real device."""

import contextlib
import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fashion_its.kernels import scan
from fashion_its.models import Encoder, History
from fashion_its.models.method import Method
from fashion_its.models.set_metrics import ItemToSet
from fashion_its.models.taste_metric import TasteMetric
from fashion_its.ranking.fusing import is_fused
from tests.models import literal, test_taste


@pytest.fixture(params=["gpu", "tpu"] if jax.default_backend() == "cpu" else [None])
def kernel(request, monkeypatch):
    interpreted = contextlib.nullcontext()
    if request.param:
        from tests.models import interpreters  # of private parts of JAX, which a real device spares

        interpreted = getattr(interpreters, request.param)(monkeypatch)
    elif not scan.has_kernel():
        pytest.skip("This device has no fused scan.")
    with interpreted:
        yield


def fused_scores(metric, histories, queries):
    """With weights that hide nothing by being zero."""
    first, rng = jax.tree.map(lambda x: x[0], histories), np.random.default_rng(0)
    params = metric.init(jax.random.key(0), method=lambda m: m.score(m.profile(first), queries))
    params = jax.tree.map(lambda p: np.float32(p + 0.1 * rng.standard_normal(p.shape)), params)
    method, variables = Method(Encoder(), metric), {"params": {"metric": params["params"]}}
    profiles = jax.jit(method.profiles)(variables, histories)
    traced = jax.jit(method.for_scan(fused=True).scores).trace(variables, profiles, queries)
    assert "scan" in str(traced.jaxpr)
    return np.asarray(traced.lower().compile()(variables, profiles, queries)), params["params"]


def assert_within_bfloat16(found, expected):
    np.testing.assert_allclose(found, expected, atol=0.01 * np.ptp(expected))


@pytest.mark.usefixtures("kernel")
def test_the_papers_metric_with_padding_and_odd_sizes():
    rng, sizes = np.random.default_rng(1), 1 + np.arange(11) % 7
    posts, queries = (rng.standard_normal(s, np.float32) / 3 for s in [(11, 7, 70), (261, 70)])
    mask = np.arange(7) < sizes[:, None]
    histories = History(np.where(mask[..., None], posts, 99), mask, np.zeros(11, np.int32))
    found, params = fused_scores(ItemToSet(hidden=8), histories, queries)
    wide = jax.tree.map(np.float64, params)
    expected = [
        [-literal.distance("full", wide, np.float64(own[:size]), q) for q in queries[::4]]
        for own, size in zip(posts, sizes, strict=True)
    ]
    assert found.shape == (11, 261)
    assert_within_bfloat16(found[:, ::4], np.array(expected))


@pytest.mark.usefixtures("kernel")
def test_the_defaults_metric_with_padding_and_odd_sizes():
    rng, sizes = np.random.default_rng(2), np.array([1, 5, 3])
    posts, queries = test_taste.encoded(rng, 15).reshape(3, 5, -1), test_taste.encoded(rng, 37)
    ages = rng.random((2, 3, 5), np.float32)
    histories = History(posts, np.arange(5) < sizes[:, None], np.zeros(3, np.int32), None, *ages)
    found, params = fused_scores(TasteMetric(channels=test_taste.CHANNELS), histories, queries)
    expected = [
        [test_taste.literal_score(params, posts[i, :n], *ages[:, i, :n], q) for q in queries]
        for i, n in enumerate(sizes)
    ]
    assert_within_bfloat16(found, np.array(expected))


def plain_kernel(reduce, rows, numbers, queries, spoil=lambda scores: scores):
    products = jnp.einsum("srd,qd->rsq", rows, queries)
    return spoil(reduce(list(products), list(numbers.T[..., None])))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda scores: scores, "The fused scan runs"),
        (lambda scores: scores.at[-1].set(scores[0]), "it is off by"),
        (lambda scores: scores.at[3, 5].set(jnp.nan), "it is off by"),
        (lambda scores: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_kernel_that_fails_its_trial_gives_way(spoil, said, monkeypatch, caplog):
    monkeypatch.setattr(scan, "has_kernel", lambda: True)
    monkeypatch.setattr(scan, "kernel", lambda: functools.partial(plain_kernel, spoil=spoil))
    method = Method(Encoder(dtype=jnp.bfloat16), ItemToSet(hidden=id(spoil) % 997))
    with caplog.at_level(logging.INFO, "fashion_its"):
        assert is_fused.__wrapped__(method, 32) == ("runs" in said)
    assert said in caplog.text


def test_a_subclass_keeps_the_plain_path(monkeypatch):
    class Mine(ItemToSet):
        pass

    monkeypatch.setattr(scan, "has_kernel", lambda: True)
    assert not is_fused(Method(Encoder(dtype=jnp.bfloat16), Mine()), 32)
