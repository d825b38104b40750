"""Encoders, metrics, objectives and samplers: pure functions, with no I/O, meshes or configs."""

from fashion_its.models.base import Batch, Encoder, History, Metric
from fashion_its.models.objectives import Objective
from fashion_its.models.samplers import NegativeSampler
from fashion_its.runtime.columns import text_code

__all__ = ["Batch", "Encoder", "History", "Metric", "NegativeSampler", "Objective", "text_code"]
