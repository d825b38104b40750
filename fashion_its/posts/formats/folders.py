"""Which files of a folder are its tables of posts."""

import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.formats.streams import COMPRESSED
from fashion_its.posts.listing import files_under, is_photo

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SPLIT_FOLDER = re.compile("data|train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval")


def tables(path: Path) -> list[Path]:
    """The file itself; in a folder, its `posts` table or the files that together make one."""
    if not path.is_dir():
        return [path]
    suffixes = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", *PARQUET, *WORKBOOKS)
    named = sorted(path.glob("posts.*"))
    found = [file for file in named if file.suffix.lower() in suffixes] or [
        file for file in named if file.suffix in COMPRESSED and Path(file.stem).suffix in suffixes
    ]
    if len(found) > 1:
        raise InputError(f"{path} holds both {found[0].name} and {found[1].name}. Name one.")
    if found:
        return tables(found[0])
    metadata = [*path.glob("metadata.*"), *sorted(path.glob("[!.]*/metadata.*"))]
    described = [file for file in metadata if file.suffix in (".csv", ".jsonl", *PARQUET)]
    return (
        sorted(filter(is_crawl, path.glob("[!.]*.json")))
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


def is_crawl(file: Path) -> bool:
    return _mentions(file, b'"(general|photo)_info"')


def _mentions(file: Path, pattern: bytes) -> bool:
    """Tells a file of posts from the settings and notes that may lie beside it."""
    with file.open("rb") as stream:
        return bool(re.search(pattern, stream.read(65_536).replace(b"\0", b"")))


def path_columns(source: Path, file: Path, rows: int) -> dict[str, pl.Series]:
    """What a file's folders say of its rows: `owner=ann/part-0.parquet`, `ann/metadata.csv`."""
    folders = file.relative_to(source).parts[:-1]
    values = dict(unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    if folders and file.stem == "metadata" and not _SPLIT_FOLDER.fullmatch(folders[0]):
        values["folder"] = folders[0]
    return {
        name: pl.Series([value] * rows).replace("__HIVE_DEFAULT_PARTITION__", None)
        for name, value in values.items()
    }
