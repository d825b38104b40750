"""What a model reads of a post: what its config allows and its training posts had."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import (
    GIVEN,
    FeatureSettings,
    LazyRows,
    PostFeatures,
    Rows,
    dtype_of,
    thinned,
)
from fashion_its.features.backbones import checkpoints
from fashion_its.features.words import WORD
from fashion_its.storage.files import BFLOAT16

_MOST_ROUNDING = 0.01  # of the photo features' spread; centred ones lose 0.002 to bfloat16


@dataclasses.dataclass(frozen=True)
class Modalities:
    image_width: int  # 0 for none
    hashtags: bool
    title: bool
    settings: FeatureSettings  # for any further posts
    image_dtype: str = "bfloat16"  # of the features that it was given
    needs_float32: bool = False  # in training too, as bfloat16 would blur their differences
    text_width: int = 0  # of its text_features, if it was given any

    @classmethod
    def of(
        cls,
        features: PostFeatures,
        trained: Rows,
        settings: FeatureSettings,
        images: bool,
        hashtags: bool,
        titles: bool,
    ) -> "Modalities":
        table = features.table[trained]
        images, hashtags, titles = table.select(
            images=pl.col("has_image").any() & images,
            hashtags=(pl.col("hashtags").list.len() > 0).any() & hashtags,
            titles=(pl.col("title") != "").any() & titles,
        ).row(0)
        is_given = settings.sentences and features.settings.sentences == GIVEN
        text_width = features.dense["sentence"].shape[1] if is_given else 0
        if not (images or hashtags or titles or text_width):
            raise InputError(
                f"The training posts of {features.source} have no photo, hashtag or title that "
                "model.images, model.hashtags and model.titles allow. If they are ids alone, give "
                "the table that describes them as --items."
            )
        settings = dataclasses.replace(settings, image=features.settings.image * images)
        if not (hashtags or titles):
            settings = dataclasses.replace(settings, word_vectors="", sentences="")
        if text_width:
            settings = dataclasses.replace(settings, sentences=GIVEN)
        if not images:
            return cls(0, hashtags, titles, settings, text_width=text_width)
        matrix, rows = features.dense["image"], trained[table["has_image"].to_numpy()]
        dtype = dtype_of(matrix)
        blurred = dtype != BFLOAT16 and _is_blurred(matrix[thinned(rows, 1024)])
        return cls(matrix.shape[1], hashtags, titles, settings, dtype.name, blurred, text_width)

    @classmethod
    def of_joint_space(
        cls, features: PostFeatures, settings: FeatureSettings, *allowed: bool
    ) -> "Modalities":
        has = features.settings
        is_joint = (
            all(allowed)
            and settings.image == "whole"
            and settings.sentences == settings.photo_model
        )
        if (
            not is_joint
            or GIVEN in (has.image, has.sentences)
            or checkpoints.family(settings.sentences) != "siglip"
        ):
            raise InputError(
                "This model compares photos with words. It needs features.image=whole, one SigLIP "
                "model as both features.photo_model and features.sentences, and no modality "
                f"switched off. {features.source} may have no vectors of its own, and if it is a "
                "prepared folder, prepare it with --config=shop."
            )
        return cls(features.dense["sentence"].shape[1], True, True, settings)

    def select(self, features: PostFeatures) -> PostFeatures:
        """Just these modalities of any posts: others are dropped, and absent photos are zeros."""
        dense = {}
        if self.text_width:
            dense["sentence"] = _of_width(features, "sentence", self.text_width, "float32")
        elif self.settings.sentences:
            dense["sentence"] = features.dense["sentence"]
        if width := self.image_width:
            dense["image"] = _of_width(features, "image", width, self.image_dtype)
        read = {"hashtags": self.hashtags, "title": self.title}
        words = {f: w for f, w in features.words.items() if read[f] and self.settings.word_vectors}
        table = features.table.with_columns(
            hashtags=pl.col("hashtags") if self.hashtags else pl.col("hashtags").list.head(0),
            title=pl.col("title") if self.title else pl.lit(""),
            has_image=pl.col("has_image") & bool(width),
        )
        return features.replace(table=table, dense=dense, words=words, settings=self.settings)

    def readable(self, reads: tuple[str, ...]) -> dict[str, pl.Expr]:
        """For each column that an encoder `reads`, whether a post has anything in it."""
        columns = {}
        if self.image_width and "photos" in reads:
            given = self.settings.image == GIVEN
            columns["image_features" if given else "image"] = pl.col("has_image")
        if self.text_width and "text" in reads:
            columns["text_features"] = pl.col("text_vector") != 0
        if {"text", "words"} & set(reads):
            pattern = "." if "text" in reads else WORD
            reads_both = "text" in reads and self.settings.sentences
            texts = {"title": pl.col("title"), "hashtags": pl.col("hashtags").list.join(" ")}
            for name, text in texts.items():
                if getattr(self, name) or reads_both:
                    columns[name] = text.str.contains(pattern)
        return columns


def _of_width(features: PostFeatures, name: str, width: int, dtype: str) -> Any:
    none = LazyRows((len(features), width), lambda rows: np.zeros((len(rows), width), dtype))
    matrix = features.dense.get(name, none)
    if matrix.shape[1] != width:
        kind = "text" if name == "sentence" else name
        raise InputError(
            f"{features.source} has {matrix.shape[1]} {kind} features a post, but the model was "
            f"trained on {width}."
        )
    return matrix


def _is_blurred(images: np.ndarray) -> bool:
    rounding = images.astype(BFLOAT16).astype(np.float64) - images
    spread = images - images.mean(axis=0, dtype=np.float64)
    return bool(np.linalg.norm(rounding) > _MOST_ROUNDING * np.linalg.norm(spread))
