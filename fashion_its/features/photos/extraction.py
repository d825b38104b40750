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

import jax
import numpy as np
from jaxtyping import Bool, UInt64

from fashion_its.errors import InputError
from fashion_its.features.arrays import LazyRows
from fashion_its.features.photos.chunks import FACTS, Description, add_chunk, look_up
from fashion_its.features.photos.label_maps import LabelMaps
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.features.photos.parser import HEAD_FILE
from fashion_its.features.photos.prefetch import loaded_blocks
from fashion_its.runtime import hosts
from fashion_its.storage import files, hub
from fashion_its.storage.caches import cache_dir, fingerprint

logger = logging.getLogger(__name__)

# Each kind is a module here, with `load` for one photo and `describe` for many.
WIDTHS = {"whole": 2 * 384, "garments": len(GARMENTS) * (64 + 128)}
# Raise a kind's number with any change to the code that alters its features.
RECIPES = {"whole": 1, "garments": 1}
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


@functools.cache
def photo_version(kind: str) -> str:
    """Changes whenever the features of an unchanged photo would."""
    if kind not in WIDTHS:
        raise InputError(f"features.image is {kind!r}; use {' or '.join(WIDTHS)}.")
    parts = [WIDTHS[kind], RECIPES[kind], hub.REVISIONS[hub.DINOV2]]
    if kind == "garments":
        parts += [hub.REVISIONS[hub.VGG16], hashlib.sha256(HEAD_FILE.read_bytes()).hexdigest()]
    return f"{kind}-{fingerprint(*parts)}"


def photo_features(
    paths: Sequence[str],
    kind: str,
    *,
    label_maps: str = "",
    label_scheme: str = "lip",
    shared: files.Location | None = None,
) -> PhotoFeatures:
    """The features of `kind` for each path. The hosts divide the work in a `shared` folder."""
    folder = files.locate(shared or cache_dir("photos")) / photo_version(kind)
    folder.mkdir(parents=True, exist_ok=True)
    maps = None
    if label_maps and kind == "garments":
        maps = LabelMaps(Path(label_maps).expanduser(), label_scheme, paths)
    key_of = _keys(paths, maps)
    keys = np.array([key_of[path] for path in paths], np.uint64)
    problems: dict[str, str] = {}

    def compute(wanted: Bool[np.ndarray, " photos"]) -> None:
        stored = look_up(folder, keys, WIDTHS[kind])[0]["key"] == keys
        missing = list(dict.fromkeys(itertools.compress(paths, wanted & ~stored)))
        for chunk in _described_chunks(missing, kind, maps, problems) if missing else []:
            facts = [(key_of[path], digest, d.greyscale, d.garments) for path, digest, d in chunk]
            add_chunk(folder, np.array(facts, FACTS), np.stack([d.values for _, _, d in chunk]))

    mine = keys % np.uint64(jax.process_count()) == jax.process_index()
    compute(mine | (not shared))
    if shared:
        hosts.barrier()
        files.refresh(folder / "chunk")
        compute(~mine)  # Only the photos that another host could not read are left.
    facts, values = look_up(folder, keys, WIDTHS[kind])
    problems = {path: problems[path] for path in key_of if path in problems}
    columns = (facts[name].copy() for name in ("greyscale", "garments", "digest"))
    return PhotoFeatures(values, problems, facts["key"] == keys, *columns)


def _described_chunks(
    paths: Sequence[str], kind: str, maps: LabelMaps | None, problems: dict[str, str]
) -> Iterator[list[tuple[str, int, Description]]]:
    """The path, digest and description of each readable photo, CHUNK_PHOTOS at a time."""
    module = importlib.import_module(f"{__package__}.{kind}")
    load = functools.partial(module.load, maps=maps) if maps else module.load
    for block in loaded_blocks(paths, load, CHUNK_PHOTOS, problems):
        digests, loaded = zip(*block.values(), strict=True)
        yield list(zip(block, digests, module.describe(loaded), strict=True))


def _keys(paths: Sequence[str], maps: LabelMaps | None) -> dict[str, int]:
    """Numbers that change when a photo or its label map does. Zero means `not stored`."""
    keys, unlabelled = {}, 0
    for path in dict.fromkeys(paths):
        state = _file_state(path)
        if maps and (found := maps.find(path)):
            state += (*found.numbering, *_file_state(found.path))
        elif maps:
            unlabelled += 1
        keys[path] = int(fingerprint(state)[:16], 16) or 1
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
