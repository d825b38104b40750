"""The best that we have for brands: a photo tower and a softmax over brands (docs/brands.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config


def get_config() -> ConfigDict:
    return load_config(
        "pcd_released",
        {
            "model.metric": "posterior",
            "model.hidden": 1024,
            "model.width": 256,
            "model.standardise": True,
            "model.dropout": 0.3,
            "train.epochs": 30,
            "train.objective": "owner_classification",
            "train.optimizer": "adamw",
            "train.learning_rate": 0.002,
            "train.weight_decay": 0.1,
            "train.average": 0.99,
        },
    )
