"""Personalized Content Discovery, as its authors' code runs it (docs/brands.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config

# The poster's other rows, as changes to this preset.
_BPR = {
    "train.objective": "bpr",
    "train.options": {},
    "train.optimizer": "adamw",
    "train.learning_rate": 3e-4,
    "train.weight_decay": 0.01,
    "model.standardise": True,
}
_UNTRAINED = {"model.encoder": "frozen", "train.steps": 0}
VARIANTS = {
    "random": {**_UNTRAINED, "model.metric": "random"},
    "brandavg": {**_UNTRAINED, "model.metric": "mean_cosine"},
    "dvbpr": {**_BPR, "model.metric": "dvbpr"},
    "cdl": {**_BPR, "model.metric": "cdl"},
    "npr": {**_BPR, "model.metric": "npr", "model.encoder": "projection"},
    "pcd1h": {"model.metric": "pcd1h"},
}


def get_config() -> ConfigDict:
    return load_config(
        "paper",
        {
            "protocol": "brands",
            "features.image": "whole",
            "features.word_vectors": "",
            "model.encoder": "tower",
            "model.metric": "pcd",
            "model.width": 1024,
            "model.standardise": False,
            "train.epochs": 20,
            "train.batch_size": 256,
            "train.negatives": 1,
            "train.negative_source": "per_owner",
            "train.objective": "triplet",
            "train.options": {"margin": 0.3},
            "train.optimizer": "adadelta",
            "train.learning_rate": 1.0,
            "train.decay_epochs": 0,
            "train.eval_every": 100,
        },
    )
