"""Giving posts the features that a model asks for. Each stage runs only if its setting differs."""

import dataclasses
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
from fashion_its.features.chunks import cached_rows
from fashion_its.features.identity import digests, with_content
from fashion_its.features.photos.extraction import photo_features, photo_version
from fashion_its.features.photos.label_maps import numbering_files
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.features.words import number_words
from fashion_its.posts import Posts
from fashion_its.runtime import hosts
from fashion_its.storage import hub
from fashion_its.storage.caches import file_stamps, fingerprint
from fashion_its.storage.files import BFLOAT16, Location, blocks


def from_posts(posts: Posts) -> PostFeatures:
    """Posts with no features but the table's own vectors."""
    # Until it is read, a photo is known by its file's name, which survives a move of the folder.
    paths = posts.table["image"].str.extract(r"([^/]*)$").fill_null("")
    table = posts.table.with_columns(
        position=pl.int_range(pl.len()),
        has_image=False,
        greyscale=False,
        text_vector=pl.lit(0, pl.UInt64),
        photo=pl.Series(digests(p.encode() for p in paths) * (paths != "").to_numpy()),
    )
    notes = {"left_out": posts.left_out, "messages": posts.messages}
    features = PostFeatures(table, posts.source, notes=notes, interactions=posts.interactions)
    if posts.text_features is not None:
        rows = table["text_row"].fill_null(-1).to_numpy()
        values, found = _copy_rows(
            features, posts.text_features, rows, np.dtype(np.float32), "text"
        )
        features = features.replace(
            table=table.with_columns(text_vector=found),
            settings=FeatureSettings(sentences=GIVEN),
            dense={"sentence": values},
        )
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
    if wanted.image and has_photos and has.of_photos != wanted.of_photos:
        stages.append("image")
    if wanted.word_vectors not in ("", has.word_vectors):
        stages.append("word_vectors")
    if wanted.sentences and has.sentences != GIVEN and has.of_sentences != wanted.of_sentences:
        stages.append("sentences")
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
        features = add_sentences(features, wanted)
    return features


def outside_stamp(features: PostFeatures, wanted: FeatureSettings) -> str:
    """A digest of all that the wanted features are made from, other than the table."""
    paths = features.table["image"].drop_nulls().unique().sort().to_list()
    if paths and wanted.image and GIVEN not in (wanted.image, features.settings.image):
        return settings_stamp(wanted, file_stamps(paths))
    return settings_stamp(dataclasses.replace(wanted, image=""), paths)


def settings_stamp(wanted: FeatureSettings, photos: object = None) -> str:
    """A digest of the models and label maps that features are made with, and of `photos`."""
    folders = [wanted.word_vectors, wanted.sentences]
    parts: list[object] = [photos]
    if wanted.image not in ("", GIVEN):
        parts = [photo_version(wanted), photos]
        if wanted.label_maps:
            numbering = numbering_files(Path(wanted.label_maps).expanduser())
            parts += [wanted.label_scheme, file_stamps(numbering)]
            folders.append(wanted.label_maps)
    for folder in filter(Path.is_dir, (Path(name).expanduser() for name in folders if name)):
        parts.append(file_stamps(sorted(folder.rglob("*"))))
    return fingerprint(parts)


def as_computed(features: PostFeatures, wanted: FeatureSettings) -> PostFeatures:
    """For a model that computes its features itself: to it, a table's own are mere numbers."""
    if features.settings.sentences == GIVEN and wanted.sentences != GIVEN:
        features = features.replace(
            table=features.table.with_columns(text_vector=pl.lit(0, pl.UInt64)),
            settings=dataclasses.replace(features.settings, sentences=""),
            dense={name: x for name, x in features.dense.items() if name != "sentence"},
        )
        features = complete(with_content(features), wanted)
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
    found = photo_features(paths.to_list(), wanted, shared)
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
    features: PostFeatures, matrix: Any, rows: np.ndarray, dtype: np.dtype, of: str = "image"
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
                f"{features.source}, row {row}: {of}_features must be finite and below 1e15."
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
        photo_model=made.photo_model,
        recipe=made.recipe if made.image == "garments" else features.settings.recipe,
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


def add_sentences(
    features: PostFeatures, wanted: FeatureSettings, divided: bool = False
) -> PostFeatures:
    """If it is `divided`, all hosts call this together, and each computes a share."""
    texts = features.table.select(caption()).to_series()
    if wanted.sentences == GIVEN and (texts != "").any():
        raise InputError(
            f"{features.source} has text, but the model was trained on text_features; give these "
            "posts a text_features column made in the same way."
        )
    if wanted.sentences == GIVEN:
        return features
    made = dataclasses.replace(features.settings, sentences=wanted.sentences, recipe=wanted.recipe)
    values = cached_sentences(texts, wanted, divided)
    return features.replace(settings=made, dense=features.dense | {"sentence": values})


def cached_sentences(
    texts: pl.Series, wanted: FeatureSettings, divided: bool = False
) -> np.ndarray:
    from fashion_its.features.sentences import sentence_vectors, sentence_width

    def compute(rows: np.ndarray) -> np.ndarray:
        def share(part: slice = slice(None)) -> np.ndarray:
            some = texts.gather(rows[part]).to_list()
            return sentence_vectors(some, wanted.sentences, wanted.recipe).astype(BFLOAT16)

        return hosts.divided(share, len(rows)) if divided else share()

    name = f"sentences-{fingerprint(hub.version(wanted.sentences), wanted.of_sentences[1])}"
    keys = digests(text.encode() for text in texts)
    width = sentence_width(wanted.sentences, wanted.recipe)
    return cached_rows(name, keys, width, BFLOAT16, compute, together=divided)
