"""What every format hands over: batches of rows, and cells that become text."""

from __future__ import annotations

import datetime
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from fashion_its.storage.caches import cache_dir

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float

BATCH_ROWS = 4096
BATCH_CHARACTERS = 8_000_000
VIDEO_NAME = r"\.(?:mp4|mov|webm)"
_PHOTO_SIGNATURE = re.compile(
    rb"(?s)(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<gif>GIF8.a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tif>II\*\0|MM\0\*)|(?P<bmp>BM....\0\0)|....ftyp(?:(?P<avif>avif)|(?P<heic>hei|mif1))"
)
# The field that stands for an object, such as {"id": 7, "username": "ann"}; the likeliest first.
_MAIN_FIELDS = {
    "owner": "username screenname acct handle uniqueid name id",
    "image": "bytes path src uri hires large original mediaurl url",
    "text": "text rendered name tag title value $date $oid",
}

Column = pl.Series | Sequence[Any]


class Batch(NamedTuple):
    """Some rows of a file under its own column names."""

    file: str
    rows: Sequence[int]
    columns: dict[str, Column]


@dataclass
class Cells:
    """A source as it was written: nothing is validated or ordered yet."""

    table: pl.DataFrame  # `file`, `row`, text under the roles' names, perhaps `feature_row`
    origins: dict[str, list[str]]  # role -> the columns that it was read from
    image_features: Float[np.ndarray, "rows width"] | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    inferred: frozenset[str] = frozenset()  # the roles that had none of their usual names
    text_features: Float[np.ndarray, "texts text_width"] | None = None
    own: pl.DataFrame | None = None  # a catalogue's `file`, `row` and own columns

    def has_any(self, *roles: str) -> bool:
        return any(any(self.table[role]) for role in roles if role in self.table)


def in_groups[T](records: Iterable[tuple[int, T, int]]) -> Iterator[list[tuple[int, T, int]]]:
    """Groups (row, content, characters) records, so that few Python objects live at once."""
    group, characters = [], 0
    for record in records:
        group.append(record)
        characters += record[2]
        if len(group) == BATCH_ROWS or characters > BATCH_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group


def cell_text(value: Any, role: str) -> str | None:
    """A value as a person would type it: the owner 7.0 of a numeric column is `7`."""
    if isinstance(value, str):
        # Exports that cut a caption short can leave half an emoji, which is not valid Unicode.
        return value.encode(errors="ignore").decode()
    if role == "image" and is_picture(value):
        return _stored(_as_png(value), ".png")
    if hasattr(value, "tolist"):
        return cell_text(value.tolist(), role)
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        photo = _PHOTO_SIGNATURE.match(value) if role == "image" else None
        return _stored(value, f".{photo.lastgroup}") if photo else value.decode()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, dict):
        return _object_text(value, role)
    if isinstance(value, Iterable):
        return _list_text(sorted(value, key=str) if isinstance(value, set) else value, role)
    return str(value)


def is_picture(value: Any) -> bool:
    """A Pillow image, or an array of bytes in rows, columns and colours."""
    is_pixels = getattr(value, "ndim", 0) == 3 and value.shape[2] in (3, 4) and value.size
    return hasattr(value, "getexif") or bool(is_pixels and str(value.dtype) == "uint8")


def _as_png(picture: Any) -> bytes:
    from PIL import Image

    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    if picture.mode not in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA"):
        picture = picture.convert("RGB")
    picture.save(content := io.BytesIO(), "PNG", compress_level=1, exif=picture.getexif())
    return content.getvalue()


def _object_text(value: dict[str, Any], role: str) -> str | None:
    value = {str(key).lower().replace("_", ""): inner for key, inner in value.items()}
    fields = [key for key in _MAIN_FIELDS.get(role, _MAIN_FIELDS["text"]).split() if key in value]
    if value and not fields:
        raise TypeError("No field stands for the object.")
    return next(filter(None, (cell_text(value[key], role) for key in fields)), None)


def _list_text(items: Iterable[Any], role: str) -> str | None:
    texts = filter(None, (cell_text(item, role) for item in items))
    if role == "image":
        return next((text for text in texts if not re.search(f"{VIDEO_NAME}$", text)), None)
    if role not in ("hashtags", "caption"):
        raise TypeError("A cell holds one value.")
    words = list(texts)
    has_phrases = role == "hashtags" and any(" " in word for word in words)
    return json.dumps(words, ensure_ascii=False) if has_phrases else " ".join(words)


def _stored(photo: bytes, suffix: str) -> str:
    """The path of an embedded photo's copy, named by its content so that it is written once."""
    from fashion_its.storage.files import writing  # It is slow to import.

    path = cache_dir("embedded") / (hashlib.sha256(photo).hexdigest() + suffix)
    if not path.exists():
        with writing(path) as file:
            file.write(photo)
    return str(path)
