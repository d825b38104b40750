"""From what a user names (a table, a data frame, a prepared folder, `synthetic`) to features."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from etils import epath

from fashion_its.datasets import folder, publishing, summary, synthetic
from fashion_its.datasets import items as shared
from fashion_its.errors import InputError
from fashion_its.features import extract, word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures
from fashion_its.posts import Needs, TableOptions, read_posts, source_files
from fashion_its.posts.owners import apply_filters
from fashion_its.runtime import hosts
from fashion_its.storage import caches, files, locks, remote
from fashion_its.storage.caches import cache_dir, cache_entry, file_stamps, fingerprint

_log = logging.getLogger(__name__)
Source = Any  # a path, `synthetic`, a list of posts, or a pandas or polars data frame
_PHOTO_CHUNKS = ".fashion-its-photos"


def load_features(
    source: Source,
    settings: FeatureSettings,
    options: TableOptions,
    needs: Needs = Needs.OWNER_AND_CONTENT,
    items: Source = None,
) -> PostFeatures:
    """The posts of `source` with the wanted features, from the cache if nothing has changed.

    With `items`, the content is theirs, and `source` only says who has which.
    """
    load = functools.partial(_load, settings=settings)
    with caches.in_use():
        features = hosts.together(lambda: _with_items(load, source, items, options, needs))
    if needs.owner and (features.owners.has_nulls() or features.owners.is_empty()):
        raise InputError(f"{features.source} has posts with no owner; only a catalogue may.")
    for line in summary.problems(features):
        _log.warning(line)
    return features


def _with_items(
    load: Callable[..., PostFeatures],
    source: Source,
    items: Source,
    options: TableOptions,
    needs: Needs,
) -> PostFeatures:
    if items is None:
        return _latest(load(source, options=options, needs=needs), source, options)
    if not is_table(source):
        raise InputError(f"{source} holds its own content; leave --items out.")
    owned = shared.read_interactions(source, options)
    catalogue = load(items, options=shared.catalogue_options(options), needs=Needs.CONTENT)
    return shared.joined(owned, catalogue)


def prepare(
    source: Source,
    out: files.Location,
    settings: FeatureSettings,
    options: TableOptions,
    items: Source = None,
) -> PostFeatures:
    """Writes a prepared folder. Hosts divide the photos among them, and the first writes."""
    from fashion_its.datasets.tfds_records import write_records

    target = files.locate(out)
    hosts.on_first(lambda: publishing.require_free(target))
    require_usable_options(source, options)
    features = hosts.together(lambda: _with_items(_read, source, items, options, Needs.CONTENT))
    divided = extract.lacks(features, settings) if jax.process_count() > 1 else []

    def write() -> None:
        nonlocal features
        features = extract.complete(features, settings)
        extract.require_photos(features)
        with publishing.publishing(target) as staging:
            write_records(staging, features)
            word_vectors.carry(features.settings.word_vectors, target=staging)
            folder.write_folder(staging, features, table=_read_with(source, options))
        if (target / _PHOTO_CHUNKS).exists():
            (target / _PHOTO_CHUNKS).rmtree()

    with caches.in_use(), _removed_if_empty(target), locks.exclusive(target):
        if "sentences" in divided:
            features = extract.add_sentences(features, settings, divided=True)
        if "image" in divided:
            features = extract.add_photos(features, settings, shared=target / _PHOTO_CHUNKS)
        hosts.on_first(write)
    return features


@contextlib.contextmanager
def _removed_if_empty(target: epath.Path) -> Iterator[None]:
    existed = target.exists()
    try:
        yield
    finally:
        if not existed and hosts.is_first():
            with contextlib.suppress(OSError):
                if {path.name for path in target.iterdir()} <= {locks.LOCK_FILE}:
                    target.rmtree()


def require_usable_options(source: Source, options: TableOptions, strict: bool = True) -> None:
    """Table options other than `latest_posts` need the table, and these posts have left theirs."""
    if is_table(source):
        return
    used = _read_with(source, options)
    unused = [
        f"--config.table.{name}"
        for name, value in dataclasses.asdict(options).items()
        if value
        and name not in ("latest_posts", "other_columns")
        and value != (used or {}).get(name)
    ]
    message = (
        f"{' and '.join(unused)} cannot be applied to {source}, which is not a table. "
        "Give such options to `prepare`, with the table."
    )
    if unused and strict and used is not None:
        raise InputError(message)
    if unused:
        _log.warning(message)


def _read_with(source: Source, options: TableOptions) -> dict[str, Any] | None:
    """The options that the posts' table is read with. Format version 1 did not record them."""
    if stored_settings(source):
        return folder.read_manifest(source).get("table")
    return {} if synthetic.is_synthetic(source) else dataclasses.asdict(options)


def is_table(source: Source) -> bool:
    return not (synthetic.is_synthetic(source) or stored_settings(source))


def _latest(features: PostFeatures, source: Source, options: TableOptions) -> PostFeatures:
    """Applies `latest_posts` to posts that did not come through the table reader."""
    if not options.latest_posts or is_table(source):
        return features
    posts = features.interactions
    if posts is None:
        posts = features.table.select("owner", "position").with_row_index().sort("position")
    kept, counts = apply_filters(posts, TableOptions(latest_posts=options.latest_posts))
    if len(kept) == len(posts):
        return features
    left_out = features.notes["left_out"] | counts
    features = features.replace(notes=features.notes | {"left_out": left_out})
    if features.interactions is not None:
        return features.replace(interactions=kept)
    return features.take(np.sort(kept["index"].to_numpy()).astype(np.int64))


def keep(features: PostFeatures, target: epath.Path, options: TableOptions) -> None:
    """Stores posts that were given in memory, so that they can be read again."""
    publishing.require_free(target)
    with publishing.publishing(target) as staging:
        word_vectors.carry(features.settings.word_vectors, target=staging)
        folder.write_folder(staging, features, table=dataclasses.asdict(options))


def stored_settings(source: Source) -> FeatureSettings | None:
    """The features that a prepared folder holds."""
    if _is_path(source) and folder.is_prepared(source):
        return FeatureSettings(**folder.read_manifest(source)["settings"])
    return None


def is_named(source: Source) -> bool:
    """Whether it is a path or `synthetic`, and not held in memory."""
    return isinstance(source, str | os.PathLike)


def _is_path(source: Source) -> bool:
    return is_named(source) and not synthetic.is_synthetic(source)


def _read(source: Source, options: TableOptions, needs: Needs) -> PostFeatures:
    if synthetic.is_synthetic(source):
        return extract.from_posts(synthetic.synthetic_posts(source))
    if stored_settings(source):
        return _with_messages(folder.read_folder(source, os.fspath(source)))
    if _is_path(source) and files.is_remote(source):
        return _read(_mirrored_table(source), options, needs).replace(source=os.fspath(source))
    if files.is_remote(options.photos):
        options = dataclasses.replace(options, photos=os.fspath(remote.mirrored(options.photos)))
    return extract.from_posts(read_posts(source, options, needs))


def _mirrored_table(source: Source) -> Path:
    if not files.locate(source).exists() or files.locate(source).is_dir():
        raise InputError(
            f"{source} is no table or prepared dataset; run `prepare` with --out={source}."
        )
    return remote.mirrored(source)


def _with_messages(features: PostFeatures) -> PostFeatures:
    """Says again what the reader said when it read the table."""
    for level, text in features.notes.get("messages", []):
        _log.log(level, "%s", text)
    return features


def _load(
    source: Source, settings: FeatureSettings, options: TableOptions, needs: Needs
) -> PostFeatures:
    if not is_named(source):
        return extract.complete(_read(source, options, needs), settings)
    name = place = os.fspath(source)
    version, features = "", None
    if stored_settings(source):
        features = _read(source, options, needs)
        if not extract.lacks(features, settings):
            return features
        place, version = str(files.locate(source)), folder.read_manifest(source)["id"]
    elif _is_path(source) and files.is_remote(source):
        version = file_stamps([_mirrored_table(source)])
    elif _is_path(source):
        place, version = str(files.locate(source)), file_stamps(source_files(source, options))
    # The photo settings are in the stamp, since they mean nothing to posts with no photos.
    text_settings = settings.word_vectors, settings.of_sentences
    # A table that is both training data and a history has its features computed once.
    reading = (Needs.OWNER_AND_CONTENT if needs == Needs.OWNER_AND_EITHER else needs).value
    slot = fingerprint(folder.FORMAT_VERSION, place, text_settings, vars(options), reading)

    def stamp(posts: PostFeatures) -> list[str]:
        return [version, extract.outside_stamp(posts, settings)]

    cached, target = cache_entry("posts", slot), files.locate(cache_dir("posts") / slot)
    with filelock.FileLock(f"{target}.lock"):
        kept = folder.read_folder(cached, name) if folder.is_prepared(cached) else None
        caches.mark_used(cached)
        made_from = kept and folder.read_manifest(cached)["stamp"]
        # Which file a photo's name stands for depends on what has been downloaded by now.
        is_settled = kept and not (options.photos or kept.notes.get("unreadable"))
        if kept and is_settled and not features and made_from == stamp(kept):
            return _with_messages(kept)
        features = features or _read(source, options, needs)
        now = stamp(features)
        if kept and made_from == now:
            return kept
        if caches.is_private():
            return extract.complete(features, settings)
        with publishing.publishing(target) as staging:
            folder.write_folder(staging, extract.complete(features, settings), stamp=now)
        return folder.read_folder(target, name)
