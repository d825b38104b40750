import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from tests.training.support import loss_on, one_batch, small_job


def test_a_bfloat16_step_is_close_to_the_float32_one_and_not_the_same():
    exact, rounded = (small_job(precision=p, model__titles=False) for p in ("float32", "bfloat16"))
    variables, batch = exact.first_state().variables, one_batch(exact)
    # Larger weights, as the first ones give nearly the loss of chance however they are rounded.
    variables = variables | {"params": jax.tree.map(lambda p: 1.5 * p, variables["params"])}
    (loss, gradient, _), (near_loss, near_gradient, _) = (
        loss_on(1, job, variables, batch) for job in (exact, rounded)
    )
    # On a CPU the loss differs by about 0.01%, and the gradients by 1% to 3%.
    assert abs(near_loss / loss - 1) < 0.005
    for part in ("encoder", "metric"):
        ours, theirs = (ravel_pytree(tree[part])[0] for tree in (near_gradient, gradient))
        assert 1e-4 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.15
    assert {leaf.dtype for leaf in jax.tree.leaves(near_gradient)} == {np.dtype(np.float32)}
