import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fashion_its.models import History
from fashion_its.models.channel_mix import ChannelMix
from fashion_its.models.set_metrics import ItemToSet
from fashion_its.workdir import registry
from tests.models import literal

METRICS = ["nearest", "average", "v", "u+v", "average_scaled", "full", "dn4"]
WIDTH = 6


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def metric_with_random_weights(name, rng):
    metric = registry.build("model.metric", name, {}, {"dtype": jnp.float64, "hidden": 5})
    history = History(np.ones((2, WIDTH)), np.ones(2, bool), 0)
    shapes = jax.eval_shape(lambda: metric.init(jax.random.key(0), history, method="profile"))
    return metric, jax.tree.map(
        lambda x: 0.3 * rng.standard_normal(x.shape), shapes.get("params", {})
    )


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("capacity", [4, 8], ids=["gram", "past-the-width"])
def test_metric_equals_the_equations(name, capacity):
    rng = np.random.default_rng(0)
    metric, params = metric_with_random_weights(name, rng)
    weights = rng.standard_normal(5)
    centre = rng.standard_normal(WIDTH)

    @jax.jit
    def ours(point, mask, copies):
        params, posts, queries = point
        variables = {"params": params, "stats": {"centre": centre}}
        padded = jnp.where(mask[:, None], posts[copies], 1e6)
        profile = metric.apply(variables, History(padded, mask, 0), method="profile")
        scores = [
            metric.apply(variables, profile, queries, method=m) for m in ("score", "exact_score")
        ]
        return scores[0] @ weights, scores

    # Distinct posts, padded, a single post, duplicates, and nothing but duplicates.
    for members in (range(capacity), [0, 1, 2], [0], [0, 1, 1, 0], [2, 2, 2]):
        members = list(members)
        copies = np.array(members + [0] * (capacity - len(members)))
        point = (params, rng.standard_normal((capacity, WIDTH)), rng.standard_normal((5, WIDTH)))

        def expected(point, members=members):
            params, posts, queries = point
            return -np.array([literal.distance(name, params, posts[members], q) for q in queries])

        mask = np.arange(capacity) < len(members)
        gradient, scores = jax.grad(ours, has_aux=True)(point, mask, copies)
        np.testing.assert_allclose(scores, [expected(point)] * 2, rtol=1e-9)
        literal.assert_gradient(lambda p, f=expected: f(p) @ weights, point, gradient, rng)


@pytest.mark.parametrize("name", ["classification", "contrastive", "triplet", "bpr"])
def test_objective_equals_its_equation_over_tiles_and_devices(name):
    rng = np.random.default_rng(1)
    objective = registry.build("train.objective", name, {}, {})
    mask = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 1], [1, 1, 1]], bool)

    def ours(point):
        positive, negatives = -point[0], -point[1]
        totals = []
        for tiles in ([0, 1], [2, 3], [1]):
            total = objective.init()
            for tile in tiles:
                total = objective.accumulate(total, positive, negatives[tile], mask[tile])
            totals.append(total)
        return objective.finish(objective.merge(jnp.stack(totals)), positive, mask.sum())

    def expected(point):
        return literal.objective(name, point[0], point[1][mask])

    point = (np.float64(0.7), rng.uniform(0.1, 2.5, mask.shape))
    value, gradient = jax.jit(jax.value_and_grad(ours))(point)
    np.testing.assert_allclose(value, expected(point), rtol=1e-10)
    literal.assert_gradient(expected, point, gradient, rng)


def test_contrastive_gradient_is_finite_at_a_duplicate_of_the_set():
    objective = registry.build("train.objective", "contrastive", {}, {})
    assert np.isfinite(
        jax.grad(lambda s: objective.pair(jnp.zeros(()), s).sum())(jnp.zeros(2))
    ).all()


def test_eq_10_as_printed_only_shrinks_distances():
    rng = np.random.default_rng(2)
    metric, params = metric_with_random_weights("full", rng)
    printed = ItemToSet(dtype=jnp.float64, hidden=5, scale_sums_to_one=True)
    history = History(rng.standard_normal((3, WIDTH)), np.ones(3, bool), 0)
    ours, theirs = (
        m.apply({"params": params}, method=lambda m: m.score(m.profile(history), history.posts + 1))
        for m in (metric, printed)
    )
    np.testing.assert_allclose(theirs * WIDTH**2, ours, rtol=1e-9)


@pytest.mark.parametrize("padding", [0, 100])
def test_repeated_posts_share_one_vote_in_the_mix(padding):
    posts = np.pad(np.eye(4, dtype=np.float32)[[0, 0, 0, 1]], ((0, padding), (0, 0)))
    history = History(posts, np.arange(len(posts)) < 4, np.int32(0))
    votes = ChannelMix().apply({}, history, method="profile").votes[0]
    expected = 1 / np.array([3.2, 3.2, 3.2, 1.2])
    np.testing.assert_allclose(votes[:4], expected / np.sqrt(expected.sum()), rtol=1e-4)
    assert not votes[4:].any()
