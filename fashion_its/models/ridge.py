"""Weights for a set's posts under which their blend is as close to each of them as is asked."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fashion_its.runtime.precision import dot

Vector = Float[Array, " posts"]
_MOST_ITERATIONS, _SMALL_SET = 30, 64


def ridge_weights(posts: Float[Array, "posts width"], targets: Vector, ridge: float) -> Vector:
    """(FFᵀ + λ)⁻¹ targets. Unlike a mean, it gives five near-equal posts one vote between them."""
    product = functools.partial(dot, dtype=posts.dtype)
    gram = product("kd,ld->kl", posts, posts) if len(posts) <= _SMALL_SET else None

    def times(w: Array) -> Array:
        if gram is None:
            return product("kd,d->k", posts, product("k,kd->d", w, posts)) + ridge * w
        return (gram * w).sum(axis=1) + ridge * w

    return jax.lax.custom_linear_solve(times, targets, _conjugate_gradients, symmetric=True)


def _conjugate_gradients(times: Callable[[Array], Array], right: Vector) -> Vector:
    """With a fixed number of turns, for JAX's own `cg` makes a GPU wait for the host at each.

    Batched Cholesky factorisations are no way out: several at once deadlock on a small CPU.
    """
    scale = jnp.maximum(jnp.abs(right).max(), 1e-30)  # A small gradient's squares would vanish.
    right /= scale

    def turn(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, residual, direction = state
        image, before = times(direction), (residual**2).sum()
        goes_on = before > 1e-12
        step = jnp.where(goes_on, before / (direction * image).sum(), 0)
        residual -= step * image
        kept = jnp.where(goes_on, (residual**2).sum() / before, 0)
        return solution + step * direction, residual, residual + kept * direction

    turns = min(len(right) + 2, _MOST_ITERATIONS)
    return scale * jax.lax.fori_loop(0, turns, turn, (jnp.zeros_like(right), right, right))[0]
