import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from fashion_its.runtime import precision
from tests.training.support import loss_on, one_batch, small_job


@pytest.mark.slow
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


@pytest.mark.parametrize("queries_axis", [None, 0])
def test_products_under_vmap_have_the_gradient_of_a_plain_product(queries_axis):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3, 4, 5), np.float32)
    queries = rng.standard_normal((7, 5) if queries_axis is None else (3, 7, 5), np.float32)

    def gradient(product):
        mapped = jax.vmap(product, (0, queries_axis))
        return jax.grad(lambda *pair: jnp.sin(mapped(*pair)).sum(), (0, 1))(rows, queries)

    found = gradient(lambda a, b: precision.products(a, b, jnp.float32))
    for ours, plain in zip(found, gradient(lambda a, b: a @ b.T), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_one_byte_a_value_keeps_cosines_within_a_hundredth():
    vectors = np.random.default_rng(0).standard_normal((20, 256), np.float32)
    vectors = np.vstack([vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.eye(1, 256)])
    kept = np.float32(precision.as_floats(precision.quantised(vectors)))
    np.testing.assert_allclose(kept @ vectors.T, vectors @ vectors.T, atol=0.01)
