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
            "model.encoder": "channels",
            "model.metric": "mix",
            "train.steps": 400,
            "train.least_set_size": 1,
            "train.positives": 2,
            "train.negatives": 192,
            "train.negative_source": "mixed",
            "train.optimizer": "adamw",
            "train.learning_rate": 0.02,
            "train.decay_epochs": 0,
            "train.average": 0.98,
            "train.eval_every": 100,
        },
    )
