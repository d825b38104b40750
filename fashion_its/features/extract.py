"""Giving posts the features that a model asks for. Each stage runs only if its setting differs."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from tqdm import tqdm

from fashion_its.errors import InputError
from fashion_its.features import word_vectors
from fashion_its.features.arrays import (
    GIVEN,
    FeatureSettings,
    PostFeatures,
    caption,
    dtype_of,
    scratch,
)
from fashion_its.features.identity import digests, with_content
from fashion_its.features.photos.extraction import photo_features, photo_version
from fashion_its.features.photos.label_maps import numbering_files
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.features.words import number_words
from fashion_its.posts import Posts
from fashion_its.runtime import hosts
from fashion_its.storage.caches import file_stamps, fingerprint
from fashion_its.storage.files import BFLOAT16, Location, blocks

_TEXTS_AT_ONCE = 100_000


def from_posts(posts: Posts) -> PostFeatures:
    """Posts with no features but the table's own `image_features`."""
    # Until it is read, a photo is known by its file's name, which survives a move of the folder.
    paths = posts.table["image"].str.extract(r"([^/]*)$").fill_null("")
    table = posts.table.with_columns(
        position=pl.int_range(pl.len()),
        has_image=False,
        greyscale=False,
        photo=pl.Series(digests(p.encode() for p in paths) * (paths != "").to_numpy()),
    )
    notes = {"left_out": posts.left_out, "messages": posts.messages}
    features = PostFeatures(table, posts.source, notes=notes, interactions=posts.interactions)
    if posts.image_features is None:
        return with_content(features)
    rows = table["feature_row"].fill_null(-1).to_numpy()
    dtype = BFLOAT16 if dtype_of(posts.image_features) == BFLOAT16 else np.dtype(np.float32)
    copies = _copy_rows(features, posts.image_features, rows, dtype)
    return _with_images(features, FeatureSettings(image=GIVEN), *copies)


def lacks(features: PostFeatures, wanted: FeatureSettings) -> list[str]:
    """The stages that `complete` would run."""
    has = features.settings
    stages = []
    has_photos = has.image != GIVEN and features.table["image"].is_not_null().any()
    made, asked = ((s.image, s.label_maps, s.label_maps and s.label_scheme) for s in (has, wanted))
    if wanted.image and has_photos and made != asked:
        stages.append("image")
    for name in ("word_vectors", "sentences"):
        if getattr(wanted, name) not in ("", getattr(has, name)):
            stages.append(name)
    return stages


def complete(features: PostFeatures, wanted: FeatureSettings) -> PostFeatures:
    """Adds what is wanted and missing."""
    stages = lacks(features, wanted)
    # Stamped before the photos are read, so that one which changes meanwhile shows.
    stamp = fingerprint(features.notes.get("stamp"), outside_stamp(features, wanted))
    features = features.replace(notes=features.notes | {"stamp": stamp})
    if "image" in stages:
        features = add_photos(features, wanted)
    if "word_vectors" in stages:
        features = _add_words(features, wanted.word_vectors)
    if "sentences" in stages:
        features = add_sentences(features, wanted.sentences)
    return features


def outside_stamp(features: PostFeatures, wanted: FeatureSettings) -> str:
    """A digest of all that the wanted features are made from, other than the table."""
    paths = features.table["image"].drop_nulls().unique().sort().to_list()
    folders = [wanted.word_vectors, wanted.sentences]
    parts: list[object] = [paths]
    if paths and wanted.image and GIVEN not in (wanted.image, features.settings.image):
        parts = [photo_version(wanted.image), file_stamps(paths)]
        if wanted.label_maps:
            numbering = numbering_files(Path(wanted.label_maps).expanduser())
            parts += [wanted.label_scheme, file_stamps(numbering)]
            folders.append(wanted.label_maps)
    for folder in filter(Path.is_dir, (Path(name).expanduser() for name in folders if name)):
        parts.append(file_stamps(sorted(folder.rglob("*"))))
    return fingerprint(parts)


def from_photos_only(features: PostFeatures, wanted: FeatureSettings) -> PostFeatures:
    """For a model that computes photo features itself: to it, any others are mere numbers."""
    if features.settings.image != GIVEN or wanted.image in ("", GIVEN):
        return features
    if features.table["image"].is_null().all():
        raise InputError(
            f"{features.source} has image_features, but the model was trained on features that it "
            f"computes from photos (features.image={wanted.image}). Add an image column, or "
            "ignore the vectors with --config.table.columns=image_features="
        )
    settings = dataclasses.replace(features.settings, image="")
    return complete(features.replace(settings=settings), wanted)


def require_photos(features: PostFeatures) -> None:
    """To train without any of a table's photos is surely a mistake, though to serve is not."""
    unreadable = features.notes.get("unreadable", [])
    if len(unreadable) > 1 and not features.table["has_image"].any():
        raise InputError(f"{features.source}: no photo can be read; the first is {unreadable[0]}")


def add_photos(
    features: PostFeatures, wanted: FeatureSettings, shared: Location | None = None
) -> PostFeatures:
    """Extracts photo features. Given a `shared` folder, the hosts divide the work."""
    if wanted.image == GIVEN:
        raise InputError(
            f"{features.source} has photos, but the model was trained on image_features; "
            "give these posts an image_features column made in the same way."
        )
    column = features.table["image"]
    paths = column.drop_nulls().unique(maintain_order=True)
    maps = {"label_maps": wanted.label_maps, "label_scheme": wanted.label_scheme}
    found = photo_features(paths.to_list(), wanted.image, shared=shared, **maps)
    rows = column.cast(pl.Enum(paths)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    rows = np.where(found.readable[rows], rows, -1)
    broken = features.table.filter(pl.col("image").is_in(list(found.problems)))
    unreadable = [
        f"row {row}: {path}: {found.problems[path]}"
        for row, path in broken.select("row", "image").rows()
    ]
    values, _ = _copy_rows(features, found.values, rows, BFLOAT16)
    present = rows >= 0
    notes: dict[str, Any] = {"unreadable": unreadable}
    if wanted.image == "garments":
        counts = found.garments[rows[present]].sum(axis=0).tolist()
        notes["garments"] = dict(zip(GARMENTS, counts, strict=True))
    features = features.replace(
        table=features.table.with_columns(greyscale=found.greyscale[rows] & present),
        notes=features.notes | notes,
    )
    return _with_images(features, wanted, values, found.digest[rows] * present)


def _copy_rows(
    features: PostFeatures, matrix: Any, rows: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """matrix[rows] and a digest of each row, with zeros where a row is -1."""
    values, photo = scratch(len(rows), matrix.shape[1], dtype), np.zeros(len(rows), np.uint64)
    having = np.flatnonzero(rows >= 0)
    having = having[np.argsort(rows[having], kind="stable")]  # Read the source front to back.
    parts = list(blocks(len(having), 8 * matrix.shape[1]))
    for part in tqdm(parts, "Copying photo features", leave=False, delay=2):
        posts = having[part]
        with np.errstate(over="ignore", invalid="ignore"):
            block = np.asarray(matrix[rows[posts]], np.float32)
        usable = np.abs(block).max(axis=1) < 1e15  # False for NaN; larger squares overflow
        if not usable.all():
            row = features.table["row"][int(posts[usable.argmin()])]
            raise InputError(
                f"{features.source}, row {row}: image_features must be finite and below 1e15."
            )
        values[posts] = packed = np.ascontiguousarray(block, dtype)
        photo[posts] = digests(packed.view(np.uint8))
    return values, photo


def _with_images(
    features: PostFeatures, made: FeatureSettings, values: np.ndarray, photo: np.ndarray
) -> PostFeatures:
    # A row of zeros is how encoders are told that there is no photo.
    zeros = digests([np.zeros(values.shape[1], values.dtype).tobytes()])
    settings = dataclasses.replace(
        features.settings,
        image=made.image,
        label_maps=made.label_maps,
        label_scheme=made.label_scheme,
    )
    table = features.table.with_columns(photo=photo, has_image=(photo != 0) & (photo != zeros))
    dense = features.dense | {"image": values}
    return with_content(features.replace(table=table, settings=settings, dense=dense))


def _add_words(features: PostFeatures, name: str) -> PostFeatures:
    source = word_vectors.open_source(name)
    words, vocabulary = number_words(features.table, source.known)
    return features.replace(
        settings=dataclasses.replace(features.settings, word_vectors=name),
        words=words,
        vocabulary=vocabulary,
        word_table=word_vectors.word_table(vocabulary, source),
    )


def add_sentences(features: PostFeatures, model: str, divided: bool = False) -> PostFeatures:
    """If it is `divided`, all hosts call this together, and each computes a share."""
    from fashion_its.features.sentences import input_table, sentence_vectors

    texts = features.table.select(caption()).to_series()
    values = scratch(len(texts), input_table(model).shape[1])

    def compute(some: list[str], rows: slice = slice(None)) -> np.ndarray:
        return sentence_vectors(some[rows], model).astype(BFLOAT16)

    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts.slice(start, _TEXTS_AT_ONCE).to_list()
        part = functools.partial(compute, some)
        values[start : start + len(some)] = hosts.divided(part, len(some)) if divided else part()
    return features.replace(
        settings=dataclasses.replace(features.settings, sentences=model),
        dense=features.dense | {"sentence": values},
    )
