"""Computed features on disk, in chunks that are only ever added, so that hosts can share them."""

import io
import uuid
from collections.abc import Sequence

import numpy as np
from etils.epath import Path
from jaxtyping import Float, Int, UInt64

from fashion_its.features.photos.labels import GARMENTS
from fashion_its.storage.files import open_array, write_array

FACTS = np.dtype(
    [("key", "<u8"), ("digest", "<u8"), ("greyscale", "?"), ("garments", "?", len(GARMENTS))]
)
_FACTS_SUFFIX, _VALUES_SUFFIX = ".facts.npy", ".values.npy"


class ChunkedValues:
    """A [photos, width] array that stays on disk. A photo with no features gives zeros."""

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        files: Sequence[Path],
        chunk: Int[np.ndarray, " photos"],
        row: Int[np.ndarray, " photos"],
        width: int,
    ) -> None:
        self._files, self._chunk, self._row = files, chunk, row
        self.shape = (len(chunk), width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | np.ndarray) -> Float[np.ndarray, "*photos width"]:
        chunks, rows = self._chunk[index], np.ravel(self._row[index])
        values = np.zeros((len(rows), self.shape[1]), self.dtype)
        order = np.argsort(chunks, axis=None)
        needed, starts = np.unique(np.ravel(chunks)[order], return_index=True)
        for chunk, places in zip(needed, np.split(order, starts)[1:], strict=True):
            if chunk >= 0:
                values[places] = open_array(self._files[chunk])[:][rows[places]]
        return values.reshape(*np.shape(chunks), self.shape[1])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def add_chunk(folder: Path, facts: np.ndarray, values: Float[np.ndarray, "photos width"]) -> None:
    """The facts appear last and at once, so a kill never leaves a chunk half visible."""
    name = uuid.uuid4().hex
    write_array(folder / f"{name}{_VALUES_SUFFIX}", len(values), [values])
    write_array(folder / f"{name}{_FACTS_SUFFIX}", len(facts), [facts])


def look_up(
    folder: Path, keys: UInt64[np.ndarray, " photos"], width: int
) -> tuple[np.ndarray, ChunkedValues]:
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
    return facts[same], ChunkedValues(files, chunk[same], row[same], width)
