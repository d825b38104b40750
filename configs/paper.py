"""Item-to-set as published, but for the departures that docs/models.md lists."""

from ml_collections import ConfigDict

from fashion_its.configs.loading import unflatten


def get_config() -> ConfigDict:
    # The defaults in fashion_its/configs/settings.py are the rest of this preset.
    return unflatten({"train.gradient": "auto", "features.recipe": 2})
