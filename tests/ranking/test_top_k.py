import jax
import numpy as np
import pytest

from fashion_its.errors import DivergedError
from fashion_its.features.arrays import Ragged
from fashion_its.models import Encoder, History
from fashion_its.models.method import Method
from fashion_its.models.set_metrics import ItemToSet
from fashion_its.ranking.scorer import Scorer, Sets, Tiling
from fashion_its.ranking.top_k import top_k
from fashion_its.runtime.mesh import device_mesh
from fashion_its.workdir import registry
from tests.models import literal

WIDTH = 12
SCORED = []  # by `Counting`


def ragged(lists):
    return Ragged.from_lengths(np.array([len(x) for x in lists]), np.concatenate([[], *lists]))


class Counting(ItemToSet):
    """The full metric, which notes how many posts it scores as the scan runs."""

    def score(self, profile, queries):
        scores = super().score(profile, queries)
        # An operand that is mapped over owners makes it one call for each of them.
        jax.debug.callback(lambda scores: SCORED.append(len(scores)), scores)
        return scores


def rank(histories, catalogue, top, banned=None, devices=1, tile=256, metric=None, dtype="float32"):
    """Our ranking, and each history's literal float64 distances."""
    metric = metric or registry.build("model.metric", "full", {"hidden": 8}, {})
    example = History(np.ones((2, WIDTH), np.float32), np.ones(2, bool), np.int32(0))
    params = metric.init(jax.random.key(0), example, method="profile")["params"]
    method, variables = (
        Method(Encoder(dtype=jax.numpy.dtype(dtype)), metric),
        {"params": {"metric": params}},
    )
    scorer = Scorer(method, variables, device_mesh(devices), Tiling(16, 16, tile))
    members = np.split(np.arange(sum(map(len, histories))), np.cumsum([*map(len, histories)])[:-1])
    sets = Sets(np.vstack(histories), ragged(members), np.zeros(len(histories), int))
    found = top_k(
        scorer, sets, scorer.place(catalogue), ragged(banned or [[]] * len(histories)), top
    )
    wide = jax.tree.map(np.float64, params)
    distances = [
        [literal.distance("full", wide, np.float64(h), q) for q in np.float64(catalogue)]
        for h in histories
    ]
    return found, np.array(distances)


@pytest.fixture(autouse=True, params=["on the devices", "on the host"])
def listing(request, monkeypatch):
    """Where shortlists are made, which otherwise depends on how many owners there are."""
    if request.param == "on the devices":
        monkeypatch.setattr("fashion_its.ranking.top_k.REQUEST_SETS", 0)
    elif "bound" in request.node.name:
        pytest.skip("Only the devices prune.")


def normal(seed, *sizes):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((size, WIDTH), np.float32) for size in sizes]


@pytest.mark.parametrize("devices", [1, 8])
def test_the_ranking_is_the_literal_one_less_the_banned_posts(devices):
    catalogue, *histories = normal(0, 2111, 1, 3, 40)
    catalogue[[5, 2110]] = histories[0][0]
    banned = [[5], list(range(0, 2111, 3)), []]
    found, distances = rank(histories, catalogue, 9, banned, devices)
    for owner, rows in enumerate(banned):
        distances[owner, rows] = np.inf
    np.testing.assert_array_equal(found.posts, np.argsort(distances, kind="stable")[:, :9])
    np.testing.assert_allclose(-found.scores, np.sort(distances)[:, :9], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("devices", [1, 2])
def test_the_bound_skips_most_posts_and_changes_no_ranking(devices):
    # Far posts, which the bound rules out. Near ones open each device's part, which fills the
    # shortlist; later ones come singly and in a run, and must not be lost.
    catalogue, *histories = normal(4, 4133, 1, 3, 4)
    row = np.arange(len(catalogue))
    catalogue[(row % 2067 >= 40) & (row % 290 > 0) & (abs(row - 3000) > 20)] *= 10
    catalogue[[4000, 4001, 4132]] = histories[1] + np.float32([[0.1], [0.2], [0.3]])
    banned = [[], [4001], list(range(0, 4133, 58))]
    SCORED.clear()
    found, distances = rank(histories, catalogue, 9, banned, devices, 64, Counting(hidden=8))
    jax.effects_barrier()
    assert 9 <= sum(SCORED) / len(histories) < len(catalogue) / 2
    for owner, rows in enumerate(banned):
        distances[owner, rows] = np.inf
    np.testing.assert_array_equal(found.posts, np.argsort(distances, kind="stable")[:, :9])
    catalogue[4100, 2] = np.nan
    with pytest.raises(DivergedError, match="NaN"):
        rank(histories, catalogue, 9, banned, devices, 64, Counting(hidden=8))


def test_a_tight_set_far_from_the_centre_is_ranked_exactly():
    (centre,), catalogue, history = normal(1, 1, 700, 3)
    found, distances = rank([centre + 1e-3 * history], centre + 1e-3 * catalogue, 9)
    np.testing.assert_array_equal(found.posts, np.argsort(distances)[:, :9])


def test_equal_posts_come_in_catalogue_order_and_a_short_catalogue_runs_out():
    (post,), history = normal(2, 1, 3)
    assert rank([history], np.tile(post, (700, 1)), 9)[0].posts.tolist() == [list(range(9))]
    assert rank([history], np.tile(post, (3, 1)), 9, [[1]])[0].posts.tolist() == [[0, 2, -1]]


def test_one_nan_score_anywhere_is_an_error():
    catalogue, history = normal(3, 700, 3)
    catalogue[433, 2] = np.nan
    with pytest.raises(DivergedError, match="NaN"):
        rank([history], catalogue, 9)


def test_more_bans_than_a_tile_holds():
    catalogue, history = normal(5, 700, 3)
    banned = np.random.default_rng(0).permutation(700)[:600].tolist()
    found, distances = rank([history], catalogue, 9, [banned], tile=64)
    distances[0, banned] = np.inf
    np.testing.assert_array_equal(found.posts, np.argsort(distances)[:, :9])


def test_a_scan_in_bfloat16_through_group_maxima_is_still_exact():
    catalogue, *histories = normal(6, 9001, 2, 5)
    catalogue[3000:3060] = histories[0][0] + 1e-2 * catalogue[3000:3060]
    catalogue[[17, 8990]] = catalogue[3007]
    found, distances = rank(histories, catalogue, 9, tile=4100, dtype="bfloat16")
    np.testing.assert_array_equal(found.posts, np.argsort(distances, kind="stable")[:, :9])
