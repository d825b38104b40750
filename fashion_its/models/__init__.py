"""Encoders, metrics and objectives: pure functions, with no I/O, meshes or configs."""

from fashion_its.models.base import Batch, Encoder, History, Metric
from fashion_its.models.objectives import Objective

__all__ = ["Batch", "Encoder", "History", "Metric", "Objective"]
