"""What the two kernels take, and how they cut it into blocks."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

# From a product for each row and from each number, all of one shape, to scores of that shape.
Reduce = Callable[[Sequence[Array], Sequence[Array]], Array]
Rows = Float[Array, "sets rows width"]
Numbers = Float[Array, "sets numbers"]
Queries = Float[Array, "queries width"]


def padded(array: Array, *multiples: int) -> Array:
    """With zeros, to a multiple of each of these sizes along its axis."""
    return jnp.pad(array, [(0, -n % size) for n, size in zip(array.shape, multiples, strict=True)])


def in_blocks(array: Float[Array, "sets rows width"], sets: int) -> Array:
    """[blocks, rows x sets, width]: in a block of sets, all first rows, then all second ones..."""
    blocks = padded(array, sets, 1, 1).reshape(-1, sets, *array.shape[1:]).swapaxes(1, 2)
    return blocks.reshape(len(blocks), -1, array.shape[2])
