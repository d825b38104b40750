"""The scan for a Hopper GPU, in Mosaic GPU.

A block of sets stays in shared memory while queries stream past it. Queries are the product's rows
and sets its columns, so that a thread holds all of a pair's products, and `reduce` needs no
shuffle. Two warpgroups take turns: one multiplies while the other reduces and fetches.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from fashion_its.kernels.blocks import Numbers, Queries, Reduce, Rows, in_blocks, padded
from fashion_its.runtime.shapes import ceil_div

_QUERIES, _WARPGROUPS, _SWIZZLED = 64, 2, 64
_COLUMNS, _MOST_SETS = 160, 32  # More columns would leave `reduce` too few registers.
_BLOCKS_WANTED = 1024  # several for each of the GPU's cores


def scores(
    reduce: Reduce, rows: Rows, numbers: Numbers, queries: Queries
) -> Float[Array, "sets queries"]:
    sets, count = min(max(_COLUMNS // rows.shape[1] // 8, 1) * 8, _MOST_SETS), len(queries)
    blocks = in_blocks(padded(rows.astype(jnp.bfloat16), 1, 1, _SWIZZLED), sets)
    values = in_blocks(numbers[..., None], sets).reshape(len(blocks), -1, sets)
    columns, width = blocks.shape[1:]
    all_turns = ceil_div(count, _QUERIES * _WARPGROUPS)
    turns = ceil_div(all_turns, ceil_div(_BLOCKS_WANTED, len(blocks)))
    parts = ceil_div(all_turns, turns)
    queries = padded(queries.astype(jnp.bfloat16), turns * _QUERIES * _WARPGROUPS, _SWIZZLED)

    def body(rows_in: Any, values_in: Any, queries_in: Any, out: Any, *scratch: Any) -> None:
        rows_here, values_here, queries_here, sets_ready, queries_ready = scratch
        block, part, group = map(jax.lax.axis_index, ("block", "part", "group"))

        def span(turn: Any) -> Any:
            return pl.ds(((part * _WARPGROUPS + group) * turns + turn) * _QUERIES, _QUERIES)

        def fetch(turn: Any) -> None:
            source = queries_in.at[span(turn)]
            plgpu.copy_gmem_to_smem(source, queries_here.at[group], queries_ready.at[group])

        @pl.when(group == 0)
        def _() -> None:
            plgpu.copy_gmem_to_smem(rows_in.at[block], rows_here, sets_ready)
            plgpu.copy_gmem_to_smem(values_in.at[block], values_here, sets_ready)

        fetch(0)
        plgpu.barrier_wait(sets_ready)

        def multiply(total: Any) -> Array:
            plgpu.wgmma(total, queries_here.at[group], rows_here.transpose((1, 0)))
            return total[...]

        def number(row: int) -> Array:
            return jax.lax.broadcast_in_dim(values_here[row], (_QUERIES, sets), [1])

        @pl.loop(0, turns)
        def _(turn: Any) -> None:
            plgpu.barrier_wait(queries_ready.at[group])
            products = pl.run_scoped(multiply, plgpu.ACC((_QUERIES, columns), jnp.float32))
            pl.when(turn + 1 < turns)(lambda: fetch(turn + 1))
            out[block, span(turn)] = reduce(
                [products[:, first : first + sets] for first in range(0, columns, sets)],
                [number(row) for row in range(numbers.shape[1])],
            )

    swizzled = (plgpu.TilingTransform((8, _SWIZZLED)), plgpu.SwizzleTransform(2 * _SWIZZLED))  # type: ignore[abstract]
    found = plgpu.kernel(
        body,
        out_type=jax.ShapeDtypeStruct((len(blocks), len(queries), sets), jnp.float32),
        scratch_types=[
            plgpu.SMEM((columns, width), jnp.bfloat16, transforms=swizzled),
            plgpu.SMEM(values.shape[1:], jnp.float32),
            plgpu.SMEM((_WARPGROUPS, _QUERIES, width), jnp.bfloat16, transforms=swizzled),
            plgpu.Barrier(num_arrivals=2),
            plgpu.Barrier(num_barriers=_WARPGROUPS),
        ],
        grid=(len(blocks), parts),
        grid_names=("block", "part"),
        num_threads=_WARPGROUPS,
        thread_name="group",
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Warpgroup
        ),
        kernel_name="scan",
    )(blocks, values, queries)
    return found.swapaxes(1, 2).reshape(-1, len(queries))[: len(rows), :count]
