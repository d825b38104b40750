"""Which reader a file or a folder needs."""

from collections.abc import Iterator
from pathlib import Path

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, Cells
from fashion_its.posts.collect import collect
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import (
    brand_release,
    delimited,
    feed,
    folders,
    frames,
    json_records,
    photo_folder,
    tfds_dataset,
    workbook,
)
from fashion_its.posts.formats.streams import COMPRESSED, format_suffix
from fashion_its.posts.listing import files_under
from fashion_its.posts.schema import TableOptions

JSON = (".json", ".jsonl", ".ndjson", ".js")
FEEDS = (".xml", ".rss", ".atom")


def read_path(path: Path, columns: Columns, options: TableOptions, need_owner: bool) -> Cells:
    if brand_release.is_release(path):
        return brand_release.read(path, options)
    if dataset := tfds_dataset.find(path):
        return tfds_dataset.read(dataset, columns, need_owner)
    files = folders.tables(path)
    if not files:
        return photo_folder.read(path, need_owner, options.encoding)
    if len(files) > 1 and folders.is_crawl(files[0]):  # A user's row is the number of their file.
        records = (
            (number, *record[1:])
            for number, file in enumerate(files, 1)
            for record in json_records.records(file, columns, options.encoding)
        )
        return collect(str(path), json_records.batches(path, records, columns), columns, need_owner)
    batches = (
        batch._replace(columns=folders.path_columns(path, file, len(batch.rows)) | batch.columns)
        for file in files
        for batch in _batches(file, columns, options)
    )
    return collect(str(files[0] if len(files) == 1 else path), batches, columns, need_owner)


def files_of(path: Path, options: TableOptions) -> list[Path]:
    if brand_release.is_release(path):
        return brand_release.files(path, options)
    if dataset := tfds_dataset.find(path):
        return files_under(dataset)
    return folders.tables(path) or files_under(path)


def _batches(path: Path, columns: Columns, options: TableOptions) -> Iterator[Batch]:
    suffix = format_suffix(path)
    if suffix in (".tar", ".tgz", ".7z", ".rar", *COMPRESSED):
        raise InputError(f"{path} is an archive. Unpack it first.")
    if suffix in JSON:
        records = json_records.records(path, columns, options.encoding)
        return json_records.batches(path, records, columns)
    if suffix in FEEDS:
        return json_records.batches(path, feed.records(path), columns)
    if suffix in folders.PARQUET:
        return frames.parquet_batches(path, columns)
    if suffix in folders.WORKBOOKS:
        return workbook.batches(path, columns, options.sheet)
    return delimited.batches(path, columns, options.encoding)
