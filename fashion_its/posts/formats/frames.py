"""Typed tables: Parquet files, and polars and pandas data frames. Their first row is row 1."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import BATCH_ROWS, Batch, Column
from fashion_its.posts.columns import Columns

if TYPE_CHECKING:
    import pandas as pd


def polars_batches(frame: pl.DataFrame) -> Iterator[Batch]:
    first_row = 1
    for part in frame.iter_slices(BATCH_ROWS):
        yield Batch(range(first_row, first_row + part.height), dict(part.to_dict()))
        first_row += part.height


def pandas_batches(name: str, frame: pd.DataFrame, columns: Columns) -> Iterator[Batch]:
    levels = [level for level in frame.index.names if columns.role(level) and level not in frame]
    if levels:
        frame = frame.reset_index(levels)
    columns.refuse_repeats(name, list(map(str, frame.columns)))
    for start in range(0, len(frame), BATCH_ROWS):
        part = frame.iloc[start : start + BATCH_ROWS]
        cells: dict[str, Column] = {
            str(label): _python_values(values) if columns.role(label) else ()
            for label, values in part.items()
        }
        yield Batch(range(start + 1, start + 1 + len(part)), cells)


def _python_values(values: pd.Series) -> Column:
    return [None if gap else value for value, gap in zip(values, values.isna(), strict=True)]


def parquet_batches(path: Path, columns: Columns) -> Iterator[Batch]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Read by the page: one row group of image features may be larger than memory.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            columns.refuse_repeats(str(path), names)
            first_row = 1
            for part in file.iter_batches(BATCH_ROWS, columns=list(filter(columns.role, names))):
                part.validate(full=True)  # Polars trusts that text is UTF-8.
                cells: dict[str, Column] = dict.fromkeys(names, ())
                cells |= {name: pl.Series(part[name]) for name in part.schema.names}
                yield Batch(range(first_row, first_row + part.num_rows), cells)
                first_row += part.num_rows
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({error}). Export it again."
        ) from None
