"""A folder of `<owner>/<photo>` files, each owner's in the order of their names."""

import os
import re
from pathlib import Path

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Cells

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif"),
}
_LITTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"}


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def files_under(folder: Path, ancestors: frozenset[Path] = frozenset()) -> list[Path]:
    """All but hidden files, with 2.jpg before 10.jpg. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in ancestors:
        return []
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name not in _LITTER]
    files = []
    for entry in sorted(entries, key=lambda entry: _natural_order(entry.name)):
        path = folder / entry.name
        files += files_under(path, ancestors | {real}) if entry.is_dir() else [path]
    return files


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(30), name.casefold()), name


def read(folder: Path, need_owner: bool) -> Cells:
    files = files_under(folder)
    photos = [file.relative_to(folder) for file in files if is_photo(file)]
    kept = [photo for photo in photos if len(photo.parts) > 1 or not need_owner]
    if not kept:
        raise InputError(
            f"{folder} holds no posts table and no <owner>/<photo> files. Name a table, or put "
            "each owner's photos in a folder of their own."
        )
    for photo in kept:
        if re.search("[\ud800-\udfff]", str(photo)):
            raise InputError(f"{folder}: the name {ascii(str(photo))} is not UTF-8. Rename it.")
    table = pl.DataFrame(
        {
            "file": str(folder),
            "row": range(1, len(kept) + 1),
            "owner": [photo.parts[0] if len(photo.parts) > 1 else None for photo in kept],
            "place": [photo.as_posix() for photo in kept],
        },
        schema_overrides={"owner": pl.String},
    )
    left_out = {
        "file is not a photo": len(files) - len(photos),
        "photo is not in an owner's folder": len(photos) - len(kept),
    }
    return Cells(table.with_columns(image="place"), left_out=left_out)
