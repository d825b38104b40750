"""Computed rows on disk by their keys, in chunks that never change, so hosts can share them."""

import io
import uuid
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import UInt64

from fashion_its.features.arrays import LazyRows, Rows, scratch
from fashion_its.runtime import hosts
from fashion_its.storage import caches, files

KEYS = np.dtype([("key", "<u8")])  # Facts about a row may have more fields.
_FACTS_SUFFIX, _VALUES_SUFFIX = ".facts.npy", ".values.npy"
_CHUNK_ROWS = 16_384
_REQUEST_ROWS = 100  # So few are computed sooner than they are sought in a large cache.


def add_chunk(folder: files.Location, facts: np.ndarray, values: np.ndarray) -> None:
    """The facts appear last and at once, so a kill never leaves a chunk half visible."""
    path, name = files.locate(folder), uuid.uuid4().hex
    path.mkdir(parents=True, exist_ok=True)
    files.write_array(path / f"{name}{_VALUES_SUFFIX}", len(values), [values])
    files.write_array(path / f"{name}{_FACTS_SUFFIX}", len(facts), [facts])


def look_up(
    folders: Sequence[files.Location],
    keys: UInt64[np.ndarray, " rows"],
    width: int,
    dtype: np.dtype,
    fields: np.dtype = KEYS,
) -> tuple[np.ndarray, LazyRows]:
    """Each key's facts and values. Both are zeros, the key included, where it is not stored."""
    facts = np.zeros(len(keys), fields)
    chunk, row = np.full((2, len(keys)), -1)
    distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    listed = [
        p for folder in folders for p in sorted(files.locate(folder).glob(f"*{_FACTS_SUFFIX}"))
    ]
    used: list[files.Location] = []
    for path in listed if len(keys) else []:
        stored = np.load(io.BytesIO(path.read_bytes()))
        nearest = np.searchsorted(distinct, stored["key"]).clip(max=len(distinct) - 1)
        rows = np.flatnonzero(distinct[nearest] == stored["key"])
        values = path.with_name(path.name.replace(_FACTS_SUFFIX, _VALUES_SUFFIX))
        if len(rows) and values.exists():
            places = first[nearest[rows]]
            facts[places], chunk[places], row[places] = stored[rows], len(used), rows
            used.append(values)
            caches.mark_used(path, values)
    same = first[inverse]
    chunk, row = chunk[same], row[same]

    def read(wanted: Rows) -> np.ndarray:
        values = scratch(len(wanted), width, dtype)
        order = np.argsort(chunk[wanted])
        needed, starts = np.unique(chunk[wanted[order]], return_index=True)
        for number, places in zip(needed, np.split(order, starts)[1:], strict=True):
            if number >= 0:
                values[places] = files.open_array(used[number])[:][row[wanted[places]]]
        return values

    return facts[same], LazyRows((len(keys), width), read)


def folders_for(name: str, count: int) -> list[files.Location]:
    """Where the cache has this kind of row. New chunks go in the first folder."""
    folders: list[files.Location] = [*caches.cache_folders("features", name)]
    return folders[:1] if caches.is_private() and count <= _REQUEST_ROWS else folders


def cached_rows(
    name: str,
    keys: UInt64[np.ndarray, " rows"],
    width: int,
    dtype: np.dtype,
    compute: Callable[[Rows], np.ndarray],
    together: bool = False,
) -> np.ndarray:
    """`compute(rows)` for all rows. It is called only for those whose keys the cache lacks.

    If all hosts call this `together`, they compute the same rows.
    """
    keys, folders = np.maximum(keys, 1), folders_for(name, len(keys))
    with caches.in_use():
        facts, stored = look_up(folders, keys, width, dtype)
        values, missing = stored[:], np.flatnonzero(facts["key"] != keys)
    if together and jax.process_count() > 1 and any(hosts.gather(len(missing))):
        missing = np.arange(len(keys))
    _, first, inverse = np.unique(keys[missing], return_index=True, return_inverse=True)
    new = np.sort(missing[first])
    for start in range(0, len(new), _CHUNK_ROWS):
        rows = new[start : start + _CHUNK_ROWS]
        values[rows] = compute(rows)
        if not caches.is_private():
            with caches.in_use():
                add_chunk(folders[0], keys[rows].view(KEYS), values[rows])
    copies = missing != missing[first][inverse]
    values[missing[copies]] = values[missing[first][inverse][copies]]
    return values
