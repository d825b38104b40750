"""The archive that a network gives an account of its own posts: it names no owner."""

import contextlib

import polars as pl

from fashion_its.posts.cells import Cells
from fashion_its.posts.columns import Columns
from fashion_its.posts.inference import merged

MARKS = {"media.creation_timestamp", "attachments.data.media.uri", "data.post", "tweet.full_text"}
# Where Facebook and Instagram keep the caption. Facebook's `title` is "Ann added a photo".
_CAPTIONS = [("data.post", "attachments.data.media.description"), ("title", "media.title")]


def mend_captions(cells: Cells, raw: pl.DataFrame, columns: Columns) -> None:
    present = ([name for name in names if f":{name}" in raw] for names in _CAPTIONS)
    field = next(filter(None, present), None)
    if field and columns.may_infer("caption") and columns.may_infer("title"):
        captions = pl.Series(map(_repaired, merged(raw, "caption", field).fill_null("")))
        cells.table = cells.table.drop("title", strict=False).with_columns(caption=captions)
        cells.origins.pop("title", None)
        cells.origins["caption"] = field


def _repaired(text: str) -> str:
    """Meta writes each byte of UTF-8 as a character of its own."""
    with contextlib.suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text
