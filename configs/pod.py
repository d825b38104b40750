"""`default` with 32 times the batch, a scaled learning rate and fewer steps (docs/pods.md)."""

from ml_collections import ConfigDict

from fashion_its.configs import load_config


def get_config() -> ConfigDict:
    return load_config(
        "default",
        {
            "train.batch_size": 1024,
            "train.negatives": 2048,
            "train.negative_source": "shared",
            "train.learning_rate": 0.11,  # 0.02 x √32, as Adam scales
            "train.warmup_steps": 5,
            "train.steps": 50,
            "train.average": 0.9,
            "train.eval_every": 25,
            "train.log_every": 5,
        },
    )
