"""Every setting, at the value that the item-to-set paper gives it."""

import dataclasses

from ml_collections import ConfigDict, config_dict

from fashion_its.posts.schema import TableOptions

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,
            "protocol": "item_to_set",  # or brands
            "precision": "auto",  # or bfloat16, float32
            "table": dataclasses.asdict(TableOptions()),
            "features": {
                "image": "garments",  # or whole
                "label_maps": "",  # a folder of your own label maps, in place of the parser
                "label_scheme": "lip",  # or atr; for maps whose files give no numbering
                "word_vectors": MINILM,  # a GloVe text file, a hub model, or spelling
                "sentences": "",  # a sentence encoder on the hub
            },
            "model": {
                "encoder": "fusion",
                "metric": "full",  # a name in workdir/registry.py, or your_module:YourMetric
                "options": {},  # fields of the metric
                "images": True,
                "hashtags": True,
                "titles": True,
                "attention": True,
                "gating": True,
                "standardise": True,  # centre and scale the photo features
                "width": 256,
                "hidden": 4096,  # of the photo tower
                "dropout": 0.0,
            },
            "train": {
                "steps": config_dict.placeholder(int),  # None: as many as `epochs` take
                "epochs": 900,
                "batch_size": 32,
                "set_size": 10,
                "least_set_size": 0,  # sets have from this many posts to set_size; 0: always that
                "positives": 1,  # for each set
                "negatives": 50,
                "negative_source": "shared",  # or per_owner, in_batch, mixed
                "objective": "classification",
                "options": {},  # fields of the objective
                "optimizer": "sgd",  # or adamw, adadelta
                "learning_rate": 0.001,
                "momentum": 0.95,
                "weight_decay": 0.0,  # decoupled for AdamW; L2 otherwise
                "warmup_steps": 0,
                "decay_epochs": 300,  # 0: no decay
                "decay_factor": 0.2,
                "average": 0.0,  # the decay of a moving average of the weights, which is served
                "eval_every": 250,  # 0: never, and no validation posts are held out
                "checkpoint_every": 1000,  # 0: at the end only
                "log_every": 50,
                "tile": 2048,  # negatives that a device encodes at once
                "store": "auto",  # where photo features live: device or host
                "profile": False,  # write a profiler trace of a few steps
            },
            "eval": {
                "set_size": 10,
                "draws": 50,
                "conventions": "standard",  # or authors, for the brand measures
                "folds": 0,  # cross-validate over this many groups of owners
                "fold": 0,
            },
        }
    )
