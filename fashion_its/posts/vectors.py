"""A column of vectors: checked batch by batch, and spilled to disk once it is large."""

import tempfile
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from jaxtyping import Float

from fashion_its.posts.cells import Column
from fashion_its.posts.checks import refuse, refuse_rows
from fashion_its.posts.text import unless_missing
from fashion_its.storage.caches import cache_dir

IN_MEMORY_BYTES = 256 * 2**20
NOT_NUMBERS = "{} must be a list of finite numbers, such as [0.5, -1.25]."


class VectorFile:
    """Float32 rows of one width."""

    def __init__(self, role: str) -> None:
        self._role = role
        # The system's temporary folder is often small, or held in memory.
        folder = str(cache_dir("spill"))
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        self._count = 0
        self._width = 0

    def append(self, places: pl.DataFrame, values: Column) -> pl.Series:
        """Stores a batch, and gives each post's row of the matrix, or null if it has no vector."""
        lists = _as_lists(self._role, places, values)
        widths = lists.list.len().fill_null(0)
        present = widths > 0
        feature_rows = pl.select(
            pl.when(present).then(present.cum_sum().cast(pl.Int64) + self._count - 1)
        ).to_series()
        if present.any():
            self._width = self._width or widths.filter(present)[0]
            refuse_rows(
                places.with_columns(width=widths),
                present & (widths != self._width),
                f"{self._role} has {{width}} values, but the rows above have {self._width}. "
                "Give every post the same number, or none.",
            )
            matrix = lists.filter(present).explode().to_numpy().reshape(-1, self._width)
            refuse_non_finite(places.filter(present), matrix, self._role)
            self._file.write(matrix.data)
            self._count += len(matrix)
        return feature_rows

    def finish(self) -> Float[np.ndarray, "rows width"] | None:
        shape = (self._count, self._width)
        with self._file as file:
            spilled = file.tell() > IN_MEMORY_BYTES
            file.seek(0)
            if spilled:
                return np.memmap(file, np.float32, "r", shape=shape)
            return np.frombuffer(file.read(), np.float32).reshape(shape) if self._count else None


def refuse_non_finite(
    places: pl.DataFrame, matrix: Float[np.ndarray, "rows width"], role: str = "image_features"
) -> None:
    refuse_rows(places, pl.Series(~np.isfinite(matrix).all(axis=1)), NOT_NUMBERS.format(role))


def _as_lists(role: str, places: pl.DataFrame, values: Column) -> pl.Series:
    """Lists of Float32, in which anything that is no number has become null or NaN."""
    if isinstance(values, pl.Series):
        if isinstance(values.dtype, pl.List | pl.Array) and values.dtype.inner.is_numeric():
            return values.cast(pl.List(pl.Float32))
        values = values.to_list()
    values = list(values)
    if all(value is None or isinstance(value, str) for value in values):
        return _parse(role, places, pl.Series("cell", values, pl.String))
    vectors = [_vector(role, places, index, value) for index, value in enumerate(values)]
    return pl.Series(pa.array(vectors, pa.list_(pa.float32())))  # Polars alone is 10 times slower.


def _parse(role: str, places: pl.DataFrame, cells: pl.Series) -> pl.Series:
    refuse_rows(
        places,
        cells.str.contains(r"[0-9],[0-9]+[ ;]+-?[0-9]+,[0-9]"),
        f"{role} seems to have decimal commas. Write 0.5, not 0,5.",
    )
    words = unless_missing(pl.lit(cells)).str.extract_all(r"[^\s,;\[\]()]+")
    return pl.select(words.cast(pl.List(pl.Float32), strict=False)).to_series()


def _vector(role: str, places: pl.DataFrame, index: int, value: Any) -> Float[np.ndarray, " width"]:
    if isinstance(value, str):
        return _parse(role, places[index], pl.Series([value])).explode(keep_nulls=False).to_numpy()
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return np.empty(0, np.float32)
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(value, np.float32)
    except (TypeError, ValueError, OverflowError):
        vector = None
    if vector is None or vector.ndim != 1:
        refuse(places["file"][index], places["row"][index], NOT_NUMBERS.format(role))
    return vector
