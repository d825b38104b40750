"""Personalized Content Discovery, made to learn from small data too (docs/brands.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config

# As its authors' code runs it, which takes some 90,000 steps to forget its random start.
_RELEASED = {
    "model.options": {},
    "model.standardise": False,
    "train.negative_source": "per_owner",
    "train.optimizer": "adadelta",
    "train.learning_rate": 1.0,
}
# The poster's other rows, as changes to this preset.
_BPR = _RELEASED | {
    "train.objective": "bpr",
    "train.options": {},
    "train.optimizer": "adamw",
    "train.learning_rate": 3e-4,
    "train.weight_decay": 0.01,
    "model.standardise": True,
}
_UNTRAINED = _RELEASED | {"model.encoder": "frozen", "train.steps": 0}
VARIANTS = {
    "pcd_released": _RELEASED,
    "random": {**_UNTRAINED, "model.metric": "random"},
    "brandavg": {**_UNTRAINED, "model.metric": "mean_cosine"},
    "dvbpr": {**_BPR, "model.metric": "dvbpr"},
    "cdl": {**_BPR, "model.metric": "cdl"},
    "npr": {**_BPR, "model.metric": "npr", "model.encoder": "projection"},
    "pcd1h": {"model.metric": "pcd1h", "model.options": {"cosine": "always"}},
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
            "model.options": {"cosine": "always", "pace": 30.0, "l1": 2e-5},
            "train.epochs": 20,
            "train.batch_size": 256,
            "train.negatives": 1,
            "train.negative_source": "in_batch",
            "train.objective": "triplet",
            "train.options": {"margin": 0.3},
            "train.optimizer": "adamw",
            "train.learning_rate": 3e-4,
            "train.decay_epochs": 0,
            "train.eval_every": 100,
        },
    )
