"""What a step would cost on each of many devices, found without the devices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from fashion_its.datasets import synthetic
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.runtime.mesh import simulated_mesh
from fashion_its.training import costs
from fashion_its.training.job import Job
from fashion_its.workdir import recipe

MOST_DEVICES = 4096


def estimate_steps(
    preset: str, overrides: Mapping[str, Any], devices: str, posts: int, sample: str = ""
) -> list[dict[str, Any]]:
    """A row for each device count. Memory is that of the step compiled for simulated CPUs."""
    counts = [int(word) if word.strip().isdigit() else 0 for word in devices.split(",")]
    if not 1 <= min(counts) <= max(counts) <= MOST_DEVICES or posts < 1:
        raise InputError(f"Give --devices as counts from 1 to {MOST_DEVICES}, and --posts above 0.")
    simulated_mesh(max(counts))
    sample = sample or synthetic.PAPER_SHAPE
    config = recipe.config_for(sample, preset, {"precision": "bfloat16", **overrides})
    job = Job(config, _repeated(recipe.load_features(sample, config), posts))
    rows = []
    for size in counts:
        traced = costs.trace_step(job, simulated_mesh(size))
        totals = costs.count(traced, size)
        rows.append(
            {
                "devices": size,
                "batch": job.sampler.batch_size,
                "negatives": job.sampler.pool_size(job.index),
                "memory_gb": costs.peak_bytes(traced.lower().compile()) / 1e9,
                "gflop": totals["flops"] / 1e9,
                "exchanged_mb": totals["bytes"] / 1e6,
            }
        )
    return rows


def _repeated(sample: PostFeatures, posts: int) -> PostFeatures:
    """The sample over and over, under new names, shuffled as a prepared dataset is."""
    copy, row = np.divmod(np.random.default_rng(0).permutation(posts), len(sample))
    features, owned = sample.take(row), sample.interactions
    renamed = pl.col("owner", "post_id") + "/" + pl.col("copy").cast(pl.String)
    if owned is not None:
        copies = pl.DataFrame({"copy": np.unique(copy)})
        owned = copies.join(owned, how="cross", maintain_order="left_right").with_columns(renamed)
    table = features.table.with_columns(copy=copy).with_columns(renamed)
    return features.replace(table=table, interactions=owned)
