"""Item-to-set as published, but with shared negatives and Eq. 10 repaired (docs/models.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import base


def get_config() -> ConfigDict:
    return base.get_config()
