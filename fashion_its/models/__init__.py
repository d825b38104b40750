"""Encoders, metrics and objectives: pure functions, with no I/O, meshes or configs."""

from fashion_its.models.base import Encoder, History, Metric
from fashion_its.models.objectives import Objective

__all__ = ["Encoder", "History", "Metric", "Objective"]
