"""The layers and guarded numerics that the models share."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float

from fashion_its.runtime.precision import dot, matmul

EXCLUDED = -1e30  # A masked logit. Unlike -inf, it leaves no NaN in a gradient.
NARROW = "narrow"  # marks activations that cost much less to keep than to compute again
_TINY = 1e-12


class Dense(nn.Module):
    """A linear layer on the concatenation of its inputs, which may broadcast against each other."""

    width: int
    dtype: Any = jnp.float32
    gain: float = 1.0  # of the initial weights' variance
    mapped: bool = False  # under vmap, where `matmul` would form a weight gradient for each set

    @nn.compact
    def __call__(self, *parts: Float[Array, "*#rows _"]) -> Float[Array, "*rows width"]:
        inputs = sum(part.shape[-1] for part in parts)
        total = self.param("bias", nn.initializers.zeros, (self.width,))
        # One kernel a part: nothing is concatenated, and a frozen part needs no gradient.
        for number, part in enumerate(parts):
            init = nn.initializers.normal((self.gain / inputs) ** 0.5)
            kernel = self.param(f"kernel{number}", init, (part.shape[-1], self.width))
            if self.width == 1:
                total = total + (part * kernel[:, 0]).sum(axis=-1, keepdims=True)
            elif self.mapped:
                total = total + dot("...i,io->...o", part, kernel, self.dtype)
            else:
                total = total + matmul(part, kernel, self.dtype)
        return checkpoint_name(total, NARROW) if self.width <= 512 else total


def chained(x: Float[Array, "rows _"], first: Dense, second: Dense) -> Float[Array, "rows width"]:
    """second(first(x)), with the two kernels multiplied first: cheaper if `second` is narrow."""
    offset = second(first(jnp.zeros((1, x.shape[1]))))
    one, other = (layer.variables["params"]["kernel0"] for layer in (first, second))
    return matmul(x, matmul(one, other, first.dtype), first.dtype) + offset


class MLP(nn.Module):
    """Two layers with an activation between them."""

    widths: Sequence[int]
    dtype: Any = jnp.float32
    gain: float = 1.0  # of the second layer
    mapped: bool = False
    activation: Callable[[Array], Array] = nn.relu

    def setup(self) -> None:
        self.hidden = Dense(self.widths[0], self.dtype, 1.0, self.mapped)
        self.output = Dense(self.widths[1], self.dtype, self.gain, self.mapped)

    def __call__(self, *parts: Float[Array, "*#rows _"]) -> Float[Array, "*rows width"]:
        return self.output(self.activation(self.hidden(*parts)))


def safe_sqrt(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """A square root whose gradient at zero is zero rather than infinite."""
    return jnp.where(x > _TINY, jnp.sqrt(jnp.maximum(x, _TINY)), 0)


def l2_normalize(x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    """Rows of length one; a zero row stays zero."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    square = (x * x).sum(axis=-1, keepdims=True)
    return x * jnp.where(square > _TINY, jax.lax.rsqrt(jnp.maximum(square, _TINY)), 0)


def masked_mean(
    posts: Float[Array, "posts width"], mask: Bool[Array, " posts"]
) -> Float[Array, " width"]:
    return jnp.where(mask[:, None], posts, 0).sum(axis=0) / jnp.maximum(mask.sum(), 1)


def set_statistics(
    posts: Float[Array, "posts width"], mask: Bool[Array, " posts"]
) -> Float[Array, " four_widths"]:
    """stat(S): the mean, standard deviation, minimum and maximum of the real posts."""
    mean = masked_mean(posts, mask)
    deviation = safe_sqrt(masked_mean((posts - mean) ** 2, mask))
    low = jnp.where(mask[:, None], posts, -EXCLUDED).min(axis=0)
    high = jnp.where(mask[:, None], posts, EXCLUDED).max(axis=0)
    return jnp.where(mask.any(), jnp.concatenate([mean, deviation, low, high]), 0)
