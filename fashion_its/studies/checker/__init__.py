"""Trying plug-ins for the faults that would otherwise show as slightly wrong rankings."""

from fashion_its.studies.checker.running import check_config, check_metric

__all__ = ["check_config", "check_metric"]
