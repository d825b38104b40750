"""What a program multiplies and exchanges on each device, and how fast the machine multiplies."""

import collections
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import NamedSharding

from fashion_its.kernels import scan
from fashion_its.models.base import History
from fashion_its.models.method import of_metric
from fashion_its.ranking.fusing import can_fuse
from fashion_its.ranking.scorer import default_tiling
from fashion_its.ranking.shortlist import shortlist
from fashion_its.ranking.top_k import shortlist_length
from fashion_its.runtime import tables
from fashion_its.runtime.mesh import REPLICATED, SHARDED
from fashion_its.runtime.platforms import compiling_for, on_cpu
from fashion_its.runtime.precision import dot
from fashion_its.runtime.shapes import round_up
from fashion_its.store.shards import Store, WordLists, stored_types
from fashion_its.training.job import Job
from fashion_its.training.step import loop_length, run_steps

# How many times a ring sends the larger of a collective's operand and result past each device.
_PASSES = {"psum": 2, "pmax": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}


def best_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The fastest of a few runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - started)
    return min(times[1:])


@functools.cache
def matrix_rate(dtype: Any, repeats: int = 10) -> float:
    """FLOP/s of one large product on one device."""
    size = 2048 if on_cpu() else 8192
    values = np.random.default_rng(0).random((size, size), np.float32) - 0.5
    matrix: Any = values.astype(jax.numpy.dtype(dtype))
    if on_cpu() and matrix.dtype == np.float32:
        product = np.matmul  # XLA has half of BLAS's rate at this size.
    else:
        matrix = jax.device_put(matrix, jax.local_devices()[0])
        product = jax.jit(functools.partial(dot, "ij,jk->ik", dtype=dtype))
    return 2 * size**3 / best_seconds(lambda: product(matrix, matrix), repeats)


def ceiling(dtype: Any, repeats: int = 2) -> float:
    """FLOP/s of all devices. CPU devices share their cores, so one reaches its host's rate."""
    return matrix_rate(dtype, repeats) * (jax.process_count() if on_cpu() else jax.device_count())


def trace_step(job: Job, mesh: Any) -> Any:
    """The real training step for `mesh`, traced on shapes alone."""
    placement = job.placement(mesh.size, mesh.abstract_mesh.abstract_device.platform)

    def array(shape: tuple[int, ...], dtype: Any, specs: Any = REPLICATED) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, specs))

    rows, features = placement.rows_per_device * mesh.size, job.inputs
    types = stored_types(features, job.modalities.needs_float32)
    store = Store(
        {n: array((rows, x.shape[1]), types[n], SHARDED) for n, x in features.dense.items()},
        {
            field: WordLists(
                array((rows + mesh.size,), np.int32, SHARDED),
                array(((len(lists.ids) // mesh.size + 1) * mesh.size,), np.int32, SHARDED),
            )
            for field, lists in features.words.items()
        },
        array(np.shape(features.word_table), np.uint16) if features.words else None,  # type: ignore[arg-type]
    )
    state = tables.shapes_on(mesh, jax.eval_shape(job.first_state), placement.shards_tables)
    with compiling_for(mesh):
        index, steps = tables.shapes_on(mesh, (job.index, loop_length(1)), sharded=False)
        plan = (job.loss(placement, tried=False), job.optimizer, mesh)
        return run_steps.trace(*plan, state, store, index, {}, steps)


def trace_ranking(job: Job, mesh: Any, top: int) -> tuple[Any, int]:
    """The real scan of all the job's posts for a full batch of owners, and their number."""
    variables = of_metric(jax.eval_shape(job.first_state).variables)
    with compiling_for(mesh):
        tiling, size = default_tiling(), job.config.eval.set_size
        method = job.method.for_scan(job.config.fused_scan and can_fuse(job.method))
    owners, rows = tiling.owners(size), round_up(len(job.inputs), mesh.size)
    posts: Any = np.zeros((owners, size, job.encoded_width), "float32")
    histories = History(posts, posts[..., 0].astype(bool), posts[:, 0, 0].astype("int32"))
    profiles = jax.eval_shape(job.method.profiles, variables, histories)
    operands = tables.shapes_on(
        mesh, (variables, profiles, np.zeros((owners, 16), np.int32)), False
    )
    array = functools.partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, SHARDED))
    stored = np.int8 if method.encoder.quantised else np.float32
    candidates = array((rows, job.encoded_width), stored), array((rows,), bool)
    with compiling_for(mesh):
        plan = (method, mesh, tiling.queries, shortlist_length(top))
        return shortlist.trace(*plan, *operands, *candidates), owners


def count(traced: Any, devices: int) -> dict[str, float]:
    """Matrix-product `flops` and `bytes` sent. A loop of unknown length counts once."""
    totals: dict[str, float] = collections.defaultdict(float)
    for equation, repeats in equations(traced.jaxpr.jaxpr):
        name = equation.primitive.name
        if name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            totals["flops"] += repeats * 2 * depth * equation.outvars[0].aval.size
        elif name == "name" and equation.params["name"].startswith(scan.FLOPS):
            totals["flops"] += repeats * int(equation.params["name"].removeprefix(scan.FLOPS))
        elif name in _PASSES:
            size = max(_bytes(equation.invars), _bytes(equation.outvars))
            totals["bytes"] += repeats * _PASSES[name] * size * (devices - 1) / devices
    return totals


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    for equation in jaxpr.eqns:
        yield equation, repeats
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        is_kernel = equation.primitive.name in ("pallas_call", "mpmd_map", "core_map")
        for inner in () if is_kernel else core.jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * length)


def peak_bytes(compiled: Any) -> int:
    """What a compiled program holds on one device: its arguments, results and temporaries."""
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


def _bytes(variables: Any) -> int:
    return sum(variable.aval.size * variable.aval.dtype.itemsize for variable in variables)
