"""Our best from people's photos to a shop's products (docs/shop.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config
from fashion_its.storage.hub import SIGLIP


def get_config() -> ConfigDict:
    return load_config(
        "default",
        {
            "features.photo_model": SIGLIP,
            "features.sentences": SIGLIP,
            "model.encoder": "joint",
            "model.metric": "joint",
            "train.steps": 0,  # Training only finds the centres of photos and of text.
        },
    )
