"""What a config means: the features to compute and the method to build."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl

from fashion_its.configs import Config, load_config, override
from fashion_its.configs.loading import flatten
from fashion_its.configs.settings import OPTIONS_OF
from fashion_its.datasets import sources, synthetic
from fashion_its.errors import InputError
from fashion_its.features import column_values, extract, identity, word_vectors
from fashion_its.features.arrays import GIVEN, FeatureSettings, PostFeatures, Rows
from fashion_its.features.transforms import TRANSFORMS, Transform
from fashion_its.models.base import Encoder, Statistics
from fashion_its.models.method import Method
from fashion_its.models.objectives import Objective
from fashion_its.models.samplers import NegativeSampler
from fashion_its.posts import TableOptions
from fashion_its.runtime.columns import Columns
from fashion_its.runtime.precision import compute_dtype
from fashion_its.storage.hub import MINILM
from fashion_its.store import splits
from fashion_its.workdir import plug_ins, registry
from fashion_its.workdir.modalities import Modalities

_log = logging.getLogger(__name__)


def config_for(source: sources.Source, name: str | Config, overrides: Mapping[str, Any]) -> Config:
    """A config in which the features of the data outrank the preset's, but not the overrides."""
    config = load_config(name) if isinstance(name, str) else name
    found: dict[str, str] = {}
    if synthetic.is_synthetic(source):  # Made-up words need no downloads.
        reads_words = config.features.word_vectors or overrides.get("model.encoder") == "fusion"
        words = word_vectors.SPELLING if reads_words else ""
        found = {"word_vectors": words, "sentences": ""}
    elif stored := sources.stored_settings(source):
        found = {k: v for k, v in vars(stored).items() if v not in ("", GIVEN)}
        found = {k: v for k, v in found.items() if config.features[k] or k == "label_maps"}
        if stored.image != "whole":
            del found["photo_model"]
        if stored.image != "garments" and stored.of_sentences[1] != stored.recipe:
            del found["recipe"]  # Nothing that it holds depends on that.
    config = override(config, {f"features.{key}": value for key, value in found.items()})
    config = override(config, overrides)
    if "train.epochs" in overrides and config.train.steps:
        _log.warning("train.epochs counts only with --config.train.steps=none.")
    return config


def pinned(config: Config) -> Config:
    """The config with the files that it names identified from anywhere."""
    config = override(config, {})
    config.features.word_vectors = word_vectors.resolve(config.features.word_vectors)
    for section, key in (name.split(".") for name in registry.KINDS):
        config[section][key] = plug_ins.anchored(config[section][key])
    for key in ("word_vectors", "sentences", "photo_model", "label_maps"):
        if config.features[key] and Path(config.features[key]).is_dir():
            config.features[key] = str(Path(config.features[key]).resolve())
    if config.table.photos and Path(config.table.photos).is_dir():
        config.table.photos = str(Path(config.table.photos).resolve())
    return config


def feature_settings(config: Config) -> FeatureSettings:
    """A modality that is switched off is never computed."""
    settings = FeatureSettings(**config.features.to_dict())
    if not config.model.images:
        settings = dataclasses.replace(settings, image="", label_maps="")
    if config.model.encoder == "fusion" and not settings.word_vectors:  # It reads words.
        settings = dataclasses.replace(settings, word_vectors=MINILM)
    if not (config.model.hashtags or config.model.titles):
        settings = dataclasses.replace(settings, word_vectors="")
    if not (config.model.hashtags and config.model.titles):  # A sentence vector reads both.
        settings = dataclasses.replace(settings, sentences="")
    return settings


def table_options(config: Config, source: sources.Source = None, version: int = 2) -> TableOptions:
    """Runs of format version 1 ignored them for posts that were not in a table."""
    if version == 1 and not sources.is_table(source):
        return TableOptions()
    return TableOptions(**config.table.to_dict())


def load_features(
    source: sources.Source, config: Config, version: int = 2, items: sources.Source = None
) -> PostFeatures:
    """The posts to train on, as a run that was begun under this format version reads them."""
    options = table_options(config, source, version)
    options = dataclasses.replace(options, other_columns=bool(columns_read(config)))
    sources.require_usable_options(source, options)
    settings = feature_settings(pinned(config))
    features = sources.load_features(source, settings, options, items=items)
    extract.require_photos(features)
    if version == 1 and features.settings.sentences == GIVEN:  # It did not read text_features.
        features = extract.as_computed(features, dataclasses.replace(settings, image=""))
    return identity.as_version_1(features) if version == 1 else features


def split_posts(features: PostFeatures, config: Config) -> pl.DataFrame:
    has_text = config.model.titles or config.model.hashtags
    reads_text = has_text and transform_of(build_encoder(config)).reads != ("photos",)
    folds = splits.Folds(config.eval.folds, config.eval.fold)
    validate, hold_out = config.train.eval_every > 0, config.train.hold_out
    return splits.split_posts(features, config.protocol, validate, folds, reads_text, hold_out)


def modalities_of(features: PostFeatures, trained: Rows, config: Config) -> Modalities:
    allowed = config.model.images, config.model.hashtags, config.model.titles
    if transform_of(build_encoder(config)).needs_both:
        return Modalities.of_joint_space(features, feature_settings(config), *allowed)
    return Modalities.of(features, trained, feature_settings(config), *allowed)


def with_precision(config: Config, modalities: Modalities) -> Config:
    if config.precision == "auto" and modalities.needs_float32:
        return override(config, {"precision": "float32"})
    return config


def code_digests(config: Config) -> dict[str, str]:
    return registry.code_digests(flatten(config))


def build_encoder(config: Config, fitted: Statistics | None = None) -> Encoder:
    offered = config.model.to_dict() | {"dtype": compute_dtype(config.precision)}
    if fitted:
        offered["tokens"] = transform_of(build_encoder(config)).tokens(fitted)
    return _build("model.encoder", config, offered)


def transform_of(encoder: Encoder) -> Transform:
    if stale := {"fit", "fit_inputs", "inputs"} & set(dir(encoder)):
        raise InputError(
            f"{type(encoder).__name__}.{min(stale)} would never be called. Give work on the host "
            "as the class's `transform` (docs/plug-ins.md)."
        )
    return TRANSFORMS.get(encoder.transform, encoder.transform)


def build_method(
    config: Config,
    owners: int = 1,
    width: int = 1,
    fitted: Statistics | None = None,
    ordered: bool = False,
) -> Method:
    """`width` is that of a post's vector, and `fitted` is from the encoder's transform."""
    encoder = build_encoder(config, fitted)
    channels = encoder.learned_channels + transform_of(encoder).widths(fitted) if fitted else ()
    offered = {"owners": owners, "width": width, "channels": channels}
    offered |= transform_of(encoder).facts(fitted) if fitted else {}
    if offered.get("shares_items") and ordered:
        offered["recent_purchases"] = config.train.set_size
    return Method(encoder, _build("model.metric", config, offered))


def build_objective(config: Config) -> Objective:
    return _build("train.objective", config, {})


def build_sampler(config: Config) -> NegativeSampler:
    return _build("train.sampler", config, {})


def _build(key: str, config: Config, offered: Mapping[str, Any]) -> Any:
    return registry.build(key, config[key], config[OPTIONS_OF[key]].to_dict(), offered)


def check_names(config: Config) -> None:
    """A misspelt name or option should not wait for the features."""
    for key, options in OPTIONS_OF.items():
        registry.check_options(key, config[key], config[options])
    build_method(config)
    build_objective(config)
    build_sampler(config)


def columns_read(config: Config) -> list[Columns]:
    """Those of each plug-in that reads any."""
    readers = (build_method(config).metric, build_sampler(config))
    return [each.reads_columns for each in readers if each.reads_columns]


def columns_digest(config: Config, features: PostFeatures) -> str:
    """Of their cells, in whatever order the rows are; empty if no column is read."""
    digits = [column_values.digits(features.table, each) for each in columns_read(config)]
    if not digits:
        return ""
    return str(identity.with_digits(features.column("content"), np.hstack(digits)).sum())


def encoded_width(encoder: Encoder, batch: Any, stats: Any) -> int:
    def encode() -> Any:
        return encoder.apply(
            {"stats": stats}, batch, rngs={"params": jax.random.key(0)}, mutable=True
        )

    return sum(part.shape[1] for part in jax.tree.leaves(jax.eval_shape(encode)[0]))
