"""The default's metric and encoder against their formulas in float64."""

import jax
import numpy as np
import pytest

from fashion_its.features import hubness
from fashion_its.models import History
from fashion_its.models.ridge import ridge_weights
from fashion_its.models.taste_metric import TasteMetric
from fashion_its.runtime.mesh import device_mesh
from fashion_its.training.runner import Runner
from tests.training.support import one_batch, small_job

CHANNELS, TRAITS = (6, 6, 5, 9), 3


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def encoded(rng, count):
    parts = [unit(rng.standard_normal((count, width))) for width in CHANNELS]
    return np.hstack([*parts, rng.standard_normal((count, TRAITS)) / 8]).astype(np.float32)


def mlp(params, *parts):
    hidden = params["hidden"]["bias"]
    hidden = hidden + sum(x @ params["hidden"][f"kernel{i}"] for i, x in enumerate(parts))
    return hidden / (1 + np.exp(-hidden)) @ params["output"]["kernel0"] + params["output"]["bias"]


def literal_score(params, posts, age, days, query):
    _, leads, *frozen, traits = np.split(posts.astype(float), np.cumsum(CHANNELS), axis=1)
    taste, _, *channels, own = np.split(query.astype(float), np.cumsum(CHANNELS))
    traits, own = 8 * traits, 8 * own
    ages = np.stack([age, days], axis=1)
    shares = np.exp(
        mlp(params["of_post"], traits, np.hstack([np.log1p(ages), 2 * ages.clip(0, 1)]))
    )
    alpha, mean, *votes = (shares / shares.sum(axis=0)).T
    coherence = [3 * np.linalg.norm(x.mean(0)) for x in (leads, *frozen)]
    chosen = mlp(
        params["of_set"], np.array(coherence), np.array([len(posts) ** -0.5]), traits.mean(0)
    )
    of_query = mlp(params["of_query"], own)
    cosines = [unit(mean @ leads) @ taste] + [
        unit(np.linalg.solve(f @ f.T + 0.6 * np.eye(len(f)), v) @ f) @ q
        for f, v, q in zip(frozen, votes, channels, strict=True)
    ]
    c, gamma = np.array(cosines), 30 / (1 + np.exp(1.4 - chosen[-2]))
    weighted = 2 * (np.exp(chosen[:3]) * c + 0.3 * np.exp(chosen[3:6]) * c.clip(0) ** 2)
    nearest = np.exp(chosen[-1]) * np.log(alpha @ np.exp(gamma * leads @ taste))
    priors = (1 + chosen[6:-2]) @ np.append(of_query[3:], own[-1])
    return nearest + np.exp(of_query[:3]) @ weighted + priors + 16 * c[1] / len(posts) ** 4


@pytest.mark.parametrize("size", [1, 7, 80])
def test_the_metric_equals_its_formula_whatever_the_padding_holds(size):
    rng, metric = np.random.default_rng(size), TasteMetric(channels=CHANNELS)
    posts, queries = encoded(rng, size + 2), encoded(rng, 5)
    posts[size:] *= 50
    age, days = rng.permutation(size + 2).astype(np.float32), 9 * rng.random(size + 2, np.float32)
    history = History(posts, np.arange(size + 2) < size, np.int32(0), None, age, days)

    def score(metric):
        return metric.score(metric.profile(history), queries)

    params = metric.init(jax.random.key(0), method=score)["params"]
    params = jax.tree.map(lambda p: np.float32(p + 0.1 * rng.standard_normal(p.shape)), params)
    expected = [literal_score(params, posts[:size], age[:size], days[:size], q) for q in queries]
    np.testing.assert_allclose(metric.apply({"params": params}, method=score), expected, atol=2e-3)


def test_only_a_set_without_photos_gets_the_fixed_likeness():
    metric = TasteMetric(channels=CHANNELS, photo_channel=1)
    post = encoded(np.random.default_rng(0), 1)
    typed = post.copy()
    typed[:, sum(CHANNELS[:-1]) : sum(CHANNELS)] = 0
    histories = (History(each, np.ones(1, bool), np.int32(0)) for each in (post, typed))
    found = (metric.init_with_output(jax.random.key(0), h, method="profile")[0] for h in histories)
    assert [profile.likeness for profile in found] == [0, 16]


def test_a_long_past_does_not_drown_the_latest_purchases():
    rng, metric = np.random.default_rng(0), TasteMetric(channels=CHANNELS, recent_purchases=2)
    age = np.arange(60, dtype=np.float32)
    history = History(np.tile(encoded(rng, 1), (60, 1)), age >= 0, np.int32(0), None, age, age)
    shares, _ = metric.init_with_output(
        jax.random.key(0), method=lambda m: m.explain(m.profile(history), encoded(rng, 1))
    )
    np.testing.assert_allclose([*shares[:2, 0], shares[2:].sum()], [0.2, 0.2, 0.6], rtol=1e-4)


@pytest.mark.parametrize("scale", [1.0, 1e-19, 0.0])
def test_ridge_weights_hold_for_the_tiny_gradients_of_an_easy_set(scale):
    posts = unit(np.random.default_rng(0).standard_normal((5, 4))).astype(np.float32)
    targets = np.arange(5, dtype=np.float32) * np.float32(scale)
    expected = np.linalg.solve(posts @ posts.T + 0.6 * np.eye(5), targets)
    np.testing.assert_allclose(
        ridge_weights([posts], targets[None], 0.6)[0], expected, atol=1e-4 * scale
    )


@pytest.mark.slow
def test_the_encoder_and_the_metric_learn_from_different_owners_and_posts():
    job = small_job("default")
    steps = [one_batch(job, step) for step in range(20)]
    groups = [[b for b in steps if b.calibrating == flag] for flag in (False, True)]
    rows = [
        {int(r) for b in group for r in [*b.history.ravel(), *b.pool]} - {-1} for group in groups
    ]
    assert all(rows)
    assert not rows[0] & rows[1]


def test_a_step_moves_either_the_encoder_or_the_metric():
    job = small_job("default", train__optimizer="sgd", train__momentum=0)
    runner = Runner(job, device_mesh(1), jax.device_get(job.first_state()), job.placement(1))
    for learning in ("encoder", "metric"):
        before = jax.tree.map(np.copy, runner.state_on_host().variables["params"])
        runner.advance(1)
        after = runner.state_on_host().variables["params"]
        equal = {k: jax.tree.all(jax.tree.map(np.array_equal, before[k], after[k])) for k in after}
        assert equal == {"encoder": True, "metric": True} | {learning: False}


def test_a_post_near_many_owners_is_a_hub_but_one_near_a_single_owner_is_not():
    owners = unit(np.eye(8, 9) + np.eye(9)[8]).astype(np.float32)
    posts = np.eye(9, dtype=np.float32)[[8, 0]]
    fitted = {"owners": owners, "mean": np.zeros(1), "spread": np.ones(1)}
    np.testing.assert_allclose(hubness.transform([posts], fitted), [[0.5**0.5], [0]], atol=1e-6)
