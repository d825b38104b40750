"""Throughput on this machine, beside the rate at which it multiplies matrices."""

import functools
import platform
import time
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fashion_its.configs import override
from fashion_its.datasets.synthetic import PAPER_SHAPE
from fashion_its.features.arrays import Ragged
from fashion_its.ranking.scorer import Scorer, Sets
from fashion_its.ranking.top_k import top_k
from fashion_its.runtime.mesh import device_mesh
from fashion_its.runtime.precision import compute_dtype
from fashion_its.training import costs
from fashion_its.training.costs import best_seconds, matrix_rate
from fashion_its.training.job import Job
from fashion_its.training.runner import Runner
from fashion_its.workdir import recipe

_NEGATIVES = (50, 1000, 16_384)
_OWNERS, _CATALOGUE_VALUES, _TOP = 128, 1 << 25, 25


def run_bench(preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)  # Compile times are to be real.
    config = recipe.config_for(PAPER_SHAPE, preset, overrides)
    features = recipe.load_features(PAPER_SHAPE, config)
    dtype = compute_dtype(config.precision)
    rates = {name: matrix_rate(name, 10) for name in ("float32", "bfloat16")}
    fixed = "train.negatives" in overrides or config.train.negative_source == "per_owner"
    paths = []
    for negatives in [config.train.negatives] if fixed else _NEGATIVES:
        job = Job(override(config, {"train.negatives": negatives}), features)
        paths.append(_training(job, costs.ceiling(dtype.name, 10)))
        if job.objective.candidates == "owners":
            break
    paths.append(_recommending(job, costs.ceiling(dtype.name, 10)))
    machine = {
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind} ({platform.machine()})",
        "jax": jax.__version__,
        "precision": dtype.name,
    }
    return {"machine": machine | {f"{k}_gflops": v / 1e9 for k, v in rates.items()}, "paths": paths}


def _training(job: Job, ceiling: float) -> dict[str, Any]:
    mesh = device_mesh()
    runner = Runner(job, mesh, jax.device_get(job.first_state()), job.placement(mesh.size))
    started = time.perf_counter()
    runner.advance(1)
    first = time.perf_counter() - started
    steps = 2 if job.sampler.posts_a_step(job.index) > 4096 else 20
    seconds = best_seconds(lambda: runner.run_until(runner.step + steps)) / steps
    return {
        "path": f"train, batch {job.sampler.batch_size}, {job.sampler.negatives:,} negatives",
        "milliseconds": seconds * 1e3,
        "per_second": job.sampler.posts_a_step(job.index) / seconds,
        "of": "posts",
        "share_of_ceiling": runner.flops / seconds / ceiling,
        "compile_seconds": first - seconds,
        "peak_memory_gb": costs.peak_bytes(runner.traced.lower().compile()) / 1e9,
    }


def _recommending(job: Job, ceiling: float) -> dict[str, Any]:
    scorer = Scorer(job.method, jax.device_get(job.first_state().variables), device_mesh())
    size = job.config.eval.set_size
    encoded = scorer.encode(job.inputs.take(np.arange(min(len(job.inputs), 8192))))
    rng = np.random.default_rng(0)
    first, second = rng.integers(len(encoded), size=(2, _CATALOGUE_VALUES // job.encoded_width))
    catalogue = scorer.place((encoded[first] / 2 + encoded[second] / 2).astype(encoded.dtype))
    members = Ragged.from_lengths(
        np.full(_OWNERS, size), rng.integers(len(encoded), size=_OWNERS * size)
    )
    sets = Sets(encoded, members, np.arange(_OWNERS) % len(job.owners))
    nothing = Ragged.from_lengths(np.zeros(_OWNERS, int), np.zeros(0))
    work = functools.partial(top_k, scorer, sets, catalogue, nothing, _TOP)
    started = time.perf_counter()
    work()
    cold, seconds = time.perf_counter() - started, best_seconds(work)
    which, profiles = next(scorer.profiles(sets))
    tile = jnp.zeros((scorer.tiling.queries, job.encoded_width))
    traced = jax.jit(job.method.scores).trace(scorer.variables, profiles, tile)
    flops_a_pair = costs.count(traced, 1)["flops"] / len(which) / len(tile)
    pairs = _OWNERS * len(catalogue.posts)
    return {
        "path": f"top-{_TOP}, {_OWNERS} owners x {len(catalogue.posts):,} posts",
        "milliseconds": seconds * 1e3,
        "per_second": pairs / seconds,
        "of": "pairs",
        "share_of_ceiling": pairs * flops_a_pair / seconds / ceiling,
        "compile_seconds": max(cold - seconds, 0),
        "peak_memory_gb": (costs.peak_bytes(traced.lower().compile()) + catalogue.shards.nbytes)
        / 1e9,
    }
