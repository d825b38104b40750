"""Equal compute: each variant again, for as many steps as the reference's FLOPs would buy it."""

from collections.abc import Mapping
from typing import Any

from fashion_its.configs import override
from fashion_its.runtime.mesh import device_mesh
from fashion_its.studies.sweep.variants import Variant
from fashion_its.training import costs
from fashion_its.training.job import Job

EQUAL_STEPS, EQUAL_FLOPS = "equal steps", "equal FLOPs"


def twin_name(name: str) -> str:
    return f"{name}, {EQUAL_FLOPS}"


def twins(
    variants: list[Variant], reference: str, folds: int, stored: Mapping[str, Any]
) -> list[Variant]:
    """A study that has begun keeps its `stored` steps, as padding differs between devices."""
    others = [variant for variant in variants if variant.name != reference]
    steps = {v.name: stored.get(twin_name(v.name), {}).get("train.steps") for v in others}
    if None in steps.values():
        most, flops = _cost(next(v for v in variants if v.name == reference), folds)
        for variant in (v for v in others if steps[v.name] is None):
            steps[variant.name] = max(round(most * flops / _cost(variant, folds)[1]), 1)
    return [v.changed({"train.steps": steps[v.name]}, twin_name(v.name)) for v in others]


def _cost(variant: Variant, folds: int) -> tuple[int, float]:
    """Its steps, and the FLOPs of one on a device."""
    job, mesh = (
        Job(override(variant.training, {"eval.folds": folds}), variant.features),
        device_mesh(),
    )
    return job.steps, max(costs.count(costs.trace_step(job, mesh), mesh.size)["flops"], 1)
