"""Each way of finding negatives, sharded and in tiles, against plain loops over one table."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fashion_its import InputError
from fashion_its.runtime.mesh import device_mesh
from fashion_its.runtime.rng import choices
from fashion_its.runtime.tables import BANK
from fashion_its.store.shards import host_batch
from fashion_its.training.runner import Runner
from tests.program import assert_same_weights, run, slow, weights
from tests.training.support import assert_trees_close, one_batch, small_job
from tests.training.test_sampler import draws

SHOP = "synthetic:owners=40,posts=9,items=50,image=0"
PLAIN_SGD = {
    "model__dropout": 0,
    "train__optimizer": "sgd",
    "train__momentum": 0,
    "train__learning_rate": 0.5,
    "train__average": 0,
    "train__gradient": "full",
    "train__tile": 2,
}
STEPS = 4


def literal_log_q(job, step):
    """For each item, its expected uses as a negative, over those of the mean item."""
    train, index = job.config.train, job.index
    owners = np.bincount(index.rows, minlength=len(job.inputs))
    in_pool = owners if train.sampler == "popularity" else owners > 0
    as_positive = np.bincount(index.rows[index.anchors], minlength=len(job.inputs))
    batches = (train.negative_source != "shared") + min(step, train.memory_steps)
    pool = train.negatives * (train.negative_source != "in_batch") * (not train.hard_negatives)
    uses = pool * in_pool / in_pool.sum()
    uses = uses + batches * train.batch_size * as_positive / as_positive.sum()
    if not (train.logq and train.objective == "classification" and uses.any()):
        return np.zeros(len(uses))
    return np.log(np.maximum(uses / uses[owners > 0].mean(), 1e-30))


def literal_loss(encoded, job, batch, bank):
    train, log_q, losses = job.config.train, literal_log_q(job, int(batch.step)), []
    has_in_batch = train.negative_source != "shared"
    fresh = train.batch_size * has_in_batch + (train.hard_negatives or len(batch.pool))
    share = len(bank) * train.batch_size / fresh  # of the bank's gradient, which fresh ones take on
    pushed = (1 + share) * encoded - share * jax.lax.stop_gradient(encoded)
    in_batch = [(batch.positives[:, 0], pushed)] * has_in_batch
    for owner, history, (sought,) in zip(batch.owners, batch.history, batch.positives, strict=True):
        shares = (history >= 0) / (history >= 0).sum()
        mean, own = shares @ encoded[history], job.index.rows[job.index.owners == owner]

        def scores(rows, table, log_q, mean=mean, own=own):
            distances = ((table[rows] - mean) ** 2).sum(-1)
            return jnp.where(np.isin(rows, own), -np.inf, -distances - log_q[rows])

        rivals = [scores(batch.pool, pushed, log_q)]
        if train.hard_negatives:
            rivals = [jnp.sort(scores(batch.pool, pushed, 0 * log_q))[-train.hard_negatives :]]
        rivals = jnp.hstack(rivals + [scores(*some, log_q) for some in (*in_batch, *bank)])
        positive = -((encoded[sought] - mean) ** 2).sum()
        if train.objective == "triplet":
            losses.append(jnp.maximum(1 + rivals - positive, 0).mean())
        else:
            losses.append(jax.nn.logsumexp(jnp.append(rivals, positive)) - positive)
    return sum(losses) / len(losses)


@pytest.mark.parametrize(
    "changes",
    [
        slow({}),
        slow({"sampler": "popularity"}),
        slow({"sampler": "popularity", "logq": False}),
        slow({"negative_source": "in_batch"}),
        slow({"negative_source": "in_batch", "logq": False}),
        slow({"negative_source": "mixed", "logq": False}),
        {"negative_source": "mixed", "sampler": "popularity", "memory_steps": 2},
        slow({"memory_steps": 2}),
        slow({"memory_steps": 1, "hard_negatives": 2}),
        {"hard_negatives": 3, "negative_source": "mixed"},
        slow({"hard_negatives": 2, "batch_size": 2, "objective": "triplet"}),
    ],
    ids=lambda changes: ",".join(f"{k}={v}" for k, v in changes.items()) or "uniform",
)
def test_steps_on_eight_devices_equal_the_literal_ones(changes):
    job = small_job("quick", SHOP, **PLAIN_SGD, **{f"train__{k}": v for k, v in changes.items()})
    state = jax.device_get(job.first_state())
    runner = Runner(job, device_mesh(8), state, job.placement(8))
    posts = host_batch(job.inputs, 0, len(job.inputs), {"tokens": 2048})
    encode = jax.jit(lambda params: job.method.encode({"params": params}, posts))
    params, bank = state.variables["params"], collections.deque(maxlen=job.sampler.memory_steps)
    sample = jax.jit(job.sampler.sample)
    for step in range(STEPS):
        batch = jax.device_get(sample(job.index, np.uint32(0), np.int32(step)))
        encoded, pull_back = jax.vjp(encode, params)
        loss, slope = jax.value_and_grad(literal_loss)(encoded, job, batch, bank)
        np.testing.assert_allclose(runner.advance(1).metrics.loss, loss, rtol=1e-4)
        params = jax.tree.map(lambda p, g: p - 0.5 * g, params, *pull_back(slope))
        bank.append((batch.positives[:, 0], np.asarray(encoded)))
    assert_trees_close(runner.state_on_host().variables["params"], params, rtol=1e-3)


def test_items_are_drawn_by_their_popularity_and_log_q_says_so():
    options = {"train__sampler": "popularity", "train__sampler_options": {"exponent": 0.75}}
    job = small_job("quick", SHOP, **options)
    items = job.index.items
    uses = np.bincount(draws(job.sampler, job.index, steps=3000).pool.ravel())[items]
    expected = np.bincount(job.index.rows)[items] ** 0.75
    np.testing.assert_allclose(uses / uses.mean(), expected / expected.mean(), rtol=0.15)
    log_q = job.sampler.log_q(job.index, one_batch(job), items, items)
    np.testing.assert_allclose(np.exp(log_q), expected / expected.mean(), rtol=1e-4)


def test_a_draw_reaches_the_end_of_a_long_catalogue_and_never_a_barred_item():
    size, key = 40_000_000, np.uint32(0)
    drawn, _ = jax.jit(choices, static_argnums=2)(
        np.ones(size, np.float32), np.arange(size) % 2 == 1, 4000, key
    )
    assert (drawn % 2 == 1).all()
    np.testing.assert_allclose(np.histogram(drawn, 4, (0, size))[0], 1000, rtol=0.12)
    nothing = choices(np.zeros(3), np.array([True, False, True]), 50, key)
    assert (set(nothing[0].tolist()), nothing[1].tolist()) == ({0, 2}, [0.5, 0, 0.5])


def test_calibration_owners_meet_only_their_own_group():
    job = small_job("default", train__sampler="popularity", train__memory_steps=2)
    is_last = np.arange(len(job.index.rows)) >= job.sampler.calibration.posts
    for step in (0, 1):
        batch = one_batch(job, step)
        group = set(job.index.rows[is_last == batch.calibrating])
        assert bool(batch.calibrating) == (step == 1)
        assert set(batch.pool[batch.pool >= 0]) <= group
        met = job.sampler.may_meet(job.index, batch, job.index.owners)
        assert set(job.index.rows[np.asarray(met)]) == group


@pytest.mark.slow
def test_a_run_resumes_with_its_bank_and_serves_without_it(tmp_path):
    flags = {"config": "quick", "data": SHOP, "config.train.memory_steps": 3, "encode": False}
    flags |= {"config.train.batch_size": 5, "config.train.eval_every": 0}
    for name, lengths in {"whole": [7], "broken": [4, 7]}.items():
        for steps in lengths:
            run("train", flags, {"config.train.steps": steps}, workdir=tmp_path / name)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert not [name for name in weights(tmp_path / "whole") if BANK in name]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train__sampler": "popularity", "train__negative_source": "in_batch"}, "shared or mixed"),
        ({"train__memory_steps": 1, "train__negative_source": "per_owner"}, "memory_steps needs"),
        ({"train__hard_negatives": 1, "train__objective": "owner_classification"}, "has none"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        small_job("quick", SHOP, **changes)
