"""Which protocol `evaluate` runs, given the data that it was named."""

from collections.abc import Mapping
from typing import Any

from fashion_its.configs import override
from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.features.arrays import is_empty
from fashion_its.ranking.protocols import Cutoffs
from fashion_its.serving import evaluation, histories, target_evaluation
from fashion_its.serving.evaluation import Evaluation
from fashion_its.serving.recommender import Recommender


def measure(
    recommender: Recommender,
    overrides: Mapping[str, Any],
    cutoffs: Cutoffs = (),
    baselines: bool = True,
    data: Source = None,
    history: Source = None,
    targets: Source = None,
    catalog: Source = None,
) -> Evaluation:
    """With `targets`, or where owners share items, it is the item protocol."""
    model, config = recommender.model, override(recommender.model.config, overrides)
    if targets is not None and data is not None:
        raise InputError("With --targets, give the owners' earlier items as --history, not --data.")
    if targets is None and history is not None:
        raise InputError("--history needs --targets: the items that its owners went on to have.")
    if targets is not None:
        sought = recommender.interactions(targets)
        catalogue = recommender.catalogue(catalog).items
        if history is None:
            known = histories.of_training_data(model)
        else:
            known = recommender.histories(history, catalogue)
    elif data is None and model.description.is_shared:
        known, sought = target_evaluation.own_test(model)
        catalogue = recommender.catalogue(catalog).items
    else:
        features = model.training_features() if data is None else recommender.features(data)
        is_bare = features.table.select(is_empty().all()).item()
        if features.interactions is None and not is_bare:
            if catalog is not None:
                raise InputError("--catalog needs --targets, or data whose owners share items.")
            return evaluation.evaluate(model, features, config, baselines, cutoffs)
        if model.description.is_shared and target_evaluation.is_own(model, features):
            return measure(recommender, overrides, cutoffs, baselines, catalog=catalog)
        catalogue = recommender.catalogue(
            data if catalog is None and not is_bare else catalog
        ).items
        known = histories.of_features(model, features, catalogue.listed)
        known, sought = target_evaluation.held_out_of(model, features, known)
    items = (catalogue.posts, catalogue.candidates.posts)
    latest = config.eval.set_size * ("eval.set_size" in overrides)
    return target_evaluation.evaluate_targets(
        model, known, sought, items, cutoffs, baselines, latest
    )
