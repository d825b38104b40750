"""A small model for studies: learned token vectors, and the distance to a set's mean."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config


def get_config() -> ConfigDict:
    return load_config(
        "default",
        {
            "features.sentences": "",
            "model.encoder": "tokens",
            "model.metric": "average",
            "model.width": 64,
            "model.dropout": 0.15,
            "train.negatives": 1000,
            "train.eval_every": 50,
            "train.patience": 100,
        },
    )
