"""Many sets against many queries, without ever writing a [sets, rows, queries] array.

A set is a few rows and a few numbers. Its score for a query is an elementwise function, `reduce`,
of those numbers and of the rows' products with the query. A kernel multiplies a block of sets by a
block of queries, applies `reduce` while the products are still on the chip, and writes the scores.
"""

from collections.abc import Callable

import jax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from fashion_its.kernels.blocks import Numbers, Queries, Reduce, Rows
from fashion_its.runtime import platforms

MOST_ROWS, MOST_WIDTH = 32, 256  # An H100's registers and shared memory hold no more.
FLOPS = "flops="  # names a kernel's result, for whoever counts a traced program's work


def has_kernel() -> bool:
    """The GPU's kernel multiplies with Hopper's own instructions."""
    kind = platforms.device().device_kind
    return platforms.platform() == "tpu" or any(name in kind for name in ("H100", "H200", "H800"))


def fits(rows: int, width: int) -> bool:
    return rows <= MOST_ROWS and width <= MOST_WIDTH


def scan(
    reduce: Reduce,
    rows: Float[Array, "rows width"],
    numbers: Float[Array, " numbers"],
    queries: Queries,
) -> Float[Array, " queries"]:
    """One set's scores. Under a `vmap` over sets it is one kernel, which has no gradient."""

    def plain(rows: Array, numbers: Array, queries: Array) -> Array:
        return reduce(list(rows @ queries.T), list(numbers))

    mapped = jax.custom_batching.custom_vmap(plain)

    @mapped.def_vmap
    def for_all(_: int, is_mapped: list[bool], *operands: Array) -> tuple[Array, bool]:
        if is_mapped != [True, True, False]:
            return jax.vmap(plain, [0 if flag else None for flag in is_mapped])(*operands), True
        flops = 2 * operands[0].size * len(operands[2])
        return checkpoint_name(kernel()(reduce, *operands), f"{FLOPS}{flops}"), True

    return mapped(rows, numbers, queries)


def kernel() -> Callable[[Reduce, Rows, Numbers, Queries], Float[Array, "sets queries"]]:
    from fashion_its.kernels import gpu, tpu

    return gpu.scores if platforms.platform() == "gpu" else tpu.scores
