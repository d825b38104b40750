"""What the reader takes and what it gives."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from fashion_its.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float

SCHEMA = pl.Schema(
    {
        "owner": pl.String(),
        "post_id": pl.String(),
        "time": pl.Datetime("us"),  # UTC
        "title": pl.String(),
        "hashtags": pl.List(pl.String),  # without '#'
        "image": pl.String(),  # an absolute path
        "feature_row": pl.Int64(),  # a row of Posts.image_features
        "text_row": pl.Int64(),  # and of Posts.text_features
        "vertical": pl.String(),
        "split": pl.String(),
        "held_out": pl.Boolean(),  # in the brand release's testing/posts.csv
        "row": pl.Int64(),  # where a user would look for the post in its file
    }
)
INTERACTIONS = pl.Schema({name: SCHEMA[name] for name in ("owner", "post_id", "time", "split")})


class Needs(enum.Enum):
    """What each row of a table has to hold."""

    CONTENT = "content"  # a catalogue
    OWNER_AND_CONTENT = "owner and content"
    OWNER_AND_EITHER = "owner, and content or an id"  # a history
    OWNER_AND_ID = "owner and id"  # any content is ignored
    ID = "id, and any content"  # changes to a catalogue

    @property
    def owner(self) -> bool:
        return self not in (Needs.CONTENT, Needs.ID)


@dataclass(frozen=True)
class TableOptions:
    """What a file cannot say about itself. Each field is a `--config.table.<field>` flag."""

    columns: str = ""  # our name = yours: "owner=author,title=body"
    encoding: str = ""  # of a text file that is neither UTF-8 nor marked by a BOM
    date_order: str = ""  # "dmy" or "mdy"
    sheet: str = ""  # of a workbook
    photos: str = ""  # the folder that photos are looked for in
    latest_posts: int = 0  # keep this many posts of each owner; 0 keeps all
    max_fans: int = 0  # leave out owners with more fans; 0 keeps all
    other_columns: bool = False  # no flag: keep them, as a catalogue's are, for a plug-in

    def __post_init__(self) -> None:
        if self.date_order not in ("", "dmy", "mdy"):
            raise InputError(f"--config.table.date_order is {self.date_order!r}; use dmy or mdy.")
        for name in ("latest_posts", "max_fans"):
            if getattr(self, name) < 0:
                raise InputError(f"--config.table.{name} is negative; use 0 to keep all posts.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"--config.table.encoding is {self.encoding!r}; use a name such as cp1252 or gbk."
            ) from None


@dataclass(frozen=True)
class Posts:
    """Validated posts: each owner's rows are adjacent and oldest first.

    Where owners share items, `table` has each item once, and `interactions` is in that order.
    """

    table: pl.DataFrame  # has SCHEMA and, for a catalogue, the structs of `own_columns.py`
    image_features: Float[np.ndarray, "rows width"] | None  # memory-mapped when large
    left_out: dict[str, int]  # reason -> posts
    source: str  # for messages
    messages: list[tuple[int, str]] = field(default_factory=list)  # (level, text), as logged
    interactions: pl.DataFrame | None = None  # has INTERACTIONS
    text_features: Float[np.ndarray, "texts text_width"] | None = None
