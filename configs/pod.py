"""`default` with 8 times the batch, 32 times the negatives and a wider taste (docs/pods.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config


def get_config() -> ConfigDict:
    return load_config(
        "default",
        {
            "model.width": 256,
            "train.batch_size": 4096,
            "train.negatives": 65_536,
            "train.negative_source": "mixed",
            "train.learning_rate": 0.02,
            "train.warmup_steps": 8,
            "train.steps": 100_000,
            "train.patience": 60,
            "train.average": 0.9,
            "train.eval_every": 20,
            "train.log_every": 10,
            "train.tile": 1024,
        },
    )
