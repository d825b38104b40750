"""From what a user names (a table, a data frame, a prepared folder, `synthetic`) to features."""

import logging
import os
from pathlib import Path
from typing import Any

import filelock
import jax

from fashion_its.datasets import folder, summary, synthetic
from fashion_its.errors import InputError
from fashion_its.features import extract, photos, word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures
from fashion_its.posts import TableOptions, read_posts, source_files
from fashion_its.runtime import files, hosts, locks
from fashion_its.runtime.caches import cache_dir, file_stamps, fingerprint

_log = logging.getLogger(__name__)
Source = Any  # a path, `synthetic`, or a pandas or polars data frame


def load_features(
    source: Source, settings: FeatureSettings, options: TableOptions, need_owner: bool = True
) -> PostFeatures:
    """The posts of `source` with the wanted features, from the cache if nothing has changed."""
    features = hosts.together(lambda: _load(source, settings, options, need_owner))
    if need_owner and features.table["owner"].has_nulls():
        raise InputError(f"{features.source} has posts with no owner; only a catalogue may.")
    for line in summary.problems(features):
        _log.warning(line)
    return features


def prepare(
    source: Source, out: files.Location, settings: FeatureSettings, options: TableOptions
) -> PostFeatures:
    """Writes a prepared folder. Hosts divide the photos among them, and the first writes."""
    from fashion_its.datasets.tfds_records import write_records

    target = files.locate(out)
    hosts.on_first(lambda: folder.require_free(target))
    features = hosts.together(lambda: _read(source, options, need_owner=False))
    photo_chunks = target.parent / f".{target.name}-photos"
    divided = jax.process_count() > 1 and "image" in extract.lacks(features, settings)
    if divided:
        hosts.on_first(lambda: photo_chunks.mkdir(parents=True, exist_ok=True))
        locks.require_shared(photo_chunks)
        features = extract.add_photos(features, settings, shared=photo_chunks)

    def write() -> None:
        nonlocal features
        features = extract.complete(features, settings)
        with folder.publishing(target) as staging:
            write_records(staging, features)
            word_vectors.carry(features.settings.word_vectors, target=staging)
            folder.write_folder(staging, features)
        if divided:
            photo_chunks.rmtree()

    hosts.on_first(write)
    return features


def stored_settings(source: Source) -> FeatureSettings | None:
    """The features that a prepared folder holds."""
    if _is_path(source) and folder.is_prepared(source):
        return FeatureSettings(**folder.read_manifest(source)["settings"])
    return None


def _is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and not synthetic.is_synthetic(source)


def _read(source: Source, options: TableOptions, need_owner: bool) -> PostFeatures:
    if synthetic.is_synthetic(source):
        return extract.from_posts(synthetic.synthetic_posts(source))
    if stored_settings(source):
        return folder.read_folder(source, os.fspath(source))
    if _is_path(source) and files.is_remote(source):
        raise InputError(f"{source} is no prepared dataset; run `prepare` with --out={source}.")
    return extract.from_posts(read_posts(source, options, need_owner))


def _load(
    source: Source, settings: FeatureSettings, options: TableOptions, need_owner: bool
) -> PostFeatures:
    if not isinstance(source, str | os.PathLike):
        return extract.complete(_read(source, options, need_owner), settings)
    place, version = os.fspath(source), ""
    if stored_settings(source):
        stored = _read(source, options, need_owner)
        if not extract.lacks(stored, settings):
            return stored
        place, version = str(files.locate(source)), folder.read_manifest(source)["id"]
    elif _is_path(source) and not files.is_remote(source):
        place, version = str(files.locate(source)), file_stamps(source_files(source, options))
    slot = fingerprint(folder.FORMAT_VERSION, place, vars(settings), vars(options), need_owner)
    cached = files.locate(cache_dir("posts") / slot)
    with filelock.FileLock(f"{cached}.lock"):
        if folder.is_prepared(cached):
            features = folder.read_folder(cached, os.fspath(source))
            if folder.read_manifest(cached)["stamp"] == [version, _photos(features, settings)]:
                return features
        features = _read(source, options, need_owner)
        # Stamped before the photos are read, so that one which changes meanwhile is noticed.
        stamp = [version, _photos(features, settings)]
        with folder.publishing(cached) as staging:
            folder.write_folder(staging, extract.complete(features, settings), stamp=stamp)
        return folder.read_folder(cached, os.fspath(source))


def _photos(features: PostFeatures, settings: FeatureSettings) -> str:
    """A digest of all that photo features depend on."""
    paths = features.table["image"].drop_nulls().unique().sort().to_list()
    if (
        not paths
        or extract.GIVEN in (settings.image, features.settings.image)
        or not settings.image
    ):
        return ""
    label_maps = sorted(Path(settings.label_maps).rglob("*")) if settings.label_maps else []
    return photos.photo_version(settings.image) + file_stamps(paths + label_maps)
