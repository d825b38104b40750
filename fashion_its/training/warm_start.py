"""A new run's first weights, from an older model that was trained on some of its posts."""

import logging
from typing import Any

import jax
import numpy as np
import polars as pl
from flax import traverse_util

from fashion_its.errors import InputError
from fashion_its.features.ngrams import places
from fashion_its.ranking.protocols import owner_numbers
from fashion_its.runtime.tables import TABLE
from fashion_its.training.job import Job
from fashion_its.training.step import State
from fashion_its.workdir import recipe
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)


def warm_start(job: Job, older: Trained) -> State:
    """Words, items and brands that the older model lacks start as in any new run."""
    state = jax.device_get(job.first_state())
    _require_same_inputs(job, older)
    old, new = (
        traverse_util.flatten_dict(x["params"], sep="/") for x in (older.variables, state.variables)
    )
    if old.keys() != new.keys():
        raise _refusal(older, f"only one of the two has the weights {min(old.keys() ^ new.keys())}")
    for name in new:
        rows = _older_rows(job, older, name, old[name], new[name])
        carried = old[name] if rows is None else old[name][rows]
        if carried.shape != new[name].shape:
            raise _refusal(older, f"its {name} is {old[name].shape}, and ours {new[name].shape}")
        new[name] = carried if rows is None else np.where(rows[:, None] >= 0, carried, new[name])
    params = {"encoder": {}, "metric": {}} | traverse_util.unflatten_dict(new, sep="/")
    stats = state.variables["stats"] | older.variables["stats"]
    _warn_of_seen_test_posts(job, older)
    variables = state.variables | {"params": params, "stats": stats}
    return jax.device_get(job.optimizer.start(state.seed, variables))


def _older_rows(job: Job, older: Trained, name: str, old: Any, new: Any) -> np.ndarray | None:
    """For a table of tokens or of brands, each new row's place in the old one, or -1."""
    if name.endswith(TABLE):
        names = recipe.transform_of(job.method.encoder).token_names
        before, now = names(older.fitted), names(job.fitted)
        order = np.argsort(before)
        rows = np.append(order, -1)[places(before[order], now)]
        return np.pad(rows, (0, len(new) - len(rows)), constant_values=-1)
    counts = len(older.owners), len(job.owners)
    is_of_brands = (
        name.startswith("metric/") and not job.method.metric.uses_history and old.ndim == 2
    )
    if is_of_brands and (len(old), len(new)) == counts and list(job.owners) != older.owners:
        return owner_numbers(pl.Series(job.owners), older.owners)
    return None


def _require_same_inputs(job: Job, older: Trained) -> None:
    old, new = older.modalities.settings, job.modalities.settings
    for what in ("of_photos", "of_sentences", "word_vectors"):
        if getattr(old, what) != getattr(new, what):
            raise _refusal(
                older, f"its features are {getattr(old, what)}, and ours {getattr(new, what)}"
            )


def _refusal(older: Trained, difference: str) -> InputError:
    return InputError(
        f"Cannot go on from {older.workdir.path}: {difference}. Use its config and the same kinds "
        "of content, or leave --init_from out."
    )


def _warn_of_seen_test_posts(job: Job, older: Trained) -> None:
    key = ("owner", "post_id" if job.is_shared else "content")
    seen = older.owned
    if key[1] in seen and (
        count := len(job.posts.filter(part="test").join(seen.filter("trained"), key, "semi"))
    ):
        _log.warning(
            f"The older model was trained on {count:,} test posts, which flatters this one."
        )
