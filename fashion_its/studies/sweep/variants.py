"""A study's variants on some data: their configs and features, and which of them differ."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fashion_its.configs import Config, override
from fashion_its.configs.loading import changed, flatten
from fashion_its.configs.settings import Affects, keys_that_affect
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.features.identity import data_digest
from fashion_its.storage.caches import fingerprint
from fashion_its.store import splits
from fashion_its.studies.sweep.definition import Changes
from fashion_its.workdir import recipe

_MODALITY_KEYS = ("model.images", "model.hashtags", "model.titles")


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    config: Config
    training: Config  # without the variant's own changes to the evaluation
    features: PostFeatures
    digest: str  # of the posts
    settings: dict[str, Any]  # that decide its results
    sets_size: bool  # whether eval.set_size was given; if not, shared items count in full

    def changed(self, changes: Changes, name: str = "") -> "Variant":
        config, training = (override(each, changes) for each in (self.config, self.training))
        new = {"config": config, "training": training, "settings": self.settings | changes}
        return dataclasses.replace(self, name=name or self.name, **new)

    def at_rate(self, rate: float) -> "Variant":
        return self.changed({"train.learning_rate": rate})

    @functools.cached_property
    def code(self) -> list[object]:
        """What results depend on beyond the settings. A change repeats the runs that it affects."""
        plug_ins = recipe.code_digests(self.config)
        if columns := recipe.columns_digest(self.config, self.features):
            plug_ins["columns"] = columns
        # Under format version 1, a brand's history kept copies of its test posts.
        return [plug_ins] * bool(plug_ins) + [2] * (self.config.protocol == splits.BRANDS)


class Configs(NamedTuple):
    final: Config
    training: Config
    features: Config
    sets_size: bool


def variant_configs(
    name: str, own: Changes, data: str, preset: str, shared: Changes, overrides: Mapping[str, Any]
) -> Configs:
    """A variant's own changes outrank the user's overrides, which outrank the shared ones."""
    own = dict(own)
    try:
        base = recipe.config_for(data, own.pop("config", preset), {**shared, **overrides})
        final = recipe.pinned(override(base, own))
        recipe.check_names(final)
    except InputError as error:
        raise InputError(f"Variant {name!r}: {error}") from error
    before, after = flatten(base), flatten(final)
    training = override(
        final, {key: before[key] for key in keys_that_affect(Affects.TRIALS, Affects.EVALUATION)}
    )
    # Variants that leave a modality out share the features, and so the split, of the others.
    features = override(final, {key: before[key] or after[key] for key in _MODALITY_KEYS})
    return Configs(final, training, features, "eval.set_size" in {*own, *shared, *overrides})


def with_features(
    data: str, configs: Mapping[str, Configs], manifest: Mapping[str, Any], items: str
) -> list[Variant]:
    """Each distinct kind of features is loaded once."""
    loaded: dict[str, tuple[PostFeatures, str]] = {}
    variants, stored = [], manifest["variants"]
    for name, (final, training, source, sets_size) in configs.items():
        wanted = recipe.feature_settings(source), recipe.table_options(source)
        if (key := fingerprint(wanted, bool(recipe.columns_read(source)))) not in loaded:
            features = recipe.load_features(data, source, manifest["begun_under"], items or None)
            loaded[key] = features, data_digest(features)
        settings = flatten(final) | {"data": loaded[key][1]}
        for inert in keys_that_affect(Affects.NOTHING):
            del settings[inert]
        # A setting that is newer than the study must not rename its results.
        before = stored.get(name, settings)
        settings = {k: v for k, v in settings.items() if k in before or k in changed({k: v})}
        variants.append(Variant(name, final, training, *loaded[key], settings, sets_size))
    return variants


def distinct(
    variants: list[Variant], folds: int
) -> tuple[list[Variant], dict[str, str], list[str]]:
    """The variants that the data tells apart, the one that stands for each, and why."""
    kept: dict[str, Variant] = {}
    stand_ins, notes = {}, []
    for variant in variants:
        try:
            effective = _effective(variant, folds)
        except InputError as error:
            if variant is variants[-1] and not kept:
                raise
            notes.append(f"Skipped “{variant.name}”. {error}")
            continue
        twin = kept.setdefault(fingerprint(effective), variant)
        stand_ins[variant.name] = twin.name
        if twin is not variant:
            notes.append(f"Skipped “{variant.name}”: on this data it is the same as “{twin.name}”.")
        elif (most := effective["train.negatives"]) < variant.config.train.negatives:
            notes.append(f"“{variant.name}” has every training post as a negative: {most:,}.")
    return list(kept.values()), stand_ins, notes


def _effective(variant: Variant, folds: int) -> dict[str, Any]:
    """A variant's settings, less what makes no difference on its data."""
    config, features = variant.config, variant.features
    trained = [
        recipe.split_posts(features, override(config, {"eval.folds": folds, "eval.fold": fold}))
        .filter("trained")["at"]
        .unique(maintain_order=True)
        .to_numpy()
        for fold in range(folds or 1)
    ]
    used = recipe.modalities_of(features, np.concatenate(trained), config)
    read = (bool(used.image_width), used.hashtags, used.title)
    encoder = recipe.build_encoder(config)
    if features.interactions is None and config.train.sampler == "popularity":
        raise InputError("Its negatives go by popularity, and no two owners share a post.")
    return flatten(config) | {
        **dict.fromkeys(keys_that_affect(Affects.NOTHING)),
        "data": variant.digest,
        **dict(zip(_MODALITY_KEYS, read, strict=True)),
        "model.attention": getattr(encoder, "attention", False) and any(read[1:]),
        "model.gating": getattr(encoder, "gating", False) and sum(read) > 1,
        "train.negatives": min(config.train.negatives, max(map(len, trained))),
    }
