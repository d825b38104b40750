"""One reader for each way in which posts are stored, and the choice between them."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, Cells, collect
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import (
    brand_release,
    delimited,
    frames,
    json_records,
    lookbook,
    photo_folder,
    workbook,
)
from fashion_its.posts.schema import TableOptions

JSON = (".json", ".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ARCHIVES = (".zip", ".gz", ".bz2", ".xz", ".zst", ".tar", ".7z")


def read_path(path: Path, columns: Columns, options: TableOptions, need_owner: bool) -> Cells:
    if brand_release.is_release(path):
        return brand_release.read(path, options)
    tables = _tables(path)
    if not tables:
        return photo_folder.read(path, need_owner)
    if len(tables) == 1:
        return collect(str(tables[0]), _batches(tables[0], columns, options), columns, need_owner)
    # A crawl with a file for each user.
    records = itertools.chain.from_iterable(
        ((number, *record[1:]) for record in json_records.records(file, columns, options.encoding))
        for number, file in enumerate(tables, 1)
    )
    return collect(str(path), json_records.batches(records), columns, need_owner)


def read_frame(name: str, frame: Any, columns: Columns, need_owner: bool) -> Cells:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        batches = frames.polars_batches(frame.lazy().collect())
    elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
        batches = frames.pandas_batches(name, frame, columns)
    else:
        raise InputError(
            f"Posts are a path or a pandas or polars data frame, not a {type(frame).__name__}."
        )
    return collect(name, batches, columns, need_owner)


def files_of(path: Path, options: TableOptions) -> list[Path]:
    if brand_release.is_release(path):
        return brand_release.files(path, options)
    return _tables(path) or photo_folder.files_under(path)


def _tables(path: Path) -> list[Path]:
    """The file itself; in a folder, its one `posts` table or the files of a crawl."""
    if not path.is_dir():
        return [path]
    suffixes = (".csv", ".tsv", *JSON, *PARQUET, *WORKBOOKS)
    tables = sorted(file for file in path.glob("posts.*") if file.suffix.lower() in suffixes)
    if len(tables) > 1:
        raise InputError(f"{path} holds both {tables[0].name} and {tables[1].name}. Name one.")
    return tables or sorted(filter(lookbook.is_crawl, path.glob("[!.]*.json")))


def _batches(path: Path, columns: Columns, options: TableOptions) -> Iterable[Batch]:
    suffix = path.suffix.lower()
    if suffix in ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it first.")
    if suffix in JSON:
        return json_records.batches(json_records.records(path, columns, options.encoding))
    if suffix in PARQUET:
        return frames.parquet_batches(path, columns)
    if suffix in WORKBOOKS:
        return workbook.batches(path, columns, options.sheet)
    return delimited.batches(path, columns, options.encoding)
