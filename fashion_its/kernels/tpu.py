"""The scan for a TPU: sets lie along sublanes, and queries along lanes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from fashion_its.kernels.blocks import Numbers, Queries, Reduce, Rows, in_blocks, padded
from fashion_its.runtime.shapes import round_up

_SETS, _QUERIES, _LANES = 32, 512, 128


def scores(
    reduce: Reduce, rows: Rows, numbers: Numbers, queries: Queries
) -> Float[Array, "sets queries"]:
    sets, count = min(round_up(len(rows), 16), _SETS), len(queries)
    block = min(round_up(count, _LANES), _QUERIES)
    blocks = in_blocks(padded(rows.astype(jnp.bfloat16), 1, 1, _LANES), sets)
    queries = padded(queries.astype(jnp.bfloat16), block, _LANES)

    def body(rows_ref: Any, numbers_ref: Any, queries_ref: Any, scores_ref: Any) -> None:
        products = jnp.einsum(
            "rd,qd->rq", rows_ref[...], queries_ref[...], preferred_element_type=jnp.float32
        )
        values = numbers_ref[...]
        scores_ref[...] = reduce(
            [products[first : first + sets] for first in range(0, len(products), sets)],
            [values[:, column : column + 1] for column in range(values.shape[1])],
        )

    return pl.pallas_call(
        body,
        jax.ShapeDtypeStruct((len(blocks) * sets, len(queries)), jnp.float32),
        grid=(len(blocks), len(queries) // block),
        in_specs=[
            pl.BlockSpec((None, *blocks.shape[1:]), lambda s, q: (s, 0, 0)),
            pl.BlockSpec((sets, numbers.shape[1]), lambda s, q: (s, 0)),
            pl.BlockSpec((block, queries.shape[1]), lambda s, q: (q, 0)),
        ],
        out_specs=pl.BlockSpec((sets, block), lambda s, q: (s, q)),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel")),
        name="scan",
    )(blocks, padded(numbers, sets, 1), queries)[: len(rows), :count]
