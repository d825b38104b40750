"""Typed tables: Parquet files, and polars and pandas data frames. Their first row is row 1."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import BATCH_ROWS, Batch, Column
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats.streams import COMPRESSED, read_whole

BATCH_BYTES = 64 * 2**20
# The Arrow types that may hold text, dates or photos. Lists of numbers are large, and do not.
_TELLING_TYPE = re.compile("string|binary|timestamp|date|^u?int|^double")


def batches(name: str, frame: Any, columns: Columns) -> Iterator[Batch]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = frame.lazy().collect()
    elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
        levels = [
            level for level in frame.index.names if columns.role(level) and level not in frame
        ]
        frame = frame.reset_index(levels) if levels else frame
        columns.refuse_repeats(name, list(map(str, frame.columns)))
    else:
        raise InputError(
            f"Posts are a path, a list, or a data frame, not a {type(frame).__name__}."
        )
    for start in range(0, len(frame), BATCH_ROWS):
        rows = range(start + 1, min(start + BATCH_ROWS, len(frame)) + 1)
        if isinstance(frame, pl.DataFrame):
            yield Batch(name, rows, dict(frame.slice(start, BATCH_ROWS).to_dict()))
        else:
            part = frame.iloc[start : start + BATCH_ROWS]
            yield Batch(name, rows, {str(label): _python_values(v) for label, v in part.items()})


def _python_values(values: Any) -> Column:
    return [None if gap else value for value, gap in zip(values, values.isna(), strict=True)]


def parquet_batches(path: Path, columns: Columns) -> Iterator[Batch]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = io.BytesIO(read_whole(path)) if path.suffix.lower() in COMPRESSED else path
    try:
        # Read by the page: one row group of image features may be larger than memory.
        with pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            columns.refuse_repeats(str(path), names)
            wanted = [
                column.name
                for column in file.schema_arrow
                if columns.role(column.name)
                or _TELLING_TYPE.search(str(column.type))
                or (columns.keeps_others and not re.search("list", str(column.type)))
            ]
            # Rows that hold photos are read a few at a time.
            rows_that_fit = BATCH_BYTES * file.metadata.num_rows // path.stat().st_size
            first_row = 1
            for part in file.iter_batches(min(BATCH_ROWS, rows_that_fit + 1), columns=wanted):
                part.validate(full=True)  # Polars trusts that text is UTF-8.
                cells: dict[str, Column] = dict.fromkeys(names, ())
                cells |= {name: pl.Series(part[name]) for name in part.schema.names}
                yield Batch(str(path), range(first_row, first_row + part.num_rows), cells)
                first_row += part.num_rows
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({error}). Export it again."
        ) from None
