"""Item-to-set as published, but for the departures that docs/models.md lists."""

from ml_collections import ConfigDict

from fashion_its.configs.loading import unflatten


def get_config() -> ConfigDict:
    return unflatten({})  # The defaults in fashion_its/configs/settings.py are this preset.
