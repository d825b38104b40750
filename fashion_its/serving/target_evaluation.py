"""Measuring a model on the items that owners went on to have."""

import dataclasses
import logging

import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.ranking.item_baselines import item_baselines
from fashion_its.ranking.protocols import Cutoffs, Trials
from fashion_its.ranking.scorer import Encoded
from fashion_its.ranking.targets import COVERAGE, TARGET_CUTOFFS, target_trials
from fashion_its.serving import histories
from fashion_its.serving.evaluation import MODEL, Evaluation
from fashion_its.serving.histories import Histories
from fashion_its.store import splits, timeline
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)
ITEMS = "items"  # this protocol's name in results
_PAIR = ("owner", "post_id")


def evaluate_targets(
    model: Trained,
    history: Histories,
    targets: pl.DataFrame,
    catalogue: tuple[pl.DataFrame, Encoded],
    cutoffs: Cutoffs = (),
    baselines: bool = True,
    latest: int = 0,
    asked: tuple[str, ...] = (COVERAGE,),
) -> Evaluation:
    """`targets` holds pairs of an `owner` and a `post_id` of the catalogue.

    If `latest` is set, a set holds only that many of its owner's items.
    """
    items, encoded = catalogue
    trials, facts = trials_of(model, history, targets, items, cutoffs or TARGET_CUTOFFS, latest)
    trials = dataclasses.replace(trials, asked=asked)
    members = trials.sets._replace(ids=trials.sets.ids - len(items))
    sets = histories.as_sets(model, history.encoded, members, trials.owners, trials.ages)
    by_owner = {MODEL: trials.run(model.scorer.scores(sets, encoded))}
    if baselines:
        by_owner |= {
            name: run() for name, run in baselines_of(model, trials, history, items).items()
        }
    return Evaluation(by_owner, {"protocol": ITEMS} | trials.facts | facts)


def trials_of(
    model: Trained,
    history: Histories,
    targets: pl.DataFrame,
    items: pl.DataFrame,
    cutoffs: Cutoffs,
    latest: int = 0,
) -> tuple[Trials, dict[str, int]]:
    """The trials, whose rows are the items' and then the history's, and what they leave out."""
    listed = items.select("post_id", at=pl.int_range(pl.len()))
    ids = history.table["post_id"].gather(history.timeline["at"])
    owned = history.timeline.select("owner", ids).join(listed, "post_id")
    sought = targets.select(_PAIR).join(listed, "post_id")
    wanted = history.timeline.join(sought, "owner", "semi", maintain_order="left")
    if len(wanted):
        wanted = histories.served(model, history._replace(timeline=wanted))
    if latest:
        wanted = wanted.group_by("owner", maintain_order=True).tail(latest)
    trials = target_trials(
        wanted.with_columns(pl.col("at") + len(items)), sought, listed, cutoffs, owned
    )
    seen = sought.join(owned, _PAIR, "anti").join(_trained_pairs(model), _PAIR, "semi")
    facts = {
        "targets_not_in_catalogue": len(targets) - len(sought),
        "targets_trained_on": len(seen),
    }
    if not trials.facts["owners"]:
        raise InputError(
            f"None of the {len(targets):,} targets can be sought: "
            f"{facts['targets_not_in_catalogue']:,} are not in the catalogue, "
            f"{trials.facts['targets_in_history']:,} are in their owner's history, and "
            f"{trials.facts['owners_without_history']:,} owners have no history."
        )
    if len(seen):
        _log.warning(f"The model was trained on {len(seen):,} of the targets, which flatters it.")
    return trials, facts


def baselines_of(model: Trained, trials: Trials, history: Histories, items: pl.DataFrame) -> dict:
    posts = pl.concat(
        table.select("post_id", "title", "hashtags") for table in (items, history.table)
    )
    return item_baselines(trials, posts, model.posts.filter("trained"), _trained_pairs(model))


def _trained_pairs(model: Trained) -> pl.DataFrame:
    return model.owned.filter("trained").select(_PAIR)


def is_own(model: Trained, features: PostFeatures) -> bool:
    """Whether these are the interactions that `train` was given, with any that it left out."""
    given = timeline.timeline(features).join(model.posts, "post_id", "semi").select(_PAIR)
    own = model.interactions
    return own is not None and given.sort(_PAIR).equals(own.select(_PAIR).sort(_PAIR))


def own_test(model: Trained) -> tuple[Histories, pl.DataFrame]:
    """The items that training held out for the test, and the rest as histories."""
    assert model.interactions is not None
    is_target = model.interactions["part"] == "test"
    if not is_target.any():
        raise InputError(
            f"{model.workdir.path} held out no items for a test. Give later ones as --targets."
        )
    known = histories.of_training_data(model)
    rest = known.timeline.filter(~is_target.gather(known.timeline["position"]))
    return known._replace(timeline=rest), model.interactions.filter(is_target)


def held_out_of(
    model: Trained, features: PostFeatures, known: Histories
) -> tuple[Histories, pl.DataFrame]:
    """One item of each owner in other data, unless the model has met it, and the rest."""
    posts = timeline.timeline(features)
    targets = posts.filter(splits.one_of_each(posts, bool(timeline.order_of(features))))
    targets = targets.join(model.owned.filter(pl.col("part") != "test"), _PAIR, "anti")
    if targets.is_empty():
        raise InputError(
            f"{features.source} has no owner with 2 items, one of them new to the model. Give "
            "later items as --targets."
        )
    rest = known.timeline.join(targets, ("owner", "at"), "anti", maintain_order="left")
    return known._replace(timeline=rest), targets
