"""The prepared folder: posts and features by column, so that a host reads only its own rows."""

import contextlib
import dataclasses
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from etils import epath

from fashion_its.errors import InputError
from fashion_its.features import word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures, Ragged
from fashion_its.runtime import files
from fashion_its.runtime.caches import cache_dir

FORMAT_VERSION = 1
MANIFEST = "fashion_its.json"
_UNFINISHED = ".unfinished"


def is_prepared(location: files.Location) -> bool:
    folder = files.locate(location)
    return folder.is_dir() and (folder / MANIFEST).exists()


def read_manifest(location: files.Location) -> dict[str, Any]:
    return files.read_manifest(files.locate(location) / MANIFEST, FORMAT_VERSION)


def require_free(target: epath.Path) -> None:
    """Refuses a place where a dataset could overwrite someone's files."""
    if not target.exists() or is_prepared(target) or (target / _UNFINISHED).exists():
        return
    if not target.is_dir() or any(not path.name.startswith(".") for path in target.iterdir()):
        raise InputError(f"{target} exists and is no prepared dataset; choose another --out.")


@contextlib.contextmanager
def publishing(target: epath.Path) -> Iterator[epath.Path]:
    """A local folder to fill, whose files then move to `target`, the manifest last."""
    remote = files.is_remote(target)
    beside = cache_dir("scratch") if remote else target.parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=beside) as staging:
        yield epath.Path(staging)
        target.mkdir(parents=True, exist_ok=True)
        (target / _UNFINISHED).write_text("")
        for stale in [target / MANIFEST, *target.glob("*.array_record-*"), *target.glob("glove-*")]:
            stale.unlink(missing_ok=True)
        for path in sorted(epath.Path(staging).iterdir(), key=lambda path: path.name == MANIFEST):
            (files.copy if remote else shutil.move)(str(path), str(target / path.name))
        (target / _UNFINISHED).unlink()


def write_folder(folder: epath.Path, features: PostFeatures, **extra: object) -> None:
    # Devices hold consecutive rows. Shuffled, an owner's posts spread their work over all of them.
    features = features.take(np.random.default_rng(0).permutation(len(features)))
    tables = {"posts": features.table, "vocabulary": features.vocabulary.to_frame("word")}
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
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder} is incomplete ({error}); prepare it again.") from error
    words = {f: Ragged(array(f"{f}-offsets")[:], array(f"{f}-words")[:]) for f in manifest["words"]}
    return PostFeatures(
        table,
        source,
        settings,
        dense={name: array(name) for name in manifest["dense"]},
        words=words,
        vocabulary=vocabulary["word"],
        word_table=array("word-table")[:] if words else None,
        notes=manifest["notes"],
    )
