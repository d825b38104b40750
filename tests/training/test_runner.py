import dataclasses

import jax
import numpy as np
import pytest

from fashion_its.runtime.mesh import device_mesh
from fashion_its.training import runner as runners
from fashion_its.training.runner import Runner
from tests.training.support import assert_trees_close, one_batch, small_job

STEPS = 7


@pytest.fixture(scope="module")
def job():
    return small_job(model__images=False, model__titles=False, model__metric="average")


def run(job, placement, state=None, until=STEPS):
    runner = Runner(job, device_mesh(1), state or jax.device_get(job.first_state()), placement)
    losses = []
    while runner.step < until:
        losses += list(runner.advance(until - runner.step).metrics.loss)
    return runner, losses


def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(job):
    halfway = run(job, job.placement(1), until=3)[0].state_on_host()
    states = (run(job, job.placement(1), state)[0].state_on_host() for state in (None, halfway))
    jax.tree.map(np.testing.assert_array_equal, *states)


@pytest.mark.parametrize("looped", [True, False], ids=["in-a-loop", "one-by-one"])
def test_a_step_that_needs_more_capacity_is_void_and_is_run_again(job, looped, monkeypatch):
    roomy, offsets = job.placement(1), job.inputs.words["hashtags"].offsets
    expected, expected_losses = run(job, roomy)
    if not looped:
        monkeypatch.setattr(runners, "loop_length", lambda _: None)
    drawn = [np.append(b.anchors, b.pool) for b in (one_batch(job, s) for s in range(STEPS))]
    needs = [np.diff(offsets)[rows[rows >= 0]].sum() for rows in drawn]
    assert np.argmax(needs) > 0
    words = (roomy.capacity.words[0]._replace(tokens=int(max(needs)) - 1),)
    tight = dataclasses.replace(roomy, capacity=roomy.capacity._replace(words=words))
    found, losses = run(job, tight)
    assert found.placement.capacity.words[0].tokens > max(needs)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)
    assert_trees_close(found.state_on_host().variables, expected.state_on_host().variables)
