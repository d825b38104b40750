"""Running a workdir's protocol on posts that its model has not seen."""

import dataclasses
import logging
from typing import Any

import numpy as np
import polars as pl

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, is_empty
from fashion_its.features.identity import agree
from fashion_its.ranking import measures, protocols
from fashion_its.ranking.baselines import run_baselines
from fashion_its.ranking.protocols import Cutoffs
from fashion_its.store import splits
from fashion_its.store.timeline import renumber, timeline
from fashion_its.workdir.folder import rows_of_run
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)
MODEL = "model"


@dataclasses.dataclass(frozen=True)
class Evaluation:
    by_owner: dict[str, pl.DataFrame]  # for the model and each baseline, a row an owner
    facts: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        own = self.by_owner[MODEL]
        result: dict[str, Any] = protocols.summarise(own)
        result["interval"] = {
            name: _interval(own[name].drop_nulls().to_numpy())
            for name in result
            if name not in ("medr", "coverage")
        }
        others = {n: protocols.summarise(t) for n, t in self.by_owner.items() if n != MODEL}
        cutoffs = [int(name.partition("@")[2]) for name in result if name.startswith("recall@")]
        if cutoffs:
            guess = {f"recall@{k}": min(k / self.facts["pool"], 1) for k in cutoffs}
            others = {"random guess": guess} | others
        return result | {"baselines": others} | self.facts


def _interval(values: np.ndarray) -> list[float] | None:
    half = measures.half_width(values)
    return None if half is None else np.clip(values.mean() + np.array([-half, half]), 0, 1).tolist()


def evaluate(
    model: Trained,
    features: PostFeatures,
    config: Config | None = None,
    baselines: bool = True,
    cutoffs: Cutoffs = (),
    asked: tuple[str, ...] = (),
) -> Evaluation:
    """`config` may differ from the model's own in its `eval` settings."""
    config = config or model.config
    trials, left_out = unseen_trials(model, features, config, cutoffs)
    trials = dataclasses.replace(trials, asked=asked)
    by_owner = {MODEL: trials.run(model_scores(model, features, trials))}
    if baselines:
        readable = model.modalities.select(features)
        by_owner |= run_baselines(trials, readable, model.posts.filter("trained"))
    return Evaluation(
        by_owner, {"protocol": config.protocol} | trials.facts | {"left_out": left_out}
    )


def model_scores(
    model: Trained, features: PostFeatures, trials: protocols.Trials
) -> protocols.ScoreBlocks:
    uses_history = model.method.metric.uses_history
    inputs, order = model.inputs(features), model.description.order
    scores = protocols.ModelScores(trials, inputs, model.owners, uses_history, order)
    return scores(model.scorer)


def unseen_trials(
    model: Trained, features: PostFeatures, config: Config, cutoffs: Cutoffs = ()
) -> tuple[protocols.Trials, dict[str, int]]:
    """The protocol's trials, and how many owners and posts were left out of them."""
    readable = model.readable(features.table)
    if not readable.any():
        raise InputError(f"No post of {features.source} can be ranked. {model.reads}")
    if not readable.all():
        count = f"{(~readable).sum():,} posts of {features.source}"
        _log.warning("%s have nothing that the model reads; they count as they are.", count)
    build = _brand_trials if config.protocol == splits.BRANDS else _item_to_set_trials
    trials, left_out = build(model, features, config, cutoffs)
    if not trials.facts["owners"]:
        needs = "2 posts" if build is _item_to_set_trials else f"{splits.BRAND_LEAST_POSTS} posts"
        raise InputError(
            f"{features.source} has no test owner with {needs} that can be evaluated, once "
            f"{left_out['owners']} owners and {left_out['posts']} posts that the model has seen or "
            "cannot serve are left out. Give other posts with --data."
        )
    return trials, left_out


def _is_among(known: pl.DataFrame, posts: pl.DataFrame, by: tuple[str, ...] = ()) -> pl.Series:
    """Whether each post is a known one: by its content, or by its owner, id and what it has."""
    some = posts.filter(~is_empty())
    copies = some.join(known, on=(*by, "content"), how="semi")
    named = some.join(known, on=("owner", "post_id"), suffix="_known").filter(agree("_known"))
    return posts["at"].is_in(pl.concat([copies["at"], named["at"]]).implode())


def _item_to_set_trials(
    model: Trained, features: PostFeatures, config: Config, cutoffs: Cutoffs
) -> tuple[protocols.Trials, dict[str, int]]:
    rows = rows_of_run(model.description, model.posts, features)
    if rows is not None:  # The very same posts keep the split that the model was trained with.
        posts = splits.with_split(features, model.posts[np.argsort(rows)])
        posts = posts.with_columns(new=pl.col("part") == "test")
    else:
        posts, met = timeline(features), model.posts.filter(pl.col("part") != "test")
        posts = posts.with_columns(
            trained=_is_among(met.filter("trained"), posts), met=_is_among(met, posts, ("owner",))
        )
        # A name alone proves nothing, as any table may number its owners from 1. And an owner
        # most of whose posts were trained on is a training owner under another name.
        is_new = ~pl.col("met").any() & (pl.col("trained").mean() <= 0.5)
        posts = posts.with_columns(new=is_new.over("owner"))
        if (posts["split"] == "test").any():
            posts = posts.with_columns(marked=pl.col("split").eq_missing("test"))
    left_out = {
        "owners": posts.filter(~pl.col("new"))["owner"].n_unique(),
        "posts": int(posts["trained"].sum()),
    }
    judged = pl.col("new") & (pl.col("marked") if "marked" in posts.columns else True)
    posts = renumber(posts.filter(~pl.col("trained")))
    sizes, cutoffs = (config.eval.set_size, config.eval.draws), cutoffs or protocols.RECALL_CUTOFFS
    return protocols.item_to_set_trials(posts, judged, *sizes, cutoffs=cutoffs), left_out


def _brand_trials(
    model: Trained, features: PostFeatures, config: Config, cutoffs: Cutoffs
) -> tuple[protocols.Trials, dict[str, int]]:
    posts = timeline(features)
    own_data = rows_of_run(model.description, model.posts, features) is not None
    posts = posts.with_columns(
        test=splits.is_brand_test_post(posts),
        seen=not model.config.train.hold_out
        if own_data
        else _is_among(model.posts.filter("trained"), posts),
        served=pl.col("owner").is_in(model.owners) | model.method.metric.uses_history,
    )
    left_out = {
        "owners": posts.filter(~pl.col("served"))["owner"].n_unique(),
        "posts": len(posts.filter("test", "seen")),
    }
    held_out = pl.col("test") & ~pl.col("seen")
    authors = config.eval.conventions == "authors"
    cutoffs = cutoffs or protocols.BRAND_CUTOFFS
    trials = protocols.brand_trials(
        posts, held_out, ~pl.col("test"), authors, pl.col("served"), cutoffs
    )
    return trials, left_out
