"""The best recommender that we have (docs/models.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config
from fashion_its.storage.hub import MINILM


def get_config() -> ConfigDict:
    return load_config(
        "paper",
        {
            "features.image": "whole",
            "features.word_vectors": "",
            "features.sentences": MINILM,
            "model.encoder": "taste",
            "model.metric": "taste",
            "model.width": 128,
            "model.dropout": 0.3,
            "train.steps": 5000,
            "train.patience": 300,
            "train.draw": "posts",
            "train.batch_size": 512,
            "train.least_set_size": 1,
            "train.negatives": 2000,
            "train.optimizer": "adamw",
            "train.learning_rate": 0.01,
            "train.decay_epochs": 0,
            "train.average": 0.95,
            "train.eval_every": 100,
        },
    )
