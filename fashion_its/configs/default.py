"""The best recommender that we have."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config


def get_config() -> ConfigDict:
    return load_config(
        "paper",
        {
            "features.image": "whole",
            "model.dropout": 0.3,
            "train.optimizer": "adamw",
            "train.steps": 1500,
        },
    )
