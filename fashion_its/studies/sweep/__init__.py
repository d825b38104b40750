"""Studies: variants of a config, each run with several seeds and compared owner by owner."""

from fashion_its.studies.sweep.running import run_study

__all__ = ["run_study"]
