"""What a step would cost on each of many devices, found without the devices."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
from jax.sharding import Mesh
from jax.stages import Traced

from fashion_its.datasets import synthetic
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.runtime.mesh import simulated_mesh
from fashion_its.storage import files
from fashion_its.studies import gpu_counts, targets
from fashion_its.training import costs
from fashion_its.training.job import Job
from fashion_its.workdir import recipe

MOST_DEVICES, _TOP = 4096, 25

Row = dict[str, Any]
Described = tuple[list[Row], Callable[[], Any]]  # and what gives the step's text


def estimate(
    preset: str,
    overrides: Mapping[str, Any],
    devices: str,
    posts: int,
    sample: str = "",
    target: str = "any",
    hlo: str = "",
) -> list[Row]:
    """Rows for each device count. `hlo` is a file for the text of the last one's step."""
    counts = [int(word) if word.strip().isdigit() else 0 for word in devices.split(",")]
    if not 1 <= min(counts) <= max(counts) <= MOST_DEVICES or posts < 1:
        raise InputError(f"Give --devices as counts from 1 to {MOST_DEVICES}, and --posts above 0.")
    if hlo and not files.locate(hlo).parent.is_dir():
        raise InputError(f"--hlo={hlo} is in a folder that does not exist.")
    make_mesh, describe = _TARGETS[target]
    meshes = {size: make_mesh(size) for size in sorted(counts, reverse=True)}
    sample = sample or synthetic.PAPER_SHAPE
    config = recipe.config_for(sample, preset, {"precision": "bfloat16", **overrides})
    job, rows = Job(config, _repeated(recipe.load_features(sample, config), posts)), []
    for size in counts:
        found, text = describe(job, meshes[size])
        rows += found
    if hlo:
        files.write_text(hlo, text())
    return rows


def _sizes(job: Job, mesh: Mesh) -> Row:
    negatives = job.sampler.pool_size(job.index)
    return {"devices": mesh.size, "batch": job.sampler.batch_size, "negatives": negatives}


def _work(traced: Traced, mesh: Mesh) -> Row:
    totals = costs.count(traced, mesh.size)
    return {"gflop": totals["flops"] / 1e9, "exchanged_mb": totals["bytes"] / 1e6}


def _on_any_device(job: Job, mesh: Mesh) -> Described:
    """Memory is that of the step compiled for simulated CPUs."""
    traced = costs.trace_step(job, mesh)
    compiled = traced.lower().compile()
    memory = {"memory_gb": costs.peak_bytes(compiled) / 1e9}
    return [_sizes(job, mesh) | memory | _work(traced, mesh)], compiled.as_text


def _on_tpu(job: Job, mesh: Mesh) -> Described:
    programs = _programs(job, mesh)
    lowered = [traced.lower(lowering_platforms=("tpu",)) for _, traced in programs]
    return [row | _work(traced, mesh) for row, traced in programs], lowered[0].as_text


def _on_h100(job: Job, mesh: Mesh) -> Described:
    rows, texts = [], []
    for row, traced in _programs(job, mesh):
        compiled, spilled = targets.compile_with_spills(traced)
        texts.append(compiled.as_text() or "")
        counts, work = gpu_counts.count(texts[-1]), _work(traced, mesh)
        limits = {
            "launches_ms": counts["kernels"] * targets.H100_LAUNCH_SECONDS * 1e3,
            "traffic_ms": counts["bytes"] / targets.H100_BYTES_A_SECOND * 1e3,
            "products_ms": work["gflop"] * 1e9 / targets.H100_FLOPS * 1e3,
        }
        row |= {"kernels": counts["kernels"], "moved_gb": counts["bytes"] / 1e9}
        row |= {"host_waits": counts["host_waits"], "spilled_bytes": spilled}
        row |= {"memory_gb": costs.peak_bytes(compiled) / 1e9} | work | limits
        rows.append(row | {"at_least_ms": max(limits.values())})
    return rows, lambda: texts[0]


def _programs(job: Job, mesh: Mesh) -> list[tuple[Row, Traced]]:
    """The step, and the scan that ranks all posts for one batch of owners."""
    step, (scan, owners) = costs.trace_step(job, mesh), costs.trace_ranking(job, mesh, _TOP)
    ranked = {"devices": mesh.size, "batch": owners, "negatives": len(job.inputs)}
    return [
        ({"program": "step"} | _sizes(job, mesh), step),
        ({"program": f"top-{_TOP}"} | ranked, scan),
    ]


_TARGETS: dict[str, tuple[Callable[[int], Mesh], Callable[[Job, Mesh], Described]]] = {
    "any": (simulated_mesh, _on_any_device),
    "h100": (targets.h100_mesh, _on_h100),
    "tpu": (targets.tpu_mesh, _on_tpu),
}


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
