"""Computed features on disk, in chunks that are only ever added, so that hosts can share them."""

import io
import uuid
from typing import NamedTuple

import numpy as np
from etils.epath import Path
from jaxtyping import Bool, Float, UInt64

from fashion_its.features.arrays import LazyRows, Rows
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.storage.files import open_array, write_array

FACTS = np.dtype(
    [("key", "<u8"), ("digest", "<u8"), ("greyscale", "?"), ("garments", "?", len(GARMENTS))]
)
_FACTS_SUFFIX, _VALUES_SUFFIX = ".facts.npy", ".values.npy"


class Description(NamedTuple):
    """What each kind of feature says of one photo."""

    values: Float[np.ndarray, " width"]
    greyscale: bool
    garments: Bool[np.ndarray, " 11"]


def add_chunk(folder: Path, facts: np.ndarray, values: Float[np.ndarray, "photos width"]) -> None:
    """The facts appear last and at once, so a kill never leaves a chunk half visible."""
    name = uuid.uuid4().hex
    write_array(folder / f"{name}{_VALUES_SUFFIX}", len(values), [values])
    write_array(folder / f"{name}{_FACTS_SUFFIX}", len(facts), [facts])


def look_up(
    folder: Path, keys: UInt64[np.ndarray, " photos"], width: int
) -> tuple[np.ndarray, LazyRows]:
    """Each key's facts and values. Both are zeros, the key included, where it is not stored."""
    facts = np.zeros(len(keys), FACTS)
    chunk, row = np.full((2, len(keys)), -1)
    distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    files: list[Path] = []
    for path in sorted(folder.glob(f"*{_FACTS_SUFFIX}")) if len(keys) else []:
        stored = np.load(io.BytesIO(path.read_bytes()))
        nearest = np.searchsorted(distinct, stored["key"]).clip(max=len(distinct) - 1)
        rows = np.flatnonzero(distinct[nearest] == stored["key"])
        values = path.with_name(path.name.replace(_FACTS_SUFFIX, _VALUES_SUFFIX))
        if len(rows) and values.exists():
            places = first[nearest[rows]]
            facts[places], chunk[places], row[places] = stored[rows], len(files), rows
            files.append(values)
    same = first[inverse]
    chunk, row = chunk[same], row[same]

    def read(photos: Rows) -> Float[np.ndarray, "photos width"]:
        values = np.zeros((len(photos), width), np.float32)
        order = np.argsort(chunk[photos])
        needed, starts = np.unique(chunk[photos[order]], return_index=True)
        for number, places in zip(needed, np.split(order, starts)[1:], strict=True):
            if number >= 0:
                values[places] = open_array(files[number])[:][row[photos[places]]]
        return values

    return facts[same], LazyRows((len(keys), width), read)
