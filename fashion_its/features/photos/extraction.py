"""Photos' paths to features: computed once, resumable, and shared between hosts."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt64

from fashion_its.errors import InputError
from fashion_its.features.photos.chunks import FACTS, ChunkedValues, add_chunk, look_up
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.features.photos.prefetch import loaded_blocks
from fashion_its.runtime import hub
from fashion_its.runtime.caches import cache_dir, fingerprint

WIDTHS = {"whole": 2 * 384, "garments": len(GARMENTS) * (64 + 128)}
# Raise a kind's number with any change to the code that alters its features.
RECIPES = {"whole": 1, "garments": 1}
HEAD_FILE = Path(__file__).with_name("parser_head.safetensors")
CHUNK_PHOTOS = 192


@dataclass(frozen=True)
class PhotoFeatures:
    """One entry a path. An unreadable photo has zeros throughout, and its reason in `problems`."""

    values: ChunkedValues
    readable: Bool[np.ndarray, " photos"]
    greyscale: Bool[np.ndarray, " photos"]
    garments: Bool[np.ndarray, "photos 11"]
    digest: UInt64[np.ndarray, " photos"]
    problems: dict[str, str]


class Description(NamedTuple):
    """What a kind of feature says of one photo."""

    values: Float[np.ndarray, " width"]
    greyscale: bool
    garments: Bool[np.ndarray, " 11"]


def photo_width(kind: str) -> int:
    if kind not in WIDTHS:
        raise InputError(f"features.image is {kind!r}; use {' or '.join(WIDTHS)}.")
    return WIDTHS[kind]


@functools.cache
def photo_version(kind: str) -> str:
    """Changes whenever the features of an unchanged photo would."""
    parts = [photo_width(kind), RECIPES[kind], hub.REVISIONS[hub.DINOV2]]
    if kind == "garments":
        parts += [hub.REVISIONS[hub.VGG16], hashlib.sha256(HEAD_FILE.read_bytes()).hexdigest()]
    return f"{kind}-{fingerprint(*parts)}"


def photo_features(
    paths: Sequence[str],
    kind: str,
    *,
    label_maps: str = "",
    label_scheme: str = "lip",
    host: int = 0,
    hosts: int = 1,
    barrier: Callable[[], None] = lambda: None,
    work_dir: Path | None = None,
) -> PhotoFeatures:
    """The features of `kind` for each path. Several hosts must share `work_dir`."""
    folder = Path(work_dir or cache_dir("photos")).absolute() / photo_version(kind)
    folder.mkdir(parents=True, exist_ok=True)
    key_of = {path: _key(path) for path in paths}
    keys = np.array([key_of[path] for path in paths], np.uint64)
    problems: dict[str, str] = {}

    def compute(wanted: Bool[np.ndarray, " photos"]) -> None:
        stored = look_up(folder, keys, WIDTHS[kind])[0]["key"] == keys
        missing = dict.fromkeys(paths[index] for index in np.flatnonzero(wanted & ~stored))
        if missing:
            _extract(list(missing), key_of, folder, problems, *_extractor(kind))

    mine = keys % np.uint64(hosts) == host
    compute(mine)
    if hosts > 1:
        barrier()
        compute(~mine)  # Only the photos that another host could not read are left.
    facts, values = look_up(folder, keys, WIDTHS[kind])
    problems = {path: problems[path] for path in key_of if path in problems}
    return PhotoFeatures(
        values,
        facts["key"] == keys,
        facts["greyscale"].copy(),
        facts["garments"].copy(),
        facts["digest"].copy(),
        problems,
    )


def _extractor(kind: str) -> tuple[Callable[[str], tuple[int, Any]], Callable[[list], list]]:
    from fashion_its.features.photos import whole

    return whole.load, whole.describe


def _extract(paths, key_of, folder, problems, load, describe) -> None:
    for block in loaded_blocks(paths, load, CHUNK_PHOTOS, problems):
        described = describe([loaded for _, loaded in block.values()])
        facts = [
            (key_of[path], digest, photo.greyscale, photo.garments)
            for (path, (digest, _)), photo in zip(block.items(), described, strict=True)
        ]
        add_chunk(folder, np.array(facts, FACTS), np.stack([photo.values for photo in described]))


def _key(path: str) -> int:
    """Changes when the file does, without reading it. Never zero, which means `not stored`."""
    try:
        status = Path(path).stat()
        state = (os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        state = (str(path), 0, 0, 0)
    return int(fingerprint(state)[:16], 16) or 1
