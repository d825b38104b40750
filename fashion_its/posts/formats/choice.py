"""Which files of a source hold its posts, and which reader each needs."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, Cells
from fashion_its.posts.collect import collect
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import (
    brand_release,
    delimited,
    feed,
    frames,
    json_records,
    photo_folder,
    tfds_dataset,
    workbook,
)
from fashion_its.posts.formats.streams import COMPRESSED, format_suffix
from fashion_its.posts.photo_paths import files_under, is_photo
from fashion_its.posts.schema import TableOptions

JSON = (".json", ".jsonl", ".ndjson", ".js")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FEEDS = (".xml", ".rss", ".atom")
_SPLIT_FOLDER = re.compile("data|train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval")


def read_path(path: Path, columns: Columns, options: TableOptions, need_owner: bool) -> Cells:
    if brand_release.is_release(path):
        return brand_release.read(path, options)
    if dataset := tfds_dataset.find(path):
        return tfds_dataset.read(dataset, columns, need_owner)
    files = _tables(path)
    if not files:
        return photo_folder.read(path, need_owner, options.encoding)
    if len(files) > 1 and _is_crawl(files[0]):  # A user's row is the number of their file.
        records = (
            (number, *record[1:])
            for number, file in enumerate(files, 1)
            for record in json_records.records(file, columns, options.encoding)
        )
        return collect(str(path), json_records.batches(path, records, columns), columns, need_owner)
    batches = (
        batch._replace(columns=_path_columns(path, file, len(batch.rows)) | batch.columns)
        for file in files
        for batch in _batches(file, columns, options)
    )
    return collect(str(files[0] if len(files) == 1 else path), batches, columns, need_owner)


def files_of(path: Path, options: TableOptions) -> list[Path]:
    if brand_release.is_release(path):
        return brand_release.files(path, options)
    if dataset := tfds_dataset.find(path):
        return files_under(dataset)
    return _tables(path) or files_under(path)


def _tables(path: Path) -> list[Path]:
    """The file itself; in a folder, its `posts` table or the files that together make one."""
    if not path.is_dir():
        return [path]
    suffixes = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", *PARQUET, *WORKBOOKS)
    named = sorted(path.glob("posts.*"))
    tables = [file for file in named if file.suffix.lower() in suffixes] or [
        file for file in named if file.suffix in COMPRESSED and Path(file.stem).suffix in suffixes
    ]
    if len(tables) > 1:
        raise InputError(f"{path} holds both {tables[0].name} and {tables[1].name}. Name one.")
    if tables:
        return _tables(tables[0])
    metadata = [*path.glob("metadata.*"), *sorted(path.glob("[!.]*/metadata.*"))]
    described = [file for file in metadata if file.suffix in (".csv", ".jsonl", *PARQUET)]
    return (
        sorted(filter(_is_crawl, path.glob("[!.]*.json")))
        or [f for f in described if f.suffix in PARQUET or _mentions(f, b"file_name")]
        or _parts(path)
    )


def _parts(folder: Path) -> list[Path]:
    """The numbered files of Instagram's download, or of a Parquet data set."""
    files = files_under(folder)
    numbered = (file for file in files if re.fullmatch(r"(your_)?posts_\w*\d\.json", file.name))
    parts = [file for file in numbered if _mentions(file, b"timestamp")]
    if not parts and not any(map(is_photo, files)):
        parts = [
            file
            for file in files
            if file.suffix in PARQUET and not re.search("(^|/)_", str(file.relative_to(folder)))
            if folder.suffix in PARQUET or re.search(r"^(part|data)[-_.]?\d|-\d|^\d", file.name)
        ]
    homes = sorted({re.sub("/[^/]*=[^/]*", "", str(part.parent)) for part in parts})
    if len(homes) > 1:
        raise InputError(f"{folder} holds posts in both {homes[0]} and {homes[1]}. Name one.")
    return parts


def _is_crawl(file: Path) -> bool:
    return _mentions(file, b'"(general|photo)_info"')


def _mentions(file: Path, pattern: bytes) -> bool:
    """Tells a file of posts from the settings and notes that may lie beside it."""
    with file.open("rb") as stream:
        return bool(re.search(pattern, stream.read(65_536).replace(b"\0", b"")))


def _path_columns(source: Path, file: Path, rows: int) -> dict[str, pl.Series]:
    """What a file's folders say of its rows: `owner=ann/part-0.parquet`, `ann/metadata.csv`."""
    folders = file.relative_to(source).parts[:-1]
    values = dict(unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    if folders and file.stem == "metadata" and not _SPLIT_FOLDER.fullmatch(folders[0]):
        values["folder"] = folders[0]
    return {
        name: pl.Series([value] * rows).replace("__HIVE_DEFAULT_PARTITION__", None)
        for name, value in values.items()
    }


def _batches(path: Path, columns: Columns, options: TableOptions) -> Iterator[Batch]:
    suffix = format_suffix(path)
    if suffix in (".tar", ".tgz", ".7z", ".rar", *COMPRESSED):
        raise InputError(f"{path} is an archive. Unpack it first.")
    if suffix in JSON:
        records = json_records.records(path, columns, options.encoding)
        return json_records.batches(path, records, columns)
    if suffix in FEEDS:
        return json_records.batches(path, feed.records(path), columns)
    if suffix in PARQUET:
        return frames.parquet_batches(path, columns)
    if suffix in WORKBOOKS:
        return workbook.batches(path, columns, options.sheet)
    return delimited.batches(path, columns, options.encoding)
