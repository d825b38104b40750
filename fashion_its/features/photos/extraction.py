"""Photos' paths to features: computed once, resumable, and shared between hosts."""

import functools
import hashlib
import importlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, UInt64

from fashion_its.errors import InputError
from fashion_its.features.arrays import FeatureSettings, LazyRows
from fashion_its.features.chunks import add_chunk, folders_for, look_up
from fashion_its.features.photos.decoding import file_digest
from fashion_its.features.photos.description import FACTS, Description
from fashion_its.features.photos.label_maps import LabelMaps
from fashion_its.features.photos.parser import head_file
from fashion_its.features.photos.prefetch import in_threads, loaded_blocks
from fashion_its.runtime import hosts
from fashion_its.storage import files, hub
from fashion_its.storage.caches import fingerprint

logger = logging.getLogger(__name__)

# Each kind is a module here. Raise its number with any change to the code that alters its features.
KINDS = {"whole": 1, "garments": 1}
CHUNK_PHOTOS = 192


@dataclass(frozen=True)
class PhotoFeatures:
    """One entry a path. An unreadable photo has zeros throughout, and its reason in `problems`."""

    values: LazyRows
    problems: dict[str, str]
    readable: Bool[np.ndarray, " photos"]
    greyscale: Bool[np.ndarray, " photos"]
    garments: Bool[np.ndarray, "photos 11"]
    digest: UInt64[np.ndarray, " photos"]


def kind_of(settings: FeatureSettings) -> Any:
    """The module with `width`, `load` for one photo, `describe` for many, and `warm_up`."""
    if settings.image not in KINDS:
        raise InputError(f"features.image is {settings.image!r}; use {' or '.join(KINDS)}.")
    return importlib.import_module(f"{__package__}.{settings.image}")


def photo_version(settings: FeatureSettings) -> str:
    """Changes whenever the features of an unchanged photo would."""
    kind, model = settings.image, settings.photo_model if settings.image == "whole" else hub.DINOV2
    parts = [kind_of(settings).width(settings), KINDS[kind], hub.version(model)]
    if kind == "garments":
        parts += [hub.version(hub.VGG16), _head_digest(settings.recipe)]
    return f"{kind}-{fingerprint(*parts)}"


@functools.cache
def _head_digest(recipe: int) -> str:
    return hashlib.sha256(head_file(recipe).read_bytes()).hexdigest()


def photo_features(
    paths: Sequence[str], settings: FeatureSettings, shared: files.Location | None = None
) -> PhotoFeatures:
    """The features for each path. The hosts divide the work in a `shared` folder."""
    version, maps = photo_version(settings), None
    folders = [files.locate(shared) / version] if shared else folders_for(version, len(paths))
    if settings.label_maps and settings.image == "garments":
        maps = LabelMaps(Path(settings.label_maps).expanduser(), settings.label_scheme, paths)
    # To know photos by their content, each host of a job would have to read them all.
    distinct = list(dict.fromkeys(paths))
    states = dict(
        zip(distinct, in_threads(_file_state if shared else file_digest, distinct), strict=True)
    )
    key_of = _keys(states, maps)
    keys = np.array([key_of[path] for path in paths], np.uint64)
    shape = (kind_of(settings).width(settings), np.dtype(np.float32), FACTS)
    problems: dict[str, str] = {}

    def compute(wanted: Bool[np.ndarray, " photos"]) -> None:
        stored = look_up(folders, keys, *shape)[0]["key"] == keys
        missing = list({key_of[p]: p for p in itertools.compress(paths, wanted & ~stored)}.values())
        for chunk in _described_chunks(missing, settings, maps, problems) if missing else []:
            facts = [
                (key_of[path] if shared or digest == states[path] else 0, digest, *d[1:])
                for path, digest, d in chunk
            ]
            add_chunk(folders[0], np.array(facts, FACTS), np.stack([d.values for _, _, d in chunk]))

    mine = keys % np.uint64(jax.process_count()) == jax.process_index()
    compute(mine | (not shared))
    if shared:
        hosts.barrier()
        files.refresh(files.locate(folders[0]) / "chunk")
        compute(~mine)  # Only the photos that another host could not read are left.
    facts, values = look_up(folders, keys, *shape)
    reasons, readable = {key_of[path]: problems[path] for path in problems}, facts["key"] == keys
    problems = {
        path: reasons.get(key_of[path], "it changed while it was read")
        for path in itertools.compress(paths, ~readable)
    }
    columns = (facts[name].copy() for name in ("greyscale", "garments", "digest"))
    return PhotoFeatures(values, problems, readable, *columns)


def _described_chunks(
    paths: Sequence[str],
    settings: FeatureSettings,
    maps: LabelMaps | None,
    problems: dict[str, str],
) -> Iterator[list[tuple[str, int, Description]]]:
    """The path, digest and description of each readable photo, CHUNK_PHOTOS at a time."""
    kind = kind_of(settings)
    load = functools.partial(kind.load, settings=settings, **({"maps": maps} if maps else {}))
    for block in loaded_blocks(paths, load, CHUNK_PHOTOS, problems):
        digests, loaded = zip(*block.values(), strict=True)
        yield list(zip(block, digests, kind.describe(loaded, settings), strict=True))


def _keys(states: dict[str, Any], maps: LabelMaps | None) -> dict[str, int]:
    """Numbers that change when a photo or its label map does. Zero means `not stored`."""
    keys, unlabelled = {}, 0
    for path, state in states.items():
        parts = [state or path]
        if maps and (found := maps.find(path)):
            parts += [found.numbering, _file_state(found.path)]
        elif maps:
            unlabelled += 1
        keys[path] = int(fingerprint(parts)[:16], 16) or 1
    if maps and unlabelled:
        logger.warning(
            "%d of %d photos have no label map in %s; the built-in parser labels them.",
            *(unlabelled, len(keys), maps.folder),
        )
    return keys


def _file_state(path: str | Path) -> tuple[str | int, ...]:
    """Notices a change without reading the file, even where a copy keeps the old date."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return (str(path),)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
