"""The files and photos in a folder."""

import os
import re
from pathlib import Path

SUFFIXES = ".jpg .jpeg .png .webp .jfif .gif .bmp .tif .tiff .avif .heic .heif".split()  # noqa: SIM905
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
