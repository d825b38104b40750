"""Every setting: its default, the values that it takes, and what a change to it affects.

The `paper` preset is nearly the defaults. A run that is older than a setting has its default, so a
default never changes; presets do. docs/config.md says what each one means.
"""

import contextlib
import dataclasses
import enum
import json
import math
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fashion_its.errors import InputError
from fashion_its.posts.schema import TableOptions
from fashion_its.storage.hub import DINOV2, MINILM


class Affects(enum.Enum):
    MODEL = enum.auto()  # A resumed run may not change it.
    VALIDATION = enum.auto()  # A resumed run may change it, but not to or from 0.
    SCHEDULE = enum.auto()  # A resumed run may change it, but a study may not.
    TRIALS = enum.auto()  # Like MODEL, but a study's variants that differ in it share a model.
    EVALUATION = enum.auto()  # A resumed run may change it, and a study's variants share a model.
    NOTHING = enum.auto()  # No result depends on it. For a table's options, the posts' digest does.


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any  # None stands for an optional whole number
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 2**31 - 1
    affects: Affects = Affects.MODEL

    def checked(self, key: str, value: Any) -> Any:
        """The value, converted from text if it came from a flag."""
        kind = int if self.default is None else type(self.default)
        if kind is not str:
            value = value.to_dict() if isinstance(value, ConfigDict) else literal(value)
        if value is None is self.default:
            return None
        if (kind is bool and value in (0, 1)) or (kind is str and isinstance(value, Path)):
            return kind(value)
        if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
            if math.isfinite(value) and self.low <= value <= self.high and kind(value) == value:
                return kind(value)
            wanted = f"a {'whole ' * (kind is int)}number"
            wanted += f" from {self.low} to {self.high}" * math.isfinite(self.low)
        elif type(value) is not kind:
            wanted = f"a value of type {kind.__name__}"
        elif self.choices and value not in self.choices:
            wanted = f"one of {', '.join(self.choices)}"
        else:
            return value
        raise InputError(f"Config key {key} is {value!r}; give {wanted}.")


def literal(value: Any) -> Any:
    """Text as the number, truth value, list or None that it spells, if it spells one."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value.lower().replace("none", "null"))
        if re.fullmatch(r"-?(\d+\.|\.\d+|\d+(_\d{3})+)(e-?\d+)?", value):  # JSON lacks these.
            return float(value) if {".", "e"} & set(value) else int(value)
    return value


def _choice(*choices: str, affects: Affects = Affects.MODEL) -> Setting:
    return Setting(choices[0], choices, affects=affects)


_BELOW_ONE = 0.99999
SETTINGS = {
    "seed": Setting(0),
    "protocol": _choice("item_to_set", "brands"),
    "precision": _choice("auto", "bfloat16", "float32"),
    "fused_scan": Setting(True, affects=Affects.NOTHING),
    **{
        f"table.{name}": Setting(default, affects=Affects.NOTHING)
        for name, default in vars(TableOptions()).items()
        if name != "other_columns"
    },
    "features.image": _choice("garments", "whole"),
    "features.photo_model": Setting(DINOV2),
    "features.label_maps": Setting(""),
    "features.label_scheme": _choice("lip", "atr"),
    "features.word_vectors": Setting(MINILM),
    "features.sentences": Setting(""),
    "features.recipe": Setting(1, low=1, high=2),
    "model.encoder": Setting("fusion"),
    "model.encoder_options": Setting({}),
    "model.metric": Setting("full"),
    "model.options": Setting({}),
    "model.images": Setting(True),
    "model.hashtags": Setting(True),
    "model.titles": Setting(True),
    "model.attention": Setting(True),
    "model.gating": Setting(True),
    "model.standardise": Setting(True),
    "model.width": Setting(256, low=4, high=2**16),
    "model.hidden": Setting(4096),
    "model.dropout": Setting(0.0, high=_BELOW_ONE),
    "train.steps": Setting(None, affects=Affects.SCHEDULE),
    "train.epochs": Setting(900, affects=Affects.SCHEDULE),
    "train.patience": Setting(0, affects=Affects.SCHEDULE),
    "train.hold_out": Setting(True),
    "train.draw": _choice("owners", "posts"),
    "train.batch_size": Setting(32, low=1),
    "train.set_size": Setting(10, low=1),
    "train.least_set_size": Setting(0),
    "train.positives": Setting(1, low=1),
    "train.negatives": Setting(50, low=1),
    "train.negative_source": _choice("shared", "per_owner", "in_batch", "mixed"),
    "train.sampler": Setting("uniform"),
    "train.sampler_options": Setting({}),
    "train.logq": Setting(True),
    "train.hard_negatives": Setting(0, high=1024),
    "train.memory_steps": Setting(0, high=4096),
    "train.gradient": _choice("full", "auto", "sampled"),
    "train.gradient_draws": Setting(8, low=1, high=1024),
    "train.objective": Setting("classification"),
    "train.options": Setting({}),
    "train.optimizer": _choice("sgd", "adamw", "adadelta"),
    "train.learning_rate": Setting(0.001),
    "train.momentum": Setting(0.95, high=_BELOW_ONE),
    "train.weight_decay": Setting(0.0),
    "train.warmup_steps": Setting(0),
    "train.decay_epochs": Setting(300),
    "train.decay_factor": Setting(0.2, low=1e-9),
    "train.average": Setting(0.0, high=_BELOW_ONE),
    "train.eval_every": Setting(250, affects=Affects.VALIDATION),
    "train.checkpoint_every": Setting(1000, affects=Affects.NOTHING),
    "train.log_every": Setting(50, low=1, affects=Affects.SCHEDULE),
    "train.tile": Setting(2048, low=1, affects=Affects.SCHEDULE),
    "train.store": _choice("auto", "device", "host", affects=Affects.NOTHING),
    "train.tables": _choice("auto", "replicated", "sharded", affects=Affects.NOTHING),
    "train.profile": Setting(False, affects=Affects.NOTHING),
    "eval.set_size": Setting(10, low=1, affects=Affects.TRIALS),
    "eval.draws": Setting(50, low=1, affects=Affects.EVALUATION),
    "eval.conventions": _choice("standard", "authors", affects=Affects.EVALUATION),
    "eval.folds": Setting(0),
    "eval.fold": Setting(0),
}
# The keys of these are the fields of the class that another setting names.
OPTIONS_OF = {
    "model.encoder": "model.encoder_options",
    "model.metric": "model.options",
    "train.objective": "train.options",
    "train.sampler": "train.sampler_options",
}


def defaults() -> dict[str, Any]:
    return {key: setting.default for key, setting in SETTINGS.items()}


def keys_that_affect(*kinds: Affects) -> list[str]:
    return [key for key, setting in SETTINGS.items() if setting.affects in kinds]
