"""The prepared folder: posts and features by column, so that a host reads only its own rows."""

import dataclasses
import uuid
from typing import Any

import numpy as np
import polars as pl
from etils import epath

from fashion_its.errors import InputError
from fashion_its.features import word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures, Ragged, with_text_vector
from fashion_its.features.identity import with_content
from fashion_its.storage import files

FORMAT_VERSION = 2
MANIFEST = "fashion_its.json"
RECORDS = "fashion_posts-train.array_record-"  # and the shard's number


def is_prepared(location: files.Location) -> bool:
    folder = files.locate(location)
    return folder.is_dir() and (folder / MANIFEST).exists()


def read_manifest(location: files.Location) -> dict[str, Any]:
    return files.read_manifest(files.locate(location) / MANIFEST, FORMAT_VERSION)


def own_files(folder: epath.Path) -> set[str]:
    """The names of the files that make up the dataset in `folder`."""
    manifest = read_manifest(folder)
    arrays = [*manifest["dense"], *["word-table"] * bool(manifest["words"])]
    arrays += [f"{field}-{part}" for field in manifest["words"] for part in ("offsets", "words")]
    return {
        *(MANIFEST, "posts.parquet", "vocabulary.parquet", "dataset_info.json", "features.json"),
        *(f"{name}.npy" for name in arrays),
        *["interactions.parquet"] * manifest.get("interactions", False),
        *word_vectors.carried_files(manifest["settings"]["word_vectors"]),
        *(path.name for path in folder.glob(f"{RECORDS}{'[0-9]' * 5}-of-{'[0-9]' * 5}")),
    }


def row_order(count: int) -> np.ndarray:
    """The post that each row of the folder holds."""
    # Devices hold consecutive rows. Shuffled, an owner's posts spread their work over all of them.
    return np.random.default_rng(0).permutation(count)


def write_folder(folder: epath.Path, features: PostFeatures, **extra: object) -> None:
    features = features.take(row_order(len(features)))
    tables = {"posts": features.table, "vocabulary": features.vocabulary.to_frame("word")}
    if features.interactions is not None:
        tables["interactions"] = features.interactions
    for name, table in tables.items():
        files.write_table(folder / f"{name}.parquet", table)
    arrays = dict(features.dense)
    for field, lists in features.words.items():
        arrays |= {f"{field}-offsets": lists.offsets, f"{field}-words": lists.ids}
        arrays["word-table"] = features.word_table
    for name, array in arrays.items():
        parts = list(files.blocks(len(array), 2 * int(np.prod(array.shape[1:])))) or [slice(0)]
        files.write_array(folder / f"{name}.npy", len(array), (array[part] for part in parts))
    manifest = {
        "format_version": FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "settings": dataclasses.asdict(features.settings),
        "dense": sorted(features.dense),
        "words": sorted(features.words),
        "notes": features.notes,
        "interactions": "interactions" in tables,
    }
    files.write_json(folder / MANIFEST, manifest | extra)


def read_folder(location: files.Location, source: str) -> PostFeatures:
    folder, manifest = files.locate(location), read_manifest(location)
    settings = FeatureSettings(**manifest["settings"])

    def array(name: str) -> Any:
        return files.open_array(folder / f"{name}.npy")

    try:
        word_vectors.carry(settings.word_vectors, source=folder)
        table, vocabulary = (
            files.read_table(folder / f"{n}.parquet") for n in ("posts", "vocabulary")
        )
        is_shared = manifest.get("interactions")
        interactions = files.read_table(folder / "interactions.parquet") if is_shared else None
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder} is incomplete ({error}); prepare it again.") from error
    words = {f: Ragged(array(f"{f}-offsets")[:], array(f"{f}-words")[:]) for f in manifest["words"]}
    features = PostFeatures(
        with_text_vector(table),
        source,
        settings,
        dense={name: array(name) for name in manifest["dense"]},
        words=words,
        vocabulary=vocabulary["word"],
        word_table=array("word-table")[:] if words else None,
        notes=manifest["notes"],
        interactions=interactions,
    )
    return with_content(features) if manifest["format_version"] == 1 else features
