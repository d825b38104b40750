"""What a config means: the features to compute, the inputs to use, and the method to build."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl

from fashion_its.configs import Config, load_config, override
from fashion_its.configs.base import MINILM
from fashion_its.datasets import sources, synthetic
from fashion_its.errors import InputError
from fashion_its.features import word_vectors
from fashion_its.features.arrays import FeatureSettings, LazyRows, PostFeatures, Rows
from fashion_its.features.extract import GIVEN
from fashion_its.models import registry
from fashion_its.models.base import Encoder, Statistics
from fashion_its.models.method import Method
from fashion_its.models.objectives import Objective
from fashion_its.posts import TableOptions
from fashion_its.runtime.files import BFLOAT16
from fashion_its.runtime.precision import compute_dtype


def config_for(source: sources.Source, name: str, overrides: Mapping[str, Any]) -> Config:
    """A config in which the features of the data outrank the preset's, but not the overrides."""
    config = load_config(name)
    found: dict[str, str] = {}
    if synthetic.is_synthetic(source):  # Made-up words need no downloads.
        reads_words = config.features.word_vectors or overrides.get("model.encoder") == "fusion"
        words = word_vectors.SPELLING if reads_words else ""
        found = {"word_vectors": words, "sentences": ""}
    elif stored := sources.stored_settings(source):
        found = {k: v for k, v in vars(stored).items() if v not in ("", GIVEN)}
        found = {k: v for k, v in found.items() if config.features[k] or k == "label_maps"}
    config = override(config, {f"features.{key}": value for key, value in found.items()})
    return override(config, overrides)


def pinned(config: Config) -> Config:
    """The config with the files that it names identified from anywhere."""
    config = override(config, {})
    config.features.word_vectors = word_vectors.resolve(config.features.word_vectors)
    for section, key in (("model", "encoder"), ("model", "metric"), ("train", "objective")):
        config[section][key] = registry.anchored(config[section][key])
    for key in ("word_vectors", "sentences", "label_maps"):
        if config.features[key] and Path(config.features[key]).is_dir():
            config.features[key] = str(Path(config.features[key]).resolve())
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


def table_options(config: Config) -> TableOptions:
    return TableOptions(**config.table.to_dict())


def load_features(source: sources.Source, config: Config) -> PostFeatures:
    return sources.load_features(source, feature_settings(pinned(config)), table_options(config))


@dataclasses.dataclass(frozen=True)
class Modalities:
    """What a model reads: what its config allows and its training posts had."""

    image_width: int  # 0 for none
    hashtags: bool
    title: bool
    settings: FeatureSettings  # for any further posts

    @classmethod
    def of(cls, features: PostFeatures, trained: Rows, config: Config) -> "Modalities":
        present = features.table[trained].select(
            image=pl.col("has_image").any() & config.model.images,
            hashtags=(pl.col("hashtags").list.len() > 0).any() & config.model.hashtags,
            title=(pl.col("title") != "").any() & config.model.titles,
        )
        image, hashtags, title = present.row(0)
        if not (image or hashtags or title):
            raise InputError(
                f"The training posts of {features.source} have no photo, hashtag or title that "
                "model.images, model.hashtags and model.titles allow."
            )
        settings = dataclasses.replace(
            feature_settings(config), image=features.settings.image * image
        )
        if not (hashtags or title):
            settings = dataclasses.replace(settings, word_vectors="", sentences="")
        return cls(features.dense["image"].shape[1] if image else 0, hashtags, title, settings)

    def select(self, features: PostFeatures) -> PostFeatures:
        """Just these modalities of any posts: others are dropped, and absent photos are zeros."""
        dense = {"sentence": features.dense["sentence"]} if self.settings.sentences else {}
        if width := self.image_width:
            none = LazyRows(
                (len(features), width), lambda rows: np.zeros((len(rows), width), BFLOAT16)
            )
            dense["image"] = features.dense.get("image", none)
            if dense["image"].shape[1] != width:
                raise InputError(
                    f"{features.source} has {dense['image'].shape[1]} image features a post, "
                    f"but the model was trained on {width}."
                )
        read = {"hashtags": self.hashtags, "title": self.title}
        words = {f: w for f, w in features.words.items() if read[f] and self.settings.word_vectors}
        table = features.table.with_columns(
            hashtags=pl.col("hashtags") if self.hashtags else pl.col("hashtags").list.head(0),
            title=pl.col("title") if self.title else pl.lit(""),
            has_image=pl.col("has_image") & bool(width),
        )
        return features.replace(table=table, dense=dense, words=words)


def build_encoder(config: Config) -> Encoder:
    offered = config.model.to_dict() | {"dtype": compute_dtype(config.precision)}
    return registry.build("model.encoder", config.model.encoder, {}, offered)


def build_method(
    config: Config, owners: int = 1, width: int = 1, fitted: Statistics | None = None
) -> Method:
    """`width` is that of an encoded post, and `fitted` is from the encoder's `fit_inputs`."""
    encoder = build_encoder(config)
    offered = {"owners": owners, "width": width, "channels": encoder.channels(fitted or {})}
    metric = registry.build(
        "model.metric", config.model.metric, config.model.options.to_dict(), offered
    )
    return Method(encoder, metric)


def build_objective(config: Config) -> Objective:
    return registry.build(
        "train.objective", config.train.objective, config.train.options.to_dict(), {}
    )


def check_names(config: Config) -> None:
    """A misspelt name or option should not wait for the features."""
    build_method(config)
    build_objective(config)


def encoded_width(encoder: Encoder, batch: Any, stats: Any) -> int:
    def encode() -> Any:
        return encoder.apply(
            {"stats": stats}, batch, rngs={"params": jax.random.key(0)}, mutable=True
        )

    return jax.eval_shape(encode)[0].shape[1]
